"""Live progress on standard error: a bar on a terminal, and a line for each file everywhere."""

import sys
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING, Self

import click

from npumatrix import messages
from npumatrix.base import language
from npumatrix.base.redaction import redactor
from npumatrix.base.text import headline, one_line
from npumatrix.messages import parts
from npumatrix.messages.translation import speaking, tr
from npumatrix.report import wording
from npumatrix.store.events import Blocked, Ended, Event, Notice, Paused, Result
from npumatrix.store.run import Run, counted_as

if TYPE_CHECKING:
    from rich.progress import Progress as Bar


class Progress:
    def __init__(self) -> None:
        self._run: Run | None = None
        self._bar: Bar | None = None
        self._outcomes: Counter[str] = Counter()
        self._notices: list[Notice] = []
        self._done = 0
        self._total = 0
        # Jobs report from threads of their own, which do not inherit the choice.
        self._language = language.chosen()

    def say(self, text: str) -> None:
        line = one_line(redactor()(text))
        # A closed pipe or terminal must not cost the results.
        with suppress(OSError):
            if self._bar:
                self._bar.console.print(line, markup=False, highlight=False, emoji=False, soft_wrap=True)
            else:
                click.echo(line, err=True)

    def begin(self, run: Run, jobs: int) -> None:
        """Announce some jobs. More may be announced later, when a slow source has arrived."""
        is_first = self._run is None
        self._run = run
        self._total += jobs
        with speaking(self._language):
            if not is_first:
                self.say(tr("another {jobs} to go", jobs=parts.JOBS.of(jobs)))
                return
            columns = ", ".join(wording.heading(run, env) for env in run.header.columns)
            self.say(
                tr("run {run}: {jobs} to go, on {envs}", run=run.header.id, jobs=parts.JOBS.of(jobs), envs=columns)
            )
        if sys.stderr.isatty():
            self._bar = _start_bar(jobs)

    def notice(self, event: Event) -> None:
        with speaking(self._language):
            self._show(event)

    def _show(self, event: Event) -> None:
        if isinstance(event, Result):
            self._outcomes[counted_as(event)] += 1
        elif isinstance(event, Notice) and event not in self._notices:
            self._notices.append(event)
            self.say(wording.sentence(event))
        elif isinstance(event, Paused):
            self.say(tr("{env} {file}: {news} so far", env=event.env, file=event.file, news=self._news(event)))
        elif isinstance(event, Blocked) and self._done == self._total:
            # Its source came late and failed, so it never was one of the announced jobs.
            self.say(f"{event.env} {event.file}: {self._news(event)}")
        elif isinstance(event, Ended | Blocked):
            self._done += 1
            self.say(f"[{self._done}/{self._total}] {event.env} {event.file}: {self._news(event)}")
        if self._bar:
            description = wording.tally(self._outcomes)
            self._bar.update(self._bar.task_ids[0], total=self._total, completed=self._done, description=description)

    def _news(self, event: Paused | Ended | Blocked) -> str:
        if isinstance(event, Blocked):
            return headline(messages.word(event.code, event.values, event.message))
        assert self._run is not None
        state = self._run.files[event.env, event.suite, event.file]
        outcomes = wording.tally(Counter(map(counted_as, state.results.values())))
        return tr("{outcomes} in {seconds} s", outcomes=outcomes, seconds=round(state.seconds, 1))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            with suppress(OSError):
                self._bar.stop()
            self._bar = None


def _start_bar(jobs: int) -> "Bar":
    # rich is slow to import, and only a terminal needs it.
    from rich import console, progress

    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn(), "{task.description}")
    bar = progress.Progress(*columns, console=console.Console(stderr=True), transient=True)
    bar.add_task("starting", total=jobs)
    bar.start()
    return bar
