import pytest
import tokenizers
import transformers

from credax.tasks import encode_chat

BRACKETS = "{% for m in messages %}{{ '[INST] ' + m.content + ' [/INST]' }}{% endfor %}"


@pytest.mark.parametrize("scheme", ["first", "always"])
def test_a_sentencepiece_message_gets_one_space_before_it(scheme):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme=scheme)
    backend.train_from_iterator(["[INST] open the door [/INST]"])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=BRACKETS
    )
    whole = tokenizer.encode("[INST] open the door [/INST]")
    assert encode_chat(tokenizer, "open the door") == whole
