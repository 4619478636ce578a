import math
import time

import jax
import numpy as np
import pytest
import scipy.stats
from markdown_it import MarkdownIt

from credax._core.compilation import Stopwatch
from credax.compare import Grid, estimate, paired
from credax.compare._statistics import has_collapsed, reaching


def test_paired_intervals_match_scipy_and_the_detectable_effect_is_detected():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2, 10))
    result = paired(first, second)
    low, high = scipy.stats.ttest_rel(first, second).confidence_interval()
    assert (result.mean - result.margin, result.mean + result.margin) == pytest.approx(
        (low, high)
    )

    draws = rng.normal(result.detectable, np.std(first - second, ddof=1), (1000, 10))
    found = np.mean([x.mean > x.margin for x in map(estimate, draws)])
    assert found == pytest.approx(0.8, abs=0.04)


def test_one_seed_has_no_interval():
    assert estimate([0.5]).text() == "0.500"


def test_a_target_is_reached_between_two_evaluations():
    curve = [(0, 0.2), (100, 0.1), (300, 0.5), (400, 0.3)]
    assert [reaching(curve, x) for x in (0.2, 0.4, 0.6)] == [
        0,
        pytest.approx(250),
        math.inf,
    ]


def test_a_collapse_loses_most_of_the_best_and_is_not_noise():
    assert has_collapsed([0.1, 0.8, 0.3])
    assert not has_collapsed([0.1, 0.8, 0.5]) and not has_collapsed([0.04, 0.01])


def test_labels_stay_text_in_both_kinds_of_table():
    grid = Grid("50%", ["a|b"], [["x_1 & <b>\n$"]])
    assert grid.markdown().splitlines()[::2] == [r"| a\|b |", r"| x_1 & \<b> \$ |"]
    assert r"x\_1 \& $<$b$>$" in grid.latex() and r"\caption{50\%}" in grid.latex()


def test_time_leaves_out_tracing_and_compiling(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "time", lambda: clock[0])

    @jax.jit
    def inner(x):
        clock[0] += 20
        return x + 1

    @jax.jit
    def outer(x):
        clock[0] += 100
        return inner(x)

    watch = Stopwatch()
    for _ in range(2):
        with watch.running():
            clock[0] += 1
            outer(0.0)
            clock[0] += 2
    assert (clock[0], watch.seconds) == (126, 6)


LABELS = ["[ours]", "*best*", "_x_", "__y__", "dr_grpo", "~~a~~", "&amp;", "<b>|`c`"]


def test_markdown_shows_a_label_as_it_is():
    table = Grid("", ["Method"], [[x] for x in LABELS]).markdown()
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(table)
    _, *cells = (x.children for x in tokens if x.type == "inline")
    assert [[(x.type, x.content) for x in cell] for cell in cells] == [
        [("text", label)] for label in LABELS
    ]


@pytest.mark.parametrize(
    ("label", "written"),
    [
        ("[ours]", "{[}ours]"),
        ("*best", "{*}best"),
        ("λ=1, Δ", r"$\lambda$=1, $\Delta$"),
        ("_x_ --y", r"\_x\_ -{}-y"),
    ],
)
def test_latex_shows_a_label_as_it_is(label, written):
    assert f"\n{written} \\\\\n" in Grid("", ["Method"], [[label]]).latex()
