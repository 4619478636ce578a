"""How time and memory grow at ten times the turns, the episodes or a turn's length.

python -m experiments.benchmarks.growth [--output=FILE]
"""

import functools
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from absl import app

from credax import leave_one_out_plan
from credax.models import save_pretrained, score
from experiments.benchmarks._flop import needed_flop
from experiments.benchmarks._profile import Profile
from experiments.benchmarks._race import apart, race, setting
from experiments.benchmarks._report import report
from experiments.benchmarks._small import VOCAB_SIZE, grpo_config, llama
from experiments.benchmarks._timing import Work
from experiments.benchmarks._updates import updates

LAYERS, WIDTH, GROUP_SIZE = 4, 256, 4
ANSWER = [1, 2, 3, 4]


class Size(NamedTuple):
    turns: int = 3
    episodes: int = 8
    turn_tokens: int = 24

    def tokens(self) -> np.ndarray:
        shape = self.episodes, self.turns, self.turn_tokens
        return np.random.default_rng(0).integers(VOCAB_SIZE, size=shape)

    def whole(self) -> list[list[int]]:
        return self.tokens().reshape(self.episodes, -1).tolist()

    def left_out(self) -> list[list[int]]:
        masks = np.asarray(leave_one_out_plan(self.turns).masks)
        return [turns[m].ravel().tolist() for turns in self.tokens() for m in masks]


SIZES = {"base": Size()}
SIZES |= {
    name: Size()._replace(**{name: 10 * x}) for name, x in Size()._asdict().items()
}


def scoring(size: Size) -> Work:
    model, contexts = llama(LAYERS, WIDTH), size.left_out()
    return lambda: score(model, contexts, [ANSWER] * len(contexts))


def updating(folder: str, size: Size) -> Work:
    written = size.turn_tokens // 4
    lengths = {"shown": size.turn_tokens - written, "written": written}
    config = grpo_config(
        folder,
        task_options={"turns": size.turns, **lengths},
        batch_size=size.episodes // GROUP_SIZE,
        group_size=GROUP_SIZE,
        micro_batch_size=GROUP_SIZE,
    )
    return updates(config, 1)


def scoring_flop(size: Size) -> int:
    rows = [context + ANSWER[:-1] for context in size.left_out()]
    return needed_flop(llama(LAYERS, WIDTH).config, rows, len(ANSWER))


def reading_flop(size: Size) -> int:
    length = size.turns * size.turn_tokens
    return needed_flop(llama(LAYERS, WIDTH).config, size.whole(), length)


def grow(set_up: Callable[[Size], Work], flop: Callable[[Size], int]) -> dict[str, Any]:
    figures, _ = race({n: functools.partial(set_up, x) for n, x in SIZES.items()})
    work = {name: round(flop(x) / flop(Size()), 1) for name, x in SIZES.items()}
    return {name: figures[name] | {"work": work[name]} for name in SIZES}


def attention_share(folder: str, size: Size) -> float:
    (work := updating(folder, size))()
    return Profile.of(work).share(source=r"\battention/")


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        save_pretrained(llama(LAYERS, WIDTH), None, folder)
        results = {
            "base": Size()._asdict(),
            "scoring": grow(scoring, scoring_flop),
            "update": grow(functools.partial(updating, folder), reading_flop),
            "attention_share": {
                name: apart(attention_share, folder, x) for name, x in SIZES.items()
            },
        }
    report(setting() | results)


if __name__ == "__main__":
    app.run(main)
