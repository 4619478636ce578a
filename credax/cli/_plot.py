"""The picture that a training run ends with."""

import io
import itertools
import textwrap
from pathlib import Path

import numpy as np

from credax.cli._display import exchange, most_telling, success_curve
from credax.compare import new_figure
from credax.training import Record, Run

_TITLE = "credax run summary"


def save_plot(run: Run, group: list[Record]) -> Path:
    """Draws the learning curve beside one episode's credit, in the work folder.

    It replaces no picture but its own.
    """
    figure = new_figure(11, 3.8)
    curve, bars = figure.subplots(1, 2, width_ratios=(3, 2))

    updates, held_out = run.metrics[1:], success_curve(run)
    training = np.array([row["train/success"] for row in updates], float)
    curve.plot(
        [row["step"] for row in updates], training, color="0.8", label="training batch"
    )
    curve.plot(list(held_out), list(held_out.values()), "o-", label="held out")
    curve.set(
        xlabel="update",
        ylabel="success",
        title=f"{run.config.method} on {run.config.task}",
    )
    curve.legend(frameon=False)

    episode = most_telling(group)
    turns, reward = range(len(episode["turn_credit"])), episode["reward"] or 0
    values = [turn["credit"] or 0 for turn in episode["turn_credit"]]
    labels = [
        "\n".join(textwrap.shorten(x, 40) for x in exchange(episode, turn)).strip()
        for turn in episode["turn_credit"]
    ]
    bars.barh(turns, values, color=["C0" if value > 0 else "C3" for value in values])
    bars.set_yticks(turns, labels, parse_math=False)
    bars.axvline(0, color="black", linewidth=0.8)
    bars.invert_yaxis()
    bars.set(xlabel="credit", title=f"one episode, reward {reward:.2f}")

    for axes in (curve, bars):
        axes.spines[["top", "right"]].set_visible(False)
    assert run.workdir is not None
    names = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    path = next(filter(_is_free, (run.workdir / f"summary{x}.png" for x in names)))
    figure.savefig(picture := io.BytesIO(), dpi=120, metadata={"Title": _TITLE})
    path.write_bytes(picture.getvalue())
    return path


def _is_free(path: Path) -> bool:
    return not path.exists() or (
        path.is_file() and _TITLE.encode() in path.read_bytes()
    )
