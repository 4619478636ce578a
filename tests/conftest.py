import gc
import os

import jax
import numpy as np
import psutil
import pytest
import tokenizers
import transformers

from credax._core.compilation import keep_compiled_programs
from credax._core.devices import release_memory
from credax.models import load_pretrained, save_pretrained
from experiments._compiling import compile_quickly
from tests.support import FIXTURES, ROOT, SMOL, skip_outside_ci, tiny_model, unpacked

compile_quickly()

CHAT_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    """Keeps warm starts out of the user's home, and compiled programs between runs."""
    keep_compiled_programs(ROOT / ".pytest_cache")
    settings = {
        "jax_compilation_cache_dir": jax.config.jax_compilation_cache_dir,
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)
    os.environ["CREDAX_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    # Tracing makes many objects, and each collection would walk all of PyTorch's.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


@pytest.fixture(scope="module", autouse=True)
def bounded_memory():
    """JAX keeps megabytes for each program that it has compiled."""
    if psutil.Process().memory_info().rss > 5e9:
        jax.clear_caches()
        gc.collect()
        release_memory()


@pytest.fixture(autouse=True)
def optimised_for_a_real_model(request):
    """It takes longer to run than to compile."""
    is_real = "smol" in request.fixturenames
    jax.config.update("jax_disable_most_optimizations", not is_real)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def tokenizer():
    """A byte-level BPE that has seen the fixtures and the tags."""
    backend = tokenizers.ByteLevelBPETokenizer()
    texts = [path.read_text(encoding="utf-8") for path in sorted(FIXTURES.glob("*.*"))]
    texts += ["<search> a </search> <answer> b </answer>\n<information> <think>"] * 20
    backend.train_from_iterator(
        texts,
        vocab_size=500,
        special_tokens=["<|start|>", "<|end|>"],
        show_progress=False,
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(backend.to_str()),
        bos_token="<|start|>",
        eos_token="<|end|>",
        pad_token="<|end|>",
        chat_template=CHAT_TEMPLATE,
    )


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("tiny")
    save_pretrained(tiny_model(len(tokenizer)), tokenizer, folder)
    return str(folder)


@pytest.fixture(scope="module")
def smol():
    try:
        return load_pretrained(SMOL)
    except ValueError as error:
        if "Hugging Face hub" not in str(error):
            raise
        skip_outside_ci(f"cannot download {SMOL}")


@pytest.fixture(scope="session")
def format_1(tmp_path_factory):
    """A work folder, `format1`, and outputs of `attribute`, `attribute1`. Read only."""
    return unpacked("format1", tmp_path_factory.mktemp("stored"))
