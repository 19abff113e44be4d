"""Live progress on standard error: a bar on a terminal, a line per file elsewhere."""

import os
import sys
from collections import Counter
from typing import TYPE_CHECKING, Self

import click

from npumatrix.report import wording
from npumatrix.store.events import Blocked, Ended, Event, Notice, Result
from npumatrix.store.run import Run
from npumatrix.text import Redactor, headline, one_line

if TYPE_CHECKING:
    from rich.progress import Progress as Bar


class Progress:
    def __init__(self) -> None:
        self._run: Run | None = None
        self._bar: Bar | None = None
        self._outcomes: Counter[str] = Counter()
        self._done = self._total = 0
        self._redact = Redactor([os.environ])

    def say(self, text: str) -> None:
        text = self._redact(text)
        if self._bar:
            self._bar.console.print(one_line(text), markup=False, highlight=False, emoji=False, soft_wrap=True)
            return
        try:
            click.echo(one_line(text), err=True)
        except OSError:  # a closed pipe or terminal must not cost the results
            return

    def begin(self, run: Run, jobs: int) -> None:
        self._run, self._total = run, jobs
        self.say(
            f"run {run.header.id}: {jobs} to go, on {', '.join(wording.heading(run, e) for e in run.header.columns)}"
        )
        if sys.stderr.isatty():
            from rich import console, progress

            columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
            self._bar = progress.Progress(
                *columns, "{task.description}", console=console.Console(stderr=True), transient=True
            )
            self._bar.add_task("starting", total=jobs)
            self._bar.start()

    def notice(self, event: Event) -> None:
        assert self._run is not None
        if isinstance(event, Result):
            self._outcomes[event.outcome] += 1
        elif isinstance(event, Notice):
            self.say(wording.sentence(event))
        elif isinstance(event, Ended | Blocked):
            self._done += 1
            results = self._run.files[event.env, event.suite, event.file].results.values()
            counts = wording.tally(Counter(result.outcome for result in results))
            news = f"{counts} in {event.seconds:.1f} s" if isinstance(event, Ended) else headline(event.message)
            self.say(f"[{self._done}/{self._total}] {event.env} {event.file}: {news}")
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=self._done, description=wording.tally(self._outcomes))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
