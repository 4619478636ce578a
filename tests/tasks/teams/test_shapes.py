import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from credax.rollout import demonstrate
from credax.tasks import Answers, Crew, Peers, Planner, Router, Team, Turn, Voters
from credax.tasks._teams._team import upstream

KEY = jax.random.key(0)


def answers(identity, given=None, choice=-1):
    given = jnp.array(given or [True] * len(identity), bool)
    return Answers(given, given, jnp.array(identity), jnp.int32(choice))


@pytest.mark.parametrize(
    ("ties", "votes", "given", "weights"),
    [
        ("split", [7, 7, 3, 5], None, [0.5, 0.5, 0, 0]),
        ("split", [7, 3, 3, 7], None, [0.25] * 4),
        ("first", [7, 3, 3, 7], None, [0.5, 0, 0, 0.5]),
        ("fail", [7, 3, 3, 7], None, [0] * 4),
        ("fail", [7, 3, 3, 7], [0, 1, 1, 1], [0, 0.5, 0.5, 0]),
        ("split", [0, 0, 0, 7], [0, 0, 0, 1], [0, 0, 0, 1]),
        ("first", [0, 0, 0, 0], [0, 0, 0, 0], [0] * 4),
    ],
)
def test_a_vote_counts_only_answers_that_were_given(ties, votes, given, weights):
    team = Voters(size=4, ties=ties)
    assert team.weigh(KEY, answers(votes, given)).tolist() == weights


def test_a_router_that_names_no_speaker_draws_one():
    def shares(choice):
        offered = answers([1, 2, 3, 0], [1, 0, 1, 1], choice)
        keys = jax.random.split(KEY, 1000)
        return jax.vmap(Router().weigh, (0, None))(keys, offered).mean(0)

    assert shares(2).tolist() == [0, 0, 1, 0]
    for choice in (-1, 1):
        np.testing.assert_allclose(shares(choice), [0.5, 0, 0.5, 0], atol=0.05)


def test_workers_are_apart_unless_the_planner_briefs_them():
    assert upstream(Planner(workers=2)).tolist() == [[1, 0, 0], [0, 1, 0], [1, 1, 1]]
    briefed = Planner(workers=2, searches=1)
    assert [turn.role for turn in briefed.turns] == [0, 1, 1, 0, 2, 2, 0]
    assert (upstream(briefed) == np.tri(7)).all()


def test_peers_cooperate_on_hard_problems_and_are_tested_alone():
    team = Peers(ability=(0.6, 0.8))
    assert team.cooperates(0.75) and not team.cooperates(0.65)
    assert [turn.hears for turn in team.held_out.turns] == [(), ()]
    task = Crew(team=team)
    assert (task.spec.max_turns, task.held_out.spec.max_turns) == (6, 2)


@dataclasses.dataclass(frozen=True)
class Scheduled(Team):
    roles: tuple = ("first", "second", "third")
    turns: tuple = (Turn(0), Turn(1, hears=(0,)), Turn(2, "answer", (1,)))


@pytest.mark.slow
def test_a_users_own_shape_plays_by_its_name():
    task = Crew(team=f"{__name__}:Scheduled", num_slots=2, sloppiness=0, laziness=0)
    played = demonstrate(KEY, task, jnp.arange(8))
    assert (played.returns == 1).all()  # The second passes on what the first told it.
    assert "@first" not in task.decode(played.tokens[0, 0, 2].tolist())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"roles": ("a", "a", "b")}, "distinct names"),
        ({"turns": (Turn(0),)}, "needs a turn that answers"),
        ({"turns": (Turn(3, "answer"),)}, "role in turn 0"),
        ({"turns": (Turn(0, "anser"),)}, "did you mean 'answer'"),
        ({"turns": (Turn(0, "answer", (0,)),)}, "only earlier turns"),
        ({"turns": (Turn(0, "answer"), Turn(1, "choose"))}, "nothing to choose"),
        ({"turns": (Turn(0, "rate"), Turn(1, "answer"))}, "once it has answered"),
        ({"turns": (Turn(0, "answer"),) * 65}, "the limit is 64"),
    ],
)
def test_an_impossible_schedule_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        Crew(team=Scheduled(**changes))
