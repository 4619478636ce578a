"""Progress bars on standard error."""

import time
from collections.abc import Generator

import rich.console
import rich.progress

_LINE_SECONDS = 30


class Progress:
    """Shows a bar on a terminal, an occasional line in a log, or nothing if quiet."""

    def __init__(self, quiet: bool):
        self._console = rich.console.Console(
            stderr=True, quiet=quiet, markup=False, highlight=False
        )
        self._note = ""

    def say(self, line: str) -> None:
        self._console.print(line, soft_wrap=True)

    def note(self, text: str) -> None:
        """Sets the text beside the bar."""
        self._note = text

    def track(self, name: str, done: int, total: int) -> Generator[int, None, None]:
        """Yields the steps `done + 1` to `total`."""
        self._note = ""
        live = self._console.is_terminal or self._console.is_jupyter
        with rich.progress.Progress(
            rich.progress.TextColumn(name),
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
            rich.progress.TextColumn("{task.description}"),
            console=self._console,
            disable=not live or done == total or self._console.quiet,
            refresh_per_second=2,
        ) as bar:
            task, spoke = (
                bar.add_task("", total=total, completed=done),
                time.monotonic(),
            )
            for step in range(done + 1, total + 1):
                yield step
                bar.update(task, completed=step, description=self._note)
                if not live and time.monotonic() - spoke > _LINE_SECONDS:
                    self.say(f"{name} {step}/{total}: {self._note}".rstrip(": "))
                    spoke = time.monotonic()
