"""Draws `graph`'s lead over GRPO on Sokoban by the episode's length.

python -m experiments.tables.horizons
"""

import io

from credax.compare import MEASURES, new_figure, paired
from experiments import _store
from experiments._pages import DOCS
from experiments.tables._puzzles import HORIZONS
from experiments.tables._report import save_picture, summary_file


def main() -> None:
    names = {turns: table.name for turns, table in HORIZONS.items()} | {40: "sokoban"}
    values = [_store.read(summary_file(name))["values"] for name in names.values()]
    figure = new_figure(8, 3.2)
    panels = figure.subplots(1, 2, sharey=True)
    for axes, measure in zip(panels, MEASURES, strict=True):
        leads = [paired(x["graph"][measure], x["grpo"][measure]) for x in values]
        means, margins, _ = zip(*leads, strict=True)
        axes.errorbar([*names], means, margins, fmt="o-", capsize=3)
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set(title=f"at equal {measure}", xlabel="turns allowed", xticks=[*names])
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set(ylabel="graph's lead over GRPO in success")
    figure.savefig(picture := io.BytesIO(), dpi=200)
    save_picture(picture.getvalue(), DOCS / "horizons.png")


if __name__ == "__main__":
    main()
