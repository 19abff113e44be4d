"""A run's progress on standard error: a bar on a terminal, and a line now and then in a log."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Self

import click

from npumatrix.base import language, stopping
from npumatrix.base.redaction import redactor
from npumatrix.base.text import headline, one_line
from npumatrix.messages import parts
from npumatrix.messages.translation import tr
from npumatrix.report import wording
from npumatrix.store.events import Blocked, Collected, Ended, Event, Key, Notice, Result
from npumatrix.store.run import Run, counted_as
from npumatrix.verdict.cells.cell import message_of

if TYPE_CHECKING:
    from rich.live import Live

# A run that is over sooner than this shows nothing but its report.
_SECONDS_TO_FIRST_NEWS = 30
# News comes after a tenth of the time that has passed, so that a night takes some eighty lines.
_SHARE_BETWEEN_NEWS, _MOST_SECONDS_BETWEEN_NEWS = 0.1, 600
_MOST_FAILURES_IN_NEWS = 3
_LEAST_SHARE_FOR_A_FORECAST = 0.02
_BAR_WIDTH = 20


class Forecast:
    """How far a run has come, with each file weighed by the time that it is expected to take."""

    def __init__(self) -> None:
        self.seconds: dict[Key, float] = {}
        self.ended: set[Key] = set()
        self._tests: Counter[Key] = Counter()
        self._results: Counter[Key] = Counter()

    def count(self, event: Collected | Result | Ended | Blocked) -> None:
        key = event.env, event.suite, event.file
        if isinstance(event, Collected):
            self._tests[key] = max(self._tests[key], len(event.tests))
        elif isinstance(event, Result):
            self._results[key] += 1
        elif key in self.seconds:
            self.ended.add(key)

    @property
    def share_done(self) -> float:
        done = sum(seconds * self._share_of(key) for key, seconds in self.seconds.items())
        return done / (sum(self.seconds.values()) or 1)

    def _share_of(self, key: Key) -> float:
        return 1.0 if key in self.ended else min(1.0, self._results[key] / (self._tests[key] + 1))

    def seconds_left(self, elapsed: float) -> float | None:
        share = self.share_done
        return elapsed * (1 - share) / share if share >= _LEAST_SHARE_FOR_A_FORECAST else None


class Progress:
    def __init__(self, budget: float | None = None) -> None:
        self._deadline = None if budget is None else time.monotonic() + budget
        self._started: float | None = None
        self._forecast = Forecast()
        self._outcomes: Counter[str] = Counter()
        # The notices, and the first failure of each file, that have not been shown yet.
        self._notices: list[Notice] = []
        self._failures: list[Result] = []
        self._failing_files: set[Key] = set()
        self._lock = threading.Lock()
        self._silenced = threading.Event()
        self._bar: Live | None = None

    def say(self, text: str) -> None:
        line = one_line(redactor()(text))
        # A closed pipe or terminal must not cost the results.
        with suppress(OSError):
            if bar := self._bar:
                bar.console.print(line, markup=False, highlight=False, emoji=False, soft_wrap=True)
            else:
                click.echo(line, err=True)

    def begin(self, run: Run, seconds: Mapping[Key, float]) -> None:
        with self._lock:
            self._forecast.seconds |= seconds
        if self._started is not None:
            return
        self._started = time.monotonic()
        with language.of_reader():
            columns = ", ".join(wording.heading(run, env) for env in run.header.columns)
            files = parts.FILES.of(len(seconds))
            self.say(tr("run {run}: {files} to go, on {envs}", run=run.header.id, files=files, envs=columns))
        if not self._silenced.is_set():
            self._bar = _start_bar() if sys.stderr.isatty() else None
            stopping.start_thread(self._keep_reporting)

    def notice(self, event: Event) -> None:
        with self._lock:
            if isinstance(event, Collected | Result | Ended | Blocked):
                self._forecast.count(event)
            if isinstance(event, Result):
                self._outcomes[counted_as(event)] += 1
                if event.troubled and (event.env, event.suite, event.file) not in self._failing_files:
                    self._failing_files.add((event.env, event.suite, event.file))
                    self._failures.append(event)
            elif isinstance(event, Notice) and event not in self._notices:
                self._notices.append(event)

    def status(self, elapsed: float) -> str:
        """Say how far the run has come, how long it still needs, and how its tests have ended so far."""
        with self._lock:
            left = self._forecast.seconds_left(elapsed)
            done, total, outcomes = len(self._forecast.ended), len(self._forecast.seconds), self._outcomes.copy()
        if self._deadline is not None:
            budget_left = max(0.0, self._deadline - time.monotonic())
            left = budget_left if left is None else min(left, budget_left)
        phrases = [tr("{done}/{total} files in {time}", done=done, total=total, time=timedelta(seconds=round(elapsed)))]
        if left is not None:
            phrases.append(tr("about {time} left", time=_roughly(left)))
        times = parts.with_commas(phrases)
        return parts.titled(times, wording.tally(outcomes)) if outcomes else times

    def news(self) -> list[str]:
        """Return the notices and some of the failures that have come since the last call."""
        with self._lock:
            notices, self._notices = self._notices, []
            failures, self._failures = self._failures[:_MOST_FAILURES_IN_NEWS], []
        lines = [parts.titled(tr("warning"), wording.sentence(notice)) for notice in notices]
        for test in failures:
            lines.append(parts.titled(f"  {tr(test.outcome)} {test.env} {test.id}", headline(message_of(test), 80)))
        return lines

    def _keep_reporting(self) -> None:
        started, due = time.monotonic(), float(_SECONDS_TO_FIRST_NEWS)
        with language.of_reader():
            while not self._silenced.wait(1):
                elapsed = time.monotonic() - started
                if bar := self._bar:
                    filled = round(_BAR_WIDTH * self._share_done())
                    bar.update(f"{'━' * filled:·<{_BAR_WIDTH}} {self.status(elapsed)}", refresh=True)
                if elapsed >= due:
                    due += min(max(_SECONDS_TO_FIRST_NEWS, elapsed * _SHARE_BETWEEN_NEWS), _MOST_SECONDS_BETWEEN_NEWS)
                    for line in self.news() if bar else [self.status(elapsed), *self.news()]:
                        self.say(line)

    def _share_done(self) -> float:
        with self._lock:
            return self._forecast.share_done

    def silence(self) -> None:
        """Show no more progress, and leave the terminal to others."""
        self._silenced.set()
        bar, self._bar = self._bar, None
        if bar:
            with suppress(OSError):
                bar.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.silence()


def _roughly(seconds: float) -> str:
    if seconds < 90:
        return tr("{count} s", count=max(5, 5 * round(seconds / 5)))
    if seconds < 90 * 60:
        return tr("{count} min", count=round(seconds / 60))
    return tr("{count} h", count=round(seconds / 3600, 1))


def _start_bar() -> "Live":
    # rich is slow to import, and only a terminal needs it.
    from rich.console import Console
    from rich.live import Live

    bar = Live("", console=Console(stderr=True, markup=False, highlight=False), auto_refresh=False, transient=True)
    bar.start()
    return bar
