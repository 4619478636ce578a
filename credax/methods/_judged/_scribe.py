"""SCRIBE: each subgoal is routed to a skill, and graded by that skill's rubric."""

import dataclasses
import json
from typing import Any

import jax
import jax.numpy as jnp

from credax._core.checks import InputError, check_range
from credax._core.devices import replicated
from credax.credit import grpo_advantages, scribe_rewards
from credax.judges import Criterion
from credax.methods._judged._skills import LIBRARY, sklearn
from credax.methods._labels import Judged
from credax.methods._method import Credit
from credax.methods._registry import built_in
from credax.rollout import Policy, Probes
from credax.tasks import Task, padded_text
from credax.trajectory import Trajectory

_RUBRICS = {
    "searching": (
        "3: it asks for the next missing fact. 2: it asks for a known one. "
        "1: it follows a doubtful lead. 0: it is malformed or beside the point."
    ),
    "answering": (
        "3: the evidence so far fully supports the answer. 2: it does, but the answer "
        "is incomplete. 1: it is a guess with no turn left. 0: it is wrong or hasty."
    ),
}


@built_in("scribe")
class SCRIBE(Judged):
    """GRPO on the outcome mixed with the mean grade; see `credax.scribe_rewards`.

    Each turn is a subgoal, and the judge is also the router. You give the rubrics, or
    set `rebuild_every`. A turn whose routing or grading fails is left out of the mean.

    Use when: you or a large model can write a rubric for each skill.
    Cost: `2 * n` verdicts.
    Fidelity: follows reports (Jiang and Ferraro, arXiv:2601.03555); our own prompts.

    Attributes:
        weight: Of the grades, from 0 to 1.
        rubrics: For each skill's name, what earns the grades 0 to 3.
        rebuild_every: Above 0, the `openai` judge describes the skills in the first
            batch, HDBSCAN clusters them by TF-IDF, and the judge writes each cluster's
            rubric. That is done again after this many updates, such as 1,000. While no
            cluster is found, the last rubrics stand, and the next update tries again.
            It needs `credax[skills]`.
        skill_label: The fact from which the exact judge reads the skill's number.
        label: That from which it reads the grade.
        noise: The chance that a grade is read wrongly.
    """

    weight: float = 0.3
    rubrics: dict[str, str] = dataclasses.field(default_factory=_RUBRICS.copy)
    rebuild_every: int = 0
    skill_label: str = "answered"
    label: str = "grade"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("weight", self.weight, 0, 1)
        check_range("rebuild_every", self.rebuild_every, 0)
        if not self.rubrics or not all(
            isinstance(r, str) for r in self.rubrics.values()
        ):
            raise InputError("rubrics must map one skill's name or more to its text")

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        return (*[LIBRARY] * bool(self.rebuild_every), *self._graders, *self._routers)

    def check(self, task: Task) -> None:
        super().check(task)
        if self.rebuild_every:
            sklearn("cluster")

    def init(self, key: jax.Array, policy: Policy) -> Any:
        """The rubrics as the bytes of their JSON, and the updates until the next."""
        if not self.rebuild_every:
            return None
        return {"library": jnp.zeros(LIBRARY.width, jnp.uint8), "left": jnp.int32(0)}

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        if not self.rebuild_every:
            return self._graded(key, probes, trajectory)
        library, left = state["library"], int(state["left"])
        if not left and _read(new := probes.judge(key, trajectory, LIBRARY).written[0]):
            library, left = jnp.asarray(new), self.rebuild_every
        rubrics = _read(library) or self.rubrics
        return dataclasses.replace(
            dataclasses.replace(self, rubrics=rubrics)._graded(key, probes, trajectory),
            metrics={"skills": jnp.float32(len(rubrics))},
            state={"library": library, "left": jnp.int32(max(left - 1, 0))},
        )

    def update(
        self, key: jax.Array, state: Any, trajectory: Trajectory, credit: Credit
    ) -> Any:
        return credit.state

    def _graded(self, key: jax.Array, probes: Probes, trajectory: Trajectory) -> Credit:
        graded = trajectory.turn_mask
        skill = grades = jnp.zeros(graded.shape, jnp.int32)
        for router in self._routers:
            verdicts = probes.judge(key, trajectory, router)
            skill, graded = verdicts.choice, graded & ~verdicts.failed
        for number, grader in enumerate(self._graders):
            own, own_key = graded & (skill == number), jax.random.fold_in(key, number)
            verdicts = self._ask(own_key, probes, trajectory, grader, own)
            grades, graded = grades + verdicts.choice, graded & ~verdicts.failed
        rewards = scribe_rewards(trajectory.returns, grades, graded, weight=self.weight)
        advantages = grpo_advantages(rewards, trajectory.turn_mask.any(-1), ddof=0)
        return Credit.from_turns(
            trajectory, advantages[..., None], evidence={"grade": grades}
        )

    @property
    def _graders(self) -> list[Criterion]:
        return [
            Criterion(
                fact=self.label,
                question=f"Grade its {skill}. {rubric}",
                options=("0", "1", "2", "3"),
                fallback="0",
                step_scores=(0, 1 / 3, 2 / 3, 1),
                hindsight=False,
            )
            for skill, rubric in self.rubrics.items()
        ]

    @property
    def _routers(self) -> list[Criterion]:
        """Returns the questions that pick a skill; none if there is only one."""
        if len(self.rubrics) == 1:
            return []
        skills = tuple(self.rubrics)
        router = Criterion(
            fact=self.skill_label,
            question="Which skill does it use?",
            options=skills,
            fallback=skills[0],
            hindsight=False,
        )
        return [router]


def _read(library: jax.Array) -> dict[str, str]:
    return dict(json.loads(padded_text(replicated(library)) or "{}"))
