"""ScienceWorld's experiments (Wang et al., 2022), all in one JVM."""

import contextlib
import functools
import shutil
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from credax._core.checks import InputError, check_choice
from credax._core.environment import import_extra

_SIMPLIFICATIONS = (
    "easy",
    "noElectricalAction",
    "openContainers",
    "openDoors",
    "selfWateringFlowerPots",
    "teleportAction",
)
_SIMULATOR = threading.Lock()


class ScienceWorld:
    """School experiments, which need `credax[scienceworld]` and Java.

    Seeds take the tasks in turn, and each task's variations in order. The reward is the
    change in score, out of 1. A wrong `focus` ends the episode with a score of -1.

    Args:
        tasks: Names such as `boil` or `find-plant`; by default all 30.
        split: `train`, `dev` or `test`. They have different variations.
        simplifications: The simulator's own, such as `openDoors`, or `easy` for all.
    """

    reusable = True
    concurrency = 1
    task_types = (
        "boil",
        "melt",
        "freeze",
        "change-the-state-of-matter-of",
        "use-thermometer",
        "measure-melting-point-known-substance",
        "measure-melting-point-unknown-substance",
        "power-component",
        "power-component-renewable-vs-nonrenewable-energy",
        "test-conductivity",
        "test-conductivity-of-unknown-substances",
        "find-living-thing",
        "find-non-living-thing",
        "find-plant",
        "find-animal",
        "grow-plant",
        "grow-fruit",
        "chemistry-mix",
        "chemistry-mix-paint-secondary-color",
        "chemistry-mix-paint-tertiary-color",
        "lifespan-longest-lived",
        "lifespan-shortest-lived",
        "lifespan-longest-lived-then-shortest-lived",
        "identify-life-stages-1",
        "identify-life-stages-2",
        "inclined-plane-determine-angle",
        "inclined-plane-friction-named-surfaces",
        "inclined-plane-friction-unnamed-surfaces",
        "mendelian-genetics-known-plant",
        "mendelian-genetics-unknown-plant",
    )

    def __init__(
        self,
        tasks: Sequence[str] = (),
        split: str = "train",
        simplifications: Sequence[str] = (),
    ):
        check_choice("split", split, ("train", "dev", "test"))
        self._tasks = _listed("task", tasks, self.task_types) or self.task_types
        chosen = _listed("simplification", simplifications, _SIMPLIFICATIONS)
        self._split, self._simplifications = split, ",".join(chosen)
        with _SIMULATOR:
            self._server = _interface()

    def task_type(self, seed: int) -> str:
        return self._tasks[seed % len(self._tasks)]

    def reset(self, seed: int) -> tuple[str, dict[str, Any]]:
        lap, place = divmod(seed, len(self._tasks))
        self._task = self._tasks[place]
        with _SIMULATOR:
            variations = _variations(self._task, self._split)
            self._variation = variations[lap % len(variations)]
            self._load(self._server, gold_path=False)
            self._count = _ids().count()
            self._simplified = _simplified().clone()
            task = self._server.getTaskDescription()
            actions = ", ".join(self._server.getPossibleActions())
        self._turn, self._score = 0, 0.0
        self._plan: list[str] | None = None
        text, *_, info = self.step("look around")
        self._score = 0.0  # So that the return is the final score.
        return f"{task}\nActions: {actions}.\n{text}", info

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        with self._own_globals():
            text, score = self._server.step(action), self._server.getScore()
            done = self._server.getCompleted() or score < 0
            state = self._server.freeActionLook() + self._server.freeActionInventory()
        score = round(score, 2)  # The package gives whole points out of 100.
        reward, self._score = score - self._score, score
        info = {"success": score >= 1, "state": state, "task_type": self._task}
        return text.strip(), reward, done, False, info

    def expert_action(self) -> str:
        """The gold path's next action, if the expert has played from the start."""
        if self._plan is None:
            with _SIMULATOR:
                self._load(server := _interface(), gold_path=True)
                self._plan = list(server.getGoldActionSequence())
        return self._plan.pop(0) if self._plan else "wait1"

    def _load(self, server: Any, gold_path: bool) -> None:
        _simplified().clear()  # Loading only ever adds to these.
        server.load(self._task, self._variation, self._simplifications, gold_path)

    @contextlib.contextmanager
    def _own_globals(self) -> Iterator[None]:
        """A JVM has one id counter, random generator and list of simplifications."""
        self._turn += 1
        with _SIMULATOR:
            getattr(_ids(), "count_$eq")(self._count)
            _singleton("scala.util.Random").setSeed(self._variation << 16 | self._turn)
            _simplified().clear()
            _simplified().appendAll(self._simplified)
            yield
            self._count = _ids().count()


def _listed(name: str, values: Sequence[str], valid: Sequence[str]) -> tuple[str, ...]:
    listed = (values,) if isinstance(values, str) else tuple(values)
    for value in listed:
        check_choice(name, value, valid)
    return listed


@functools.cache
def _variations(task: str, split: str) -> list[int]:
    (server := _interface()).load(task, 0, "", False)
    return list(getattr(server, f"getVariations{split.title()}")())


def _interface() -> Any:
    return _jvm().scienceworld.runtime.pythonapi.PythonInterface()


def _ids() -> Any:
    return _singleton("util.UniqueIdentifier")


def _simplified() -> Any:
    name = "main.scala.scienceworld.runtime.SimplifierProcessor"
    return _singleton(name).simplifications()


@functools.cache
def _singleton(name: str) -> Any:
    return getattr(getattr(_jvm(), f"{name}$"), "MODULE$")


@functools.cache
def _jvm() -> Any:
    package = import_extra("scienceworld.constants", "scienceworld")
    py4j = import_extra("py4j.java_gateway", "scienceworld")
    if not shutil.which("java"):
        raise InputError("ScienceWorld needs Java; install a JRE")
    # Objects are kept in hash sets. With equal hashes, their order is repeatable.
    options = ["-XX:+UnlockExperimentalVMOptions", "-XX:hashCode=2"]
    port = py4j.launch_gateway(
        classpath=package.JAR_PATH,
        javaopts=options,
        cwd=package.BASEPATH,  # It keeps a table of types in its working folder.
        die_on_exit=True,
    )
    return py4j.JavaGateway(gateway_parameters=py4j.GatewayParameters(port=port)).jvm
