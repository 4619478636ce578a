import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import credax
from credax import methods
from credax.judges import ExactJudge
from tests.methods.support import (
    TASK,
    assign,
    each,
    standardised,
    turn_words,
)


@dataclasses.dataclass(frozen=True)
class FailsOnFirstTurns(ExactJudge):
    def decide(self, key, task, trajectory, criterion, where):
        verdicts = super().decide(key, task, trajectory, criterion, where)
        failed = where & (jnp.arange(where.shape[-1]) == 0)
        return dataclasses.replace(verdicts, failed=failed)


@dataclasses.dataclass(frozen=True)
class LikesAnswers(ExactJudge):
    def decide(self, key, task, trajectory, criterion, where):
        verdicts = super().decide(key, task, trajectory, criterion, where)
        if criterion.fact != "grade":
            return verdicts
        grade = 3 if "its answering" in criterion.question else 1
        return dataclasses.replace(verdicts, choice=grade * where)


def test_iapo_reads_the_graph_that_the_transcript_shows(episodes):
    size = TASK.spec.max_turns
    support, harm = np.zeros((2, 6, 8, size, size), bool)
    prompted = np.zeros((6, 8, size))
    for index, episode in each(episodes):
        start, true, false = TASK.vocabulary[episode.tokens[0, 1]], {}, {}
        for turn, (_, entity, *heard) in enumerate(turn_words(episode)):
            prompted[index][turn] = entity == start
            if entity in true:
                support[index][true[entity], turn] = True
            elif entity in false and entity != start:
                harm[index][false[entity], turn] = True
            if heard:
                link = heard[0] == "fact" and heard[1] != "aside"
                (true if link else false).setdefault(heard[2], turn)
    assert support.any() and harm.any()
    expected = credax.iapo_advantages(
        episodes.returns, 2 * episodes.turn_mask, support, harm, user_inputs=prompted
    )
    credit, _ = assign(methods.IAPO(), episodes)
    np.testing.assert_allclose(credit.turn_credit, expected, atol=1e-5)


def test_iapo_falls_back_to_grpo_when_the_judge_fails(episodes):
    credit, _ = assign(methods.IAPO(), episodes, judge=FailsOnFirstTurns())
    expected = episodes.turn_mask * standardised(np.asarray(episodes.returns))
    np.testing.assert_allclose(credit.turn_credit, expected, atol=1e-5)


def test_abseeker_scores_finds_and_answers_and_a_noisy_judge_errs(episodes):
    info, mask = jax.device_get((episodes.info, episodes.turn_mask))
    scores = np.where(info["answered"], 2 * info["success"], 1 + 0.8 * info["useful"])
    credit, _ = assign(methods.ABSeeker(), episodes)
    np.testing.assert_allclose(
        credit.turn_credit, credax.abseeker_advantages(scores, mask), atol=1e-5
    )
    noisy = assign(methods.ABSeeker(noise=0.3), episodes)[0].evidence["score"]
    wrong = ~np.isclose(noisy, scores * mask)
    assert wrong[info["eligible"]].mean() == pytest.approx(0.3, abs=0.12)
    assert not wrong[~info["eligible"]].any()


def test_scribe_grades_each_turn_by_its_own_skills_rubric(episodes):
    credit, _ = assign(methods.SCRIBE(), episodes, judge=LikesAnswers())
    expected = episodes.turn_mask + 2 * episodes.info["answered"]
    np.testing.assert_array_equal(credit.evidence["grade"], expected)


def test_a_label_of_the_wrong_shape_is_refused():
    [criterion] = methods.ABSeeker(label="uses").criteria
    with pytest.raises(ValueError, match="uses must be one number for each turn"):
        ExactJudge().check(TASK, criterion)
