import jax
import numpy as np
import pytest

from credax import Tokens
from credax.rollout import demonstrate
from credax.tasks import Chains, Corridor, Hops, Memory, Skills, Solutions
from tests.support import data_folder, write_lines

KEY = jax.random.key(0)


def shown(task, episodes=2000):
    play = jax.jit(lambda: demonstrate(KEY, task, np.arange(episodes)))
    played = jax.device_get(play()[:, 0])
    assert not played.truncated.any()
    return played


def words(task, episode, context):
    return task.decode(episode.tokens[context][episode.token_mask[context]]).split()


def test_the_reader_sees_only_the_memory_and_the_question():
    task = Memory()
    played = shown(task)
    # A third of the facts are stored, and a guess is right a quarter of the time.
    assert played.returns.mean() == pytest.approx(1 / 3 + 2 / 3 / 4, abs=0.04)
    for episode in played[:30]:
        writer, (start, *memory, question, answer) = (
            words(task, episode, context) for context in (0, 1)
        )
        assert start == "memory" and memory == writer[7:9] + writer[16:]
        assert not any("?" in word for word in writer)
        assert episode.returns == (f"{question[:-1]}={answer}" in writer)
        assert episode.info["stored_at"].tolist() == [[1, 2], [3, 4], [-1, -1]]


def test_short_writes_leave_no_gap_in_the_memory():
    task = Memory(sessions=3)
    state, places = task.reset(KEY, 0).state, []
    for length in (1, 0, 2):
        step = task.step(KEY, state, Tokens(np.array([20, 21]), np.int32(length)))
        state = step.state
        places.append(step.info["stored_at"].tolist())
    assert places == [[1, -1], [-1, -1], [2, 3]]


@pytest.mark.parametrize(
    ("document", "chances"), [(True, [1 / 4, 5 / 8, 13 / 16]), (False, [1 / 4] * 3)]
)
def test_success_rises_along_a_sequence_only_with_the_document(document, chances):
    played = shown(Skills(document=document, sloppiness=0, laziness=0))
    solved = [played.info[f"solved_{k}"].sum(-1).mean() for k in (1, 2, 3)]
    assert solved == pytest.approx(chances, abs=0.04)
    assert not played.info["malformed"].any() and played.info["useful"][:, 1::2].all()


def test_a_document_that_cannot_be_parsed_leaves_the_old_one():
    task = Skills()
    state = task.reset(KEY, 0).state
    for text in ("tool0 notes", "kind0:tool3 unknown", "tool0 notes", "unknown tool1"):
        ids = np.array([task.vocabulary.index(word) for word in text.split()])
        step = task.step(KEY, state, Tokens(ids, np.int32(2)))
        state = step.state
    assert step.info["malformed"] and step.context == 2
    assert task.decode(step.observation.ids[2]).startswith("notes kind0:tool3 unknown")


def test_a_chain_is_off_track_from_its_one_wrong_sum():
    task = Chains()
    played = shown(task, 100)
    assert 0.3 < played.returns.mean() < 0.7
    for episode in played:
        numbers = np.array([int(word[1:]) for word in words(task, episode, 0)])
        wrong = (numbers[:-1:2] + numbers[1::2]) % 5 != numbers[2::2]
        assert wrong.sum() == 1 - episode.returns
        assert (episode.info["off_track"][: len(wrong)] == wrong.cumsum()).all()


ATTEMPTS = {
    "question": "What is 2 + 3 + 1?",
    "small": {"is_correct": False, "solution": "2 + 3 = <<2+3=6>>6\n\n6 + 1 = 7"},
    "large": {"is_correct": "True", "solution": "A: 6"},
}
STEPS = {
    "problem": "What's 4 * 2?",
    "steps": ["Add 4 and 4.", "That is 9.", "A: 9"],
    "final_answer_correct": False,
    "label": "1",
}


def solutions(tokenizer, folder, train, held_out=(STEPS,)):
    return Solutions(
        tokenizer=tokenizer,
        train_files=(write_lines(folder / "train.jsonl", train),),
        eval_files=(write_lines(folder / "dev.jsonl", held_out),),
    )


def test_solutions_are_read_out_step_by_step(tokenizer, tmp_path):
    leaked = ATTEMPTS | {"question": "What\u2019s 4*2?"}
    task = solutions(tokenizer, tmp_path, [ATTEMPTS, leaked])
    assert task.spec.num_problems == 2
    played = demonstrate(KEY, task, [0, 1])[:, 0]
    assert played.returns.tolist() == [0, 1] and not played.truncated.any()
    assert task.decode(played.tokens[0][played.action_mask[0]]) == (
        "2 + 3 = 6\n6 + 1 = 7\n"
    )
    held_out = demonstrate(KEY, task.held_out, [0])[0, 0]
    assert held_out.info["off_track"].tolist() == [False, True, True]
    assert "off_track" not in played.info and not held_out.truncated


def test_a_problem_with_another_operator_is_kept(tokenizer, tmp_path):
    other = ATTEMPTS | {"question": "What's 4 + 2?"}
    assert solutions(tokenizer, tmp_path, [other]).spec.num_problems == 2


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (STEPS | {"label": 3}, "line 1: 'label' must be from -1 to 2"),
        (STEPS | {"steps": "one"}, "'steps' must be a list"),
        (STEPS | {"final_answer_correct": None}, "must be true or false"),
        ({"question": "Why?", "answer": "4"}, "needs 'steps', or objects"),
        (ATTEMPTS | {"large": {"is_correct": 1, "solutoin": "6"}}, "'solution'"),
        (STEPS, "every problem of train_files is also in eval_files"),
    ],
)
def test_bad_solutions_are_refused(record, message, tokenizer, tmp_path):
    with pytest.raises(ValueError, match=message):
        solutions(tokenizer, tmp_path, [record])


def test_the_public_solutions_are_read_whole(tokenizer):
    data = data_folder()
    task = Solutions(
        tokenizer=tokenizer,
        train_files=(str(data / "gsm8k/example_model_solutions.jsonl.gz"),),
        eval_files=(str(data / "processbench/gsm8k.json"),),
    )
    assert len(task._eval_pool) == 316
    problems = len({each.problem for each in task._eval_pool})
    assert len(task._pool) == 4 * (1057 - problems)


def test_only_the_keys_tried_at_doors_decide_a_corridor():
    task = Corridor(rooms=6, doors=2, clarity=0.5, outcome_noise=0.4, skill=0.6)
    played = shown(task, 4000)
    success = played.info["success"].sum(-1)
    for episode, won in zip(played[:50], success, strict=False):
        text = words(task, episode, 0)
        tries = [
            (int(x[4:]), y)
            for x, y in zip(text[::3], text[1::3], strict=True)
            if "lock" in x
        ]
        assert len(tries) == 2 and won == all(y == f"key{x % 4}" for x, y in tries)
    assert success.mean() == pytest.approx(0.7**2, abs=0.03)
    assert (played.returns != success).mean() == pytest.approx(0.2, abs=0.03)
    opens = played.tokens[:, 0, 2::3] == task.vocabulary.index("opens")
    honest = (opens == played.info["useful"])[played.info["eligible"]]
    assert honest.mean() == pytest.approx(0.75, abs=0.03)


def test_noise_on_hops_changes_only_what_the_last_turn_is_paid():
    plain, noisy = (shown(Hops(outcome_noise=x)) for x in (0.0, 0.4))
    assert (plain.tokens == noisy.tokens).all()
    assert (plain.info["success"] == noisy.info["success"]).all()
    differs = plain.reward != noisy.reward
    assert not differs[~plain.info["answered"]].any()
    assert differs.any(-1).mean() == pytest.approx(0.2, abs=0.03)
