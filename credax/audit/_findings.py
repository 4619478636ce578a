"""What a sampled audit found, and what it recommends."""

import collections
import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from credax.audit._agreement import FEWEST_GROUPS, Agreement, Cosines, Interval
from credax.audit._bank import Sums
from credax.compare import Grid, new_figure
from credax.methods import Method, Oracle, Shuffled

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BASELINE = "grpo"
TOO_CLOSE = "too close to call"
_WORTH_IT = 1.5  # Times the baseline's signal for a token, which is agreement squared.
_RIVALS = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskFacts:
    """What the policy's episodes show of a task.

    Attributes:
        groups: How many were played.
        turns: The mean length of an episode.
        mean_return: Of an episode.
        tied_groups: The share whose episodes all have one return.
        identical_groups: The share whose episodes all took the same actions.
        turns_that_matter: The share at which another draw of the action changed the
            return, in any of four tries with the same random numbers. None without
            forks.
        recurring_states: The share of turns, past the first, that begin in a state in
            which another turn of their group does.
        repeated_actions: The share of turns whose episode had taken that action in that
            state before.
    """

    groups: int
    turns: float
    mean_return: float
    tied_groups: float
    identical_groups: float
    turns_that_matter: float | None
    recurring_states: float
    repeated_actions: float

    def __str__(self) -> str:
        share = self.turns_that_matter
        matter = "" if share is None else f"{share:.0%} matter, "
        return (
            f"{self.groups:,} groups were played. An episode has {self.turns:.1f} "
            f"turns and a return of {self.mean_return:.3g} on average. Of the groups, "
            f"{self.tied_groups:.0%} tie, and {self.identical_groups:.0%} act alike "
            f"throughout. Of the turns, {matter}{self.recurring_states:.0%} begin in a "
            f"state that recurs, and {self.repeated_actions:.0%} repeat a move."
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Findings:
    """What `sampled_audit` returns. Print it to read it.

    Attributes:
        task: What the episodes show.
        methods: The figures by name, the best at equal tokens first.
        left_out: Why each other method has none.
        verdict: A method's name, `too close to call`, `nothing to learn`, or
            `not measured`.
        recommendation: The same in a few sentences.
        shortlist: The methods for `credax compare`, with the baseline first.
        settings: The config's parts that it used, and the seconds and tokens spent.
    """

    task: TaskFacts
    methods: dict[str, Agreement]
    left_out: dict[str, str]
    verdict: str
    recommendation: str
    shortlist: list[str]
    settings: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values."""
        return {"format_version": 1, "kind": "sampled"} | dataclasses.asdict(self)

    def table(self) -> Grid:
        rows = [
            [
                name,
                _ranged(x.agreement, x.interval),
                "" if name == BASELINE else _ranged(x.lead, x.lead_interval, "+"),
                f"{x.tokens:,.0f}",
                f"{x.steps:,.0f}",
                _ranged(x.at_equal_tokens, None),
            ]
            for name, x in self.methods.items()
        ]
        header = ["Method", "Agreement", "Lead over GRPO", "Tokens", "Steps"]
        title = "Agreement with the true advantage, and the cost of a group"
        return Grid(title, [*header, "At equal tokens"], rows)

    def figure(self) -> "Figure":
        """Draws each method's agreement and its lead, with 95% intervals."""
        shown = {k: x for k, x in self.methods.items() if x.agreement is not None}
        figure = new_figure(9, 1.5 + 0.3 * len(shown))
        left, right = figure.subplots(1, 2, sharey=True)
        for place, (name, x) in enumerate(shown.items()):
            color = "C1" if name == self.verdict else "C0"
            lead = x.lead_at_equal_tokens, x.lead_interval_at_equal_tokens
            for axes, (value, ends) in (
                (left, (x.agreement, x.interval)),
                (right, lead),
            ):
                axes.plot(ends, [place] * 2, color=color)
                axes.plot(value, place, "o", color=color)
        left.set_yticks(range(len(shown)), [*shown], parse_math=False)
        left.invert_yaxis()
        left.set(xlabel="agreement with the true advantage")
        right.set(xlabel="lead over GRPO, at equal tokens")
        for axes in (left, right):
            axes.axvline(0, color="black", linewidth=0.8)
            axes.spines[["top", "right"]].set_visible(False)
        figure.suptitle(f"Verdict: {self.verdict}", parse_math=False)
        return figure

    def __str__(self) -> str:
        return "\n\n".join(
            x if isinstance(x, str) else x.markdown() for x in self.parts()
        )

    def parts(self) -> list[str | Grid]:
        """The paragraphs and the table, as they are printed."""
        by_reason = collections.defaultdict(list)
        for name, reason in self.left_out.items():
            subject, _, rest = reason.partition(" ")
            is_named = subject.lower() in ("it", name.replace("_", ""), name)
            by_reason[rest if is_named else reason].append(name)
        lacking = [f"- {', '.join(x)}: {reason}" for reason, x in by_reason.items()]
        parts: list[str | Grid] = [str(self.task)]
        if lacking:
            parts.append("\n".join(["Left out:", *lacking]))
        if any(x.agreement is not None for x in self.methods.values()):
            parts += [f"{(grid := self.table()).title}. Intervals are 95%.", grid]
        if self.verdict == "nothing to learn":
            return [self.recommendation, *parts]
        return [*parts, self.recommendation]


def findings_of(
    sums: Sums,
    methods: Mapping[str, Method],
    *,
    left_out: dict[str, str],
    stopped: Mapping[str, str],
    settings: dict[str, Any],
) -> Findings:
    """A method that was `stopped` is left out only if it has too few groups."""
    cosines = Cosines(sums, names := [x for x in methods if f"tokens/{x}" in sums])
    left_out |= {k: x for k, x in stopped.items() if k not in cosines.measured}
    figures = {x: cosines.figures(x, BASELINE) for x in names if x not in left_out}
    ranked = sorted(figures, key=lambda x: _rank(figures[x]))
    task = _facts(sums, settings["group_size"])
    usable = [
        x
        for x in ranked
        if x in cosines.measured and not isinstance(methods[x], Oracle | Shuffled)
    ]
    verdict, advice = _obstacle(task, usable, settings) or _choice(
        cosines, figures, usable
    )
    best = [x for x in usable if x != BASELINE][: 1 + _RIVALS]
    return Findings(
        task=task,
        methods={name: figures[name] for name in ranked},
        left_out=left_out,
        verdict=verdict,
        recommendation=advice,
        shortlist=[BASELINE, *best],
        settings=settings,
    )


def _obstacle(
    task: TaskFacts, measured: list[str], settings: dict[str, Any]
) -> tuple[str, str] | None:
    is_flat = task.turns_that_matter == 0 or not settings["can_fork"]
    if task.tied_groups == 1 and is_flat and task.groups >= FEWEST_GROUPS:
        cure = "Try a warm start, a stronger model, other problems or a graded reward."
        if task.identical_groups == 1:
            cure = "The policy never varies its actions; raise the temperature."
        return "nothing to learn", (
            f"Nothing can be learnt yet: in all {task.groups:,} groups, every episode "
            f"had the same return, {task.mean_return:.3g} on average. {cure}"
        )
    if not settings["can_fork"]:
        return "not measured", (
            "The task cannot fork, so no credit was checked. For an agent that repeats "
            "itself when it is given the same replies, set task_options.can_fork."
        )
    if BASELINE not in measured:
        return "not measured", (
            f"Too little was measured: it takes {FEWEST_GROUPS} groups in which a "
            "checked turn matters. Give it a larger budget, and it carries on."
        )
    return None


def _choice(
    cosines: Cosines, figures: Mapping[str, Agreement], ranked: list[str]
) -> tuple[str, str]:
    others, base = (
        [x for x in ranked if x != BASELINE],
        figures[BASELINE].agreement or 0,
    )
    if not others:
        return "not measured", "No method was measured beside GRPO."
    leading = [
        x
        for x in others
        if cosines.beats(x, BASELINE, len(others))
        and (figures[x].at_equal_tokens or 0) > _WORTH_IT**0.5 * max(base, 0)
    ]
    if leading:
        best = leading[0]
        level = [x for x in leading[1:] if not cosines.beats(best, x)][:_RIVALS]
        rivals = f" It is not clearly ahead of {' or '.join(level)}." * bool(level)
        return best, (
            f"Try {best}. At equal tokens its agreement is "
            f"{figures[best].at_equal_tokens:.2f}, and GRPO's is {base:.2f}.{rivals}"
        )
    if all(cosines.beats(BASELINE, x) for x in others):
        return BASELINE, "Keep GRPO: at equal tokens, every other method agrees less."
    return TOO_CLOSE, (
        "Too close to call: at equal tokens, no method is clearly and usefully ahead "
        "of GRPO. Keep GRPO, or give the audit a larger budget."
    )


def _facts(sums: Sums, group_size: int) -> TaskFacts:
    def share(name: str, of: str) -> float:
        known = ~np.isnan(sums[name])
        return min(float(sums[name][known].sum() / max(sums[of][known].sum(), 1)), 1.0)

    return TaskFacts(
        groups=len(sums["turns"]),
        turns=float(sums["turns"].mean() / group_size),
        mean_return=float(sums["return"].mean()),
        tied_groups=float(sums["tied"].mean()),
        identical_groups=float(sums["identical"].mean()),
        turns_that_matter=share("matter", "turns") if "matter" in sums else None,
        recurring_states=share("recurring", "later"),
        repeated_actions=share("repeated", "turns"),
    )


def _rank(figures: Agreement) -> float:
    return np.inf if figures.at_equal_tokens is None else -figures.at_equal_tokens


def _ranged(value: float | None, ends: Interval | None, sign: str = "") -> str:
    if value is None:
        return "unknown"
    return f"{value:{sign}.2f}" + (" ({:.2f} to {:.2f})".format(*ends) if ends else "")
