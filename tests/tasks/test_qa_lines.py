import jax
import numpy as np
import pytest

from credax import Tokens
from credax.rollout import demonstrate
from tests.support import small_qa, write_lines

KEY = jax.random.key(0)
QUESTION = (
    "Question: Which river flows through the town where Harbour Lamp was built?\n"
)


def lines_qa(tokenizer, **changes):
    return small_qa(tokenizer, **({"protocol": "lines", "prompt": None} | changes))


@pytest.fixture(scope="module")
def task(tokenizer):
    return lines_qa(tokenizer)


def text_of(task, tokens):
    return task.decode(tokens.tolist())


def respond(task, text, end=()):
    action = Tokens.of([*task.encode(text), *end])
    step = task.step(KEY, task.reset(KEY, 0).state, action)
    return text_of(task, step.observation), step


def test_an_unset_wording_becomes_the_protocols_own(task, tokenizer):
    assert (task.prompt, task.answer_lead_in) == ("Question: {question}\n", "Answer:")
    # Stored configs hold these words, and a resumed run must equal them.
    tags = small_qa(tokenizer, prompt=None)
    assert tags.prompt == (
        "Answer the question. Reason inside <think> </think>. To look something up, "
        "write <search> query </search>. When you know, write <answer> answer "
        "</answer>.\nQuestion: {question}"
    )
    assert tags.answer_lead_in == "<think> I know enough. </think>\n<answer>"
    assert small_qa(tokenizer, answer_lead_in="").answer_lead_in == ""
    with pytest.raises(ValueError, match="did you mean 'lines'"):
        small_qa(tokenizer, protocol="line")


def test_a_result_is_a_line_with_the_title_only_where_needed(tokenizer, tmp_path):
    entries = ["Elm\nThe elm mill.", "Oak\nOakum mill, long shut."]
    corpus = write_lines(tmp_path / "c.jsonl", [{"contents": e} for e in entries])
    task = lines_qa(tokenizer, corpus_files=(corpus,))
    heard, step = respond(task, "Search: elm mill\n")
    assert heard == "Result: The elm mill.\nResult: Oak: Oakum mill, long shut.\n"
    assert step.info["eligible"] and not step.done
    assert respond(task, "Search:\n")[0] == "Result: nothing\n"


def test_a_cut_passage_keeps_its_newline_and_is_no_hit(task, tokenizer):
    assert respond(task, "Search: fishing\n")[1].info["hits"].all()
    short = lines_qa(tokenizer, passage_tokens=10, top_k=1)
    heard, step = respond(short, "Search: fishing\n")
    assert heard.endswith("\n") and step.observation.length == 10
    assert step.info["found_gold"] and not step.info["hits"].any()


def test_an_answer_ends_at_a_newline_or_the_end_of_the_sequence(task, tokenizer):
    for text, end in [("\n", []), ("", [tokenizer.eos_token_id]), (".\nx", [])]:
        step = respond(task, "Answer: Silver Wend" + text, end)[1]
        assert step.done and step.reward == 1


@pytest.mark.parametrize(
    "text",
    ["\n", "Wend\n", "So Answer: x\n", "Answer: x", "Check: x\n", "\nAnswer: x\n"],
)
def test_anything_else_gets_a_reminder(task, text):
    heard, step = respond(task, text)
    assert heard == "Write Search: or Answer: first.\n"
    assert step.info["malformed"] and not step.info["executed"].any()


def test_the_whole_line_is_executed(task):
    executed = respond(task, "Search: mill\n")[1].info["executed"]
    assert executed[0] and executed.sum() == len(task.encode("Search: mill\n"))


def test_sampling_stops_at_a_newline_or_the_end_of_the_sequence(task, tokenizer):
    stops = np.flatnonzero(task.spec.stop.transitions[0] < 0)
    breaks = {i for i in range(len(tokenizer)) if "\n" in task.decode([i])}
    assert set(stops) == breaks | {tokenizer.eos_token_id}


def test_a_demonstration_is_plain_text_and_can_be_a_hint(tokenizer):
    task = lines_qa(tokenizer, top_k=1)
    episode = demonstrate(KEY, task, np.arange(2))[0, 0]
    state = task.reset(KEY, 0).state
    first, second = text_of(task, task.evidence(state)).splitlines(keepends=True)
    assert first.startswith("Result: Harbour Lamp is") and "Silver Wend" in second
    assert task.decode(episode.tokens[episode.token_mask].tolist()) == (
        f"{QUESTION}Search: Harbour Lamp\n{first}Search: Kestrel Quay\n{second}"
        "Answer: Silver Wend\n"
    )
    assert text_of(task, task.hint(state, episode)) == (
        "Hint: Search: Harbour Lamp; Search: Kestrel Quay; Answer: Silver Wend\n"
        + QUESTION
    )
    gold = [text_of(task, part) for part in task.gold(state)]
    assert gold == ["Answer:", " Silver Wend", "[DELETE]\n"]


def test_a_draft_is_verified_in_training_only(tokenizer):
    task = lines_qa(tokenizer, feedback=True)
    heard, step = respond(task, "Check: silver wend\n")
    assert heard == "Feedback: The draft is right.\n" and step.info["feedback"]
    assert "Check:" in text_of(task, task.reset(KEY, 0).observation)
    assert "Check:" not in text_of(task, task.held_out.reset(KEY, 0).observation)
    assert respond(task.held_out, "Check: x\n")[1].info["malformed"]
