"""ALFWorld's household tasks (Shridhar et al., 2021), in text."""

import collections
import contextlib
import functools
import os
import re
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from credax._core.checks import InputError, check_choice, check_range
from credax._core.environment import import_extra, local_path, read_json
from credax._core.hashing import json_digest

_TYPES = {
    "pick_and_place_simple": "pick",
    "look_at_obj_in_light": "look",
    "pick_clean_then_place_in_recep": "clean",
    "pick_heat_then_place_in_recep": "heat",
    "pick_cool_then_place_in_recep": "cool",
    "pick_two_obj_and_place": "pick_two",
}
_WELCOME, _TASK = "-= Welcome to TextWorld, ALFRED! =-\n\n", "Your task is to: "
_PARSERS = threading.Lock()


class ALFWorld:
    """Household tasks, from `credax[alfworld]`. A seed plays game `seed % count`.

    Args:
        folder: What `alfworld-download` makes. By default it is `$ALFWORLD_DATA`, or
            else `~/.cache/alfworld`.
        split: `train`, `valid_train`, `valid_seen` or `valid_unseen`.
        planner: Adds to `info` the `distance` to the goal in steps, and whether the
            step was `useful`, in that it lowered the distance.
        show_actions: Ends each observation with the admissible actions.
        recent_turns: Above 0, each observation is a whole prompt, as in GiGPO: the
            task, this many earlier observations and actions, the present observation
            and the admissible actions. It is meant for `task_options.history=False`.
    """

    reusable = True
    concurrency = 1

    def __init__(
        self,
        folder: str | os.PathLike[str] = "",
        split: str = "train",
        planner: bool = False,
        show_actions: bool = False,
        recent_turns: int = 0,
    ):
        splits = ("train", "valid_train", "valid_seen", "valid_unseen")
        check_choice("split", split, splits)
        check_range("recent_turns", recent_turns, 0)
        folder = folder or os.environ.get("ALFWORLD_DATA") or "~/.cache/alfworld"
        self._planner, self._recent_turns = planner, recent_turns
        self._show_actions = show_actions or recent_turns > 0
        with _alone():
            self.games = _games(local_path(folder) / "json_2.1.1" / split)
            demangler, engine = _classes()
            self._engine = engine()
            self._game = demangler(self._engine)

    def reset(self, seed: int) -> tuple[str, dict[str, Any]]:
        self._file = self.games[seed % len(self.games)]
        self._plans: dict[str, list[str]] = {}
        with _alone():
            self._game.load(read_json(self._file))
            state = self._game.reset()
        self._info = self._info_of(state)
        self._seen = state.feedback.strip().removeprefix(_WELCOME)
        self._turns: list[tuple[str, str]] = []
        if self._recent_turns:
            room, _, self._task = self._seen.partition(_TASK)
            self._seen = room.strip()
        return self._text(), self._info

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        with _alone():
            state, _, won = self._game.step(action)
        info = self._info_of(state)
        if self._planner:
            info["useful"] = int(info["distance"] < self._info["distance"])
        self._turns.append((self._seen, action))
        self._seen, self._info = state.feedback.strip(), info
        return self._text(), float(won), won, False, info

    def task_type(self, seed: int) -> str | None:
        return _task_type(self.games[seed % len(self.games)])

    def expert_action(self) -> str:
        """The first action of a shortest plan from the present state."""
        return next(iter(self._plan(self._info["state"])), "look")

    def _info_of(self, state: Any) -> dict[str, Any]:
        # The other facts record what was once true or looked at, and change nothing.
        facts = (
            x for x in state["_facts"] if not x.name.startswith(("not_", "checked"))
        )
        info = {
            "admissible_actions": state["admissible_commands"],
            "success": state["won"],
            "state": json_digest(sorted(map(str, facts))),
            "task_type": _task_type(self._file),
        }
        if self._planner:
            info["distance"] = len(self._plan(info["state"]))
        return info

    def _text(self) -> str:
        lines = [self._seen]
        if self._recent_turns:
            lines = [_TASK + self._task]
            numbered = list(enumerate(self._turns, 1))
            for turn, (seen, action) in numbered[-self._recent_turns :]:
                lines += [f"Observation {turn}: {seen}", f"Action {turn}: {action}"]
            lines.append(f"Observation {len(self._turns) + 1} (now): {self._seen}")
        if self._show_actions:
            actions = ", ".join(self._info["admissible_actions"])
            lines.append(f"Admissible actions: {actions}.")
        return "\n".join(lines)

    def _plan(self, state: str) -> list[str]:
        if state not in self._plans:
            with _alone():
                world, names = self._engine._pddl_state, self._engine._entity_infos
                problem = _without(world.sas_replan, _irrelevant(world))
                world.downward_lib.load_sas_replan(problem.encode())
                self._plans[state] = world.replan(names)
        return self._plans[state]


def _irrelevant(world: Any) -> set[str]:
    """Objects and places that a shortest plan can do without.

    The planner searches blindly, so with them it can take minutes.
    """
    facts = collections.defaultdict(set)
    for fact in world.facts:
        facts[fact.name].add(tuple(x.name for x in fact.arguments))
    goal = re.findall(r"\w+", world.pddl_problem.lower().partition("(:goal")[2])
    wanted = {thing for thing, kind in facts["objecttype"] if kind in goal}
    sources = {holder for thing, holder in facts["inreceptacle"] if thing in wanted}
    kinds, places = dict(facts["receptacletype"]), collections.defaultdict(set)
    for holder, place in facts["receptacleatlocation"]:
        alike = kinds[holder], (holder,) in facts["opened"]
        places[place].add(holder if holder in sources else alike)
    # Every place is one step away, so one of each kind will do.
    kept = {frozenset(places[place]): place for place in sorted(places)}.values()
    present = {name for _, name in facts["atlocation"] | facts["holds"]}
    things = {thing for thing, _ in facts["objecttype"]}
    return {*things, *places} - {*wanted, *kept, *present}


def _without(problem: str, names: set[str]) -> str:
    """A problem in Fast Downward's format, less the operators that use these names."""
    operators = re.findall(r"begin_operator\n.*?end_operator\n", problem, re.DOTALL)
    kept = [x for x in operators if names.isdisjoint(x.split("\n", 2)[1].split())]
    head = problem.partition("end_goal\n")[0]
    axioms = problem.rpartition("end_operator\n")[2]
    return f"{head}end_goal\n{len(kept)}\n{''.join(kept)}{axioms}"


@contextlib.contextmanager
def _alone() -> Iterator[None]:
    """TextWorld's parsers are global, and its planner overwrites `sys.argv`."""
    with _PARSERS:
        arguments = sys.argv
        try:
            yield
        finally:
            sys.argv = arguments


@functools.cache
def _classes() -> tuple[Any, Any]:
    alfred = import_extra("alfworld.agents.environment.alfred_tw_env", "alfworld")
    downward: Any = import_extra("fast_downward", "alfworld")
    # Most of a reset is this pure function, which each episode of a group calls alike.
    downward.pddl2sas = functools.lru_cache(64)(downward.pddl2sas)
    return alfred.AlfredDemangler, import_extra("textworld.envs", "alfworld").PddlEnv


@functools.cache
def _games(split: Path) -> tuple[Path, ...]:
    """Lists the games that ALFWorld's own loader keeps."""
    games = tuple(
        file
        for file in sorted(split.glob("*/*/game.tw-pddl"))
        if _task_type(file)
        and "Sliced" not in file.parts[-3]
        and read_json(file).get("solvable")
    )
    if not games:
        raise InputError(
            f"no ALFWorld games in {split}; run alfworld-download, and give its "
            "folder as folder or $ALFWORLD_DATA"
        )
    return games


def _task_type(file: Path) -> str | None:
    return _TYPES.get(file.parts[-3].partition("-")[0])
