"""Times a LAPO update on `qa` beside a GRPO update, with `qa_lapo.py`'s settings.

python -m experiments.benchmarks.lapo_cost [--output=FILE]
"""

import dataclasses
import functools
from pathlib import Path

import jax
from absl import app

from credax.cli._config import read_config_file, resolve
from credax.tasks import QA, Step
from credax.tasks._qa._task import State
from credax.trajectory import Tokens
from experiments.benchmarks._race import race, setting
from experiments.benchmarks._report import report
from experiments.benchmarks._timing import Work
from experiments.benchmarks._updates import updates

CONFIG = Path(__file__).parents[1] / "configs/qa_lapo.py"


@dataclasses.dataclass(frozen=True, kw_only=True)
class AlwaysSearches(QA):
    """Whatever the policy writes, takes it for a search, and at last for the answer."""

    def step(self, key: jax.Array, state: State, action: Tokens) -> Step:
        tag = "search" if state.turn < self.max_searches else "answer"
        text = f"<{tag}> {self._questions[state.problem].text} </{tag}>"
        step = super().step(key, state, Tokens.of(self.encode(text)))
        assert step.info["eligible"] or step.done
        return step


def main(_: list[str]) -> None:
    values = read_config_file(str(CONFIG))
    values |= {"task": "experiments.benchmarks.lapo_cost:AlwaysSearches"}

    def updating(method: str) -> functools.partial[Work]:
        config = resolve(values, {"method": method, "batch_size": 1})
        return functools.partial(updates, config, 1, "tokens/play")

    figures, tokens = race({method: updating(method) for method in ("grpo", "lapo")})
    report(setting() | {"race": figures, "played_tokens": int(tokens["lapo"][0])})


if __name__ == "__main__":
    app.run(main)
