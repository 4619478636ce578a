"""TextWorldExpress's games (Jansen and Côté, 2023), all in one JVM."""

import functools
import json
import re
import shutil
import threading
from typing import Any

from credax._core.checks import InputError, check_choice
from credax._core.environment import import_extra

_STARTING = threading.Lock()
_SEEING = "(?:In (?:one|another) part of the room you see|There is also|You also see)"


class TextWorldExpress:
    """Text games, which need `credax[textworld-express]` and Java.

    Args:
        game: Such as `twc`, `coin` or `cookingworld`.
        fold: `train`, `dev` or `test`. They have different objects.
        brief: Lists what is in a room in about half as many words.
        **parameters: The game's own, such as `numLocations=1`.
    """

    reusable = True

    def __init__(
        self,
        game: str = "twc",
        fold: str = "train",
        brief: bool = False,
        **parameters: int,
    ):
        check_choice("fold", fold, ("train", "dev", "test"))
        with _STARTING:
            runtime = _launched()._gateway.jvm.textworldexpress.runtime
        self._server, self._fold = runtime.PythonInterface(), fold
        self._tidy = _briefly if brief else str.strip
        listed = ",".join(f"{name}={value}" for name, value in parameters.items())
        if refusal := self._server.load(game, listed):
            raise ValueError(refusal)

    def reset(self, seed: int) -> tuple[str, dict[str, Any]]:
        state = json.loads(self._server.generateNewGameJSON(seed, self._fold, False))
        self._seed, self._score = seed, 0.0
        self._plan: list[str] | None = None
        return (
            f"{self._server.getTaskDescription()}\n{self._tidy(state['observation'])}",
            _info(state),
        )

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        state = json.loads(self._server.stepJSON(action))
        reward, self._score = state["score"] - self._score, state["score"]
        done = state["tasksuccess"] or state["taskfailure"]
        return self._tidy(state["observation"]), reward, done, False, _info(state)

    def expert_action(self) -> str:
        """The gold path's next action, if the expert has played from the start."""
        if self._plan is None:
            self._server.generateNewGameJSON(self._seed, self._fold, True)
            self._plan = list(self._server.getGoldActionSequence())
        return self._plan.pop(0) if self._plan else "look around"


def _briefly(text: str) -> str:
    text = re.sub(r",? that has nothing on it", "", text.strip())
    text = re.sub(r" that is (closed|open)", r" (\1)", text)
    text = re.sub(_SEEING, "You see", text, count=1)
    return re.sub(rf"\. {_SEEING}", ",", text)


def _info(state: dict[str, Any]) -> dict[str, Any]:
    return {
        "admissible_actions": sorted(state["validActions"]),
        "success": state["tasksuccess"],
        "state": state["look"] + state["inventory"],
    }


@functools.cache
def _launched() -> Any:
    package = import_extra("textworld_express", "textworld-express")
    if not shutil.which("java"):
        raise InputError("TextWorldExpress needs Java; install a JRE")
    return package.TextWorldExpressEnv()
