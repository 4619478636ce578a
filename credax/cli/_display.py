"""Shows results in the terminal."""

import inspect

import numpy as np
import rich.box
import rich.console
from rich.markup import escape
from rich.table import Column, Table
from rich.text import Text

from credax._core.code import is_built_in
from credax._core.processes import is_first
from credax.compare import estimate
from credax.judges import describe_failures
from credax.training import Record, Run, as_records, means

_BAR_WIDTH = 40
_MAX_BARS = 16
_MAX_CHARACTERS = 400


class Console(rich.console.Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with 1, which means a skipped record.


def print_table(header: list[str], rows: list[list[str]]) -> None:
    are_names = all(row[0].isidentifier() for row in rows)  # To copy into commands.
    table = Table(
        Column(header[0], no_wrap=are_names, overflow="fold"),
        *(Column(x, overflow="fold") for x in header[1:]),
        box=rich.box.SIMPLE_HEAD,
        padding=(0, 0, 0, 1),
    )
    for row in rows:
        table.add_row(*map(Text, row))
    Console().print(table)


def interval(values: np.ndarray) -> tuple[float, float]:
    """95% for the mean: Wilson's for values of 0 and 1, otherwise Student's."""
    import scipy.stats  # It would add a second to the start of every command.

    if np.isin(values, (0, 1)).all():
        test = scipy.stats.binomtest(int(values.sum()), len(values))
        return tuple(test.proportion_ci(method="wilson"))
    mean, margin, _ = estimate(values)
    return mean - margin, mean + margin


def success_curve(run: Run) -> dict[int, float]:
    return {
        row["step"]: row["eval/success"]
        for row in run.metrics
        if row.get("eval/success") is not None
    }


def explain_toy(run: Run) -> None:
    """Prints a token task's rules, without which its episodes cannot be read."""
    if run.task.jittable and is_built_in(type(run.task)):
        rules = (inspect.getdoc(run.task) or "").partition("Attributes:")[0]
        Console().print(Text("\nThe task: " + " ".join(rules.split())))


def most_telling(group: list[Record]) -> Record:
    """The rollout whose turns' credit differs most."""

    def spread(episode: Record) -> float:
        values = [x["credit"] for x in episode["turn_credit"] if x["credit"]] or [0]
        return max(values) - min(values) + 1e-3 * max(map(abs, values))

    return max(group, key=spread)


def has_credit(group: list[Record]) -> bool:
    return any(turn["credit"] for episode in group for turn in episode["turn_credit"])


def exchange(episode: Record, turn: Record) -> tuple[str, str]:
    """A turn's action and its observation, each on one line."""
    action, *later = episode["messages"][turn["message"] :]
    heard = later[0]["content"] if later and later[0]["role"] == "user" else ""
    return one_line(action["content"]), one_line(heard)


def one_line(text: str, width: int = _MAX_CHARACTERS) -> str:
    text = " ".join(text.split())
    if len(text) > width:
        text = f"{text[: width // 2]} ... {text[-width // 2 :]}"
    # Control characters in data must not reach the terminal.
    return "".join(c if c.isprintable() else "?" for c in text)


def show_curve(run: Run) -> None:
    points = list(success_curve(run).items())
    stride = max(-(-len(points) // _MAX_BARS), 1)
    print("\nHeld-out success by step")
    for step, success in [*points[:-1:stride], *points[-1:]]:
        bar = "#" * round(_BAR_WIDTH * np.clip(success, 0, 1))
        print(f"{step:>6} |{bar:<{_BAR_WIDTH}}| {success:.3f}")


def show_evaluation(run: Run, results: dict[str, np.ndarray]) -> None:
    print(f"Step {run.step}, {len(results['success'])} held-out episodes")
    if biased := run.is_evaluation_biased:
        print(
            "This checkpoint was chosen as the best on these episodes, and too few "
            "others are left. Its figures are biased upward, so they have no interval; "
            "evaluate it on other data, or take --checkpoint=last."
        )
    heads = ["metric", "mean", *["95% interval"] * (not biased)]
    table = Table(*heads, box=rich.box.SIMPLE_HEAD)
    for name in sorted(results, key=lambda x: (not x.startswith("success"), x)):
        values = results[name]
        count = f" (n={len(values)})" * name.startswith("success/")
        bounds = [] if biased else ["{:.3f} to {:.3f}".format(*interval(values))]
        table.add_row(Text(name + count), f"{values.mean():.3f}", *bounds)
    if (mean := means(results).get("mean_success")) is not None:
        table.add_row("mean_success", f"{mean:.3f}")
    Console().print(table)


def explained(run: Run, problems: int) -> list[list[Record]]:
    """Held-out groups, in the first process."""
    trajectory, credit = run.explain(problems)
    if not is_first():
        return []
    if failures := describe_failures(credit.metrics):
        print(f"\nIn the groups below, {failures}.")
    return [
        as_records(run.task.held_out, trajectory, credit, n) for n in range(problems)
    ]


def show_group(group: list[Record]) -> None:
    """One of its episodes, with the method's evidence and credit per turn."""
    episode = most_telling(group)
    turns, messages = episode["turn_credit"], episode["messages"]
    in_team = any("name" in message for message in messages)
    columns = [*(turns[0]["evidence"] if turns else ()), "credit"]
    heads = ["turn", *["agent"] * in_team, "action", "observation"]
    table = Table(*heads, *map(escape, columns), box=rich.box.SIMPLE_HEAD)
    for index, turn in enumerate(turns):
        agent = [messages[turn["message"]].get("name")] * in_team
        figures = [*turn["evidence"].values(), turn["credit"]]
        table.add_row(
            str(index),
            *map(Text, [*agent, *exchange(episode, turn)]),
            *(signed(np.nan if x is None else x) for x in figures),
        )
    print(f"\nPrompt: {one_line(messages[0]['content'])}")
    rewards = np.array([x["reward"] for x in (episode, *group)], float)
    cut = ", truncated" * episode["truncated"]
    print(f"Reward: {rewards[0]:.2f} (group mean {rewards[1:].mean():.2f}){cut}")
    Console().print(table)


def signed(value: float) -> Text:
    return Text(
        f"{value:+.2f}", style="green" if value > 0 else "red" if value < 0 else "dim"
    )
