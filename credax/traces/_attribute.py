"""From logs to credit: count the work, then score what the output still lacks."""

import contextlib
import dataclasses
import itertools
import logging
import os
from collections.abc import Iterator, Mapping
from typing import Any

import filelock
from huggingface_hub import utils as hub

from credax._core.checks import InputError, check_range
from credax._core.environment import local_path
from credax.traces._advantages import choose_rule
from credax.traces._agreement import check_labels
from credax.traces._blame import Blame
from credax.traces._credits import Credits
from credax.traces._episode import Episode, Spool
from credax.traces._estimate import Estimate
from credax.traces._likelihood import Likelihood
from credax.traces._model import Model, as_loaded
from credax.traces._options import Options
from credax.traces._output import Output, is_of, is_outdated, make_row, renewed
from credax.traces._readers import Source, paths_of
from credax.traces._readers._fields import Fields
from credax.traces._readers._files import stream
from credax.traces._replay import Replay
from credax.traces._scorer import Row, Scorer, Verdict
from credax.traces._targets import Unusable
from credax.traces._trials import Trials
from credax.training import Progress


def attribute(
    source: Source,
    *,
    output: str | os.PathLike[str] | None = None,
    fields: Mapping[str, str] | None = None,
    limit: int | None = None,
    rule: str = "auto",
    labels: str = "",
    quiet: bool = False,
    **options: Any,
) -> Credits:
    """Gives credit to each turn and agent of each episode in some logs.

    A bad record is skipped, and listed in the result's `skipped`. An episode on which
    the judge or a replay fails is counted in its `unfinished`, and a second call asks
    again. The method `blame` needs a `model`, and its confidence is not calibrated.

    Args:
        source: A file, a folder or a list of them; or a list of records.
        output: A JSON Lines file, written as it goes. A second call carries on.
        fields: As for `read_episodes`.
        limit: Takes only the first this many episodes.
        rule: For the advantages: `lapo`, `igpo`, `grpo`, `dr_grpo` or `rloo`. `auto`
            takes the one that is defined for the method's credit.
        labels: The field of each record that holds people's labels, for the result's
            `agreement`.
        quiet: Whether to print nothing.
        **options: `model`, `method`, `target`, `by`, `budget`, `seed`, `max_tokens`,
            `dtype`, `judge_url`, `judge_options`, `search`, `max_reward`, `resume`,
            `concurrency` and `timeout`, as for `credax attribute`. `model` may also be
            a `Run`, or what `load_pretrained` returns. `resume(episode, turn)` returns
            the reward of one fresh run that keeps the first `turn` turns; see also
            `Resumer`.

    Raises:
        ValueError: Before any long work, if an option is wrong, no episode can be
            read, or `output` holds something else.
    """
    with _silenced(quiet):
        job = _Job(source, fields, limit, options, quiet, output)
        return _attribute(job, output, rule, labels)


def _attribute(
    job: "_Job", output: str | os.PathLike[str] | None, rule: str, labels: str
) -> Credits:
    spool = Spool()
    rule = choose_rule(rule, job.options)
    file = job.output(spool.folder / "credit.jsonl" if output is None else output)
    file.path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(file.path.with_name(f".{file.path.name}.lock"), 0):
            counted = job.count(spool.keeping(job.episodes), file)
            job.progress.say(str(counted))
            if labels:
                check_labels(spool, labels)
            job.score(spool, file, counted)
            file.add_advantages(rule)
    except filelock.Timeout:
        raise InputError(f"another run is writing {file.path}") from None
    return Credits(spool, file, counted.episodes, counted.skipped, labels)


def estimate(
    source: Source,
    *,
    output: str | os.PathLike[str] | None = None,
    fields: Mapping[str, str] | None = None,
    limit: int | None = None,
    quiet: bool = False,
    **options: Any,
) -> Estimate:
    """Reads and counts what `attribute` would score, without loading any weights."""
    with _silenced(quiet):
        job = _Job(source, fields, limit, options, quiet, output)
        return job.count(job.episodes, None if output is None else job.output(output))


@contextlib.contextmanager
def _silenced(quiet: bool) -> Iterator[None]:
    """The hub's bars, and the warnings that it and `transformers` log."""
    with contextlib.ExitStack() as undone:
        if quiet:
            undone.callback(logging.disable, logging.root.manager.disable)
            logging.disable(logging.WARNING)
        if quiet and not hub.are_progress_bars_disabled():
            undone.callback(hub.enable_progress_bars)
            hub.disable_progress_bars()
        yield


class _Job:
    def __init__(
        self,
        source: Source,
        fields: Mapping[str, str] | None,
        limit: int | None,
        given: dict[str, Any],
        quiet: bool,
        output: str | os.PathLike[str] | None,
    ):
        loaded = as_loaded(given.get("model", ""))
        given = given | ({"model": "a loaded model"} if loaded else {})
        self._source = source
        if given.get("method") == "blame" and output is not None:
            # Unless a search is named, an output carries on with its own.
            for row in itertools.islice(self.output(output).rows(), 1):
                given = {"search": row["settings"]["search"]} | given
        self.options = options = Options.read(given)
        if limit is not None:
            check_range("limit", limit, 1)
        self._fields, self._limit = Fields(fields or {}), limit
        self.progress = Progress(quiet)
        self._skipped: list[str] = []
        episodes = self._read()
        if (first := next(episodes, None)) is None:
            raise InputError(next(iter(self._skipped), "the logs hold no episode"))
        self.episodes = itertools.chain([first], episodes)
        reads = not options.judge_url and options.method not in ("replay", "trials")
        model = Model(options, loaded) if reads else None
        self._pending: set[int] = set()
        self._scorer: Scorer
        if options.method == "replay":
            self._scorer = Replay(options, self.progress)
        elif options.method == "trials":
            self._scorer = Trials(options)
        elif model is None or options.method == "blame":
            self._scorer = Blame(options, model, self.progress.say)
        else:
            self._scorer = Likelihood(options, model)
        self._settings = options.settings | {
            "step": model and model.step,
            "weights": model and model.weights,
        }
        if isinstance(self._scorer, Replay):
            self._settings["weights"] = self._scorer.agent

    def _read(self) -> Iterator[Episode]:
        found = stream(
            self._source, self._fields, lambda error: self._skipped.append(str(error))
        )
        for episode in itertools.islice(found, self._limit):
            scale = episode.max_reward
            scale = self.options.max_reward if scale is None else scale
            yield dataclasses.replace(episode, max_reward=scale)

    def output(self, name: str | os.PathLike[str]) -> Output:
        path = local_path(name)
        if path.is_dir():
            raise InputError(f"{path} is a folder; name a file")
        for source in paths_of(self._source):
            if path.resolve().is_relative_to(source.resolve()):
                raise InputError(
                    f"the output would be read as part of {source}; use --output"
                )
        return Output(path)

    def count(self, episodes: Iterator[Episode], output: Output | None) -> Estimate:
        counted = Estimate(skipped=self._skipped)
        stored = output.rows() if output else iter(())
        for number, episode in enumerate(episodes):
            counted.add(episode)
            if output and (row := next(stored, None)):
                output.check(row, episode, self._settings)
                if self._stands(row, episode):
                    counted.done += 1
                    continue
            try:
                cost = self._scorer.cost(episode)
            except Unusable as reason:
                counted.flags[str(reason)] += 1
                continue
            self._pending.add(number)
            counted.tokens += cost.tokens
            counted.calls += cost.calls
            counted.longest = max(counted.longest, cost.longest)
            counted.flags.update(cost.flags)
        for error in self._skipped:
            self.progress.say(f"skipped {error!r}"[:500])
        self._fields.check_found()
        if output and self._limit is None and next(stored, None):
            raise output.refusal("holds more episodes than the logs do")
        return counted

    def score(self, spool: Spool, output: Output, counted: Estimate) -> None:
        output.mend()
        self._scorer.survey(spool, self._pending, output.path)
        episodes = iter(spool)
        steps = self.progress.track("episodes", counted.done, counted.episodes)

        def scored(episode: Episode) -> Row:
            verdict: Verdict | str
            next(steps, None)
            try:
                verdict = self._scorer.score(episode, counted.longest)
            except Unusable as reason:
                verdict = str(reason)
            return make_row(episode, self._settings, verdict)

        def current(_: int, row: Row) -> Row:
            if not (episode := next(episodes, None)):
                return row
            if self._stands(row, episode):
                return renewed(row, episode, self._settings)
            if copy := output.keep_earlier_format(row):
                self.progress.say(f"scoring earlier results again; they stay in {copy}")
            return scored(episode)

        with contextlib.closing(steps):
            output.revise(current)
            for episode in episodes:
                output.append(scored(episode))
            next(steps, None)

    def _stands(self, row: Row, episode: Episode) -> bool:
        is_current = is_of(row, episode) and not is_outdated(row, episode)
        return is_current and self._scorer.accepts(row, episode)
