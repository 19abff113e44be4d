"""A whole triage: which causes are looked into, in which order, and for how long."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, partial

from npumatrix.base import stopping, tools
from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError, StoppedError, UsageError
from npumatrix.base.language import for_reader
from npumatrix.execute.hosts import Host
from npumatrix.execute.scheduling.budget import Budget
from npumatrix.execute.steps import RunOptions
from npumatrix.plan.scope import Scope
from npumatrix.store import findings
from npumatrix.store.events import Key, Result
from npumatrix.store.findings import Finding, Onset
from npumatrix.store.results import Results
from npumatrix.store.run import Run
from npumatrix.triaging import onsets, origins
from npumatrix.triaging.changes import Changes
from npumatrix.triaging.experiments import Experiment, Inquiry, Steps, Trial
from npumatrix.triaging.lab import Lab, file_of
from npumatrix.triaging.replanning import Replanner
from npumatrix.triaging.sampling import Sample
from npumatrix.verdict import status
from npumatrix.verdict.causes import earlier, listing
from npumatrix.verdict.causes.cause import Cause
from npumatrix.verdict.changes import baseline

# Unless it is given a budget, triage takes this share of the time that the tests took, or these seconds.
_SHARE_OF_RUN = 0.19
_LEAST_SECONDS = 600.0
# An origin is worth more than the hunk or the commit of another failure.
_WORTH_OF_DETAILS = 0.3
_MOST_TESTS_IN_PROCESS = 60
_SECONDS_BETWEEN_SAVES = 30.0
# A signal that lands on another thread does not wake this one.
_POLL_SECONDS = 0.2

log = logging.getLogger(__name__)


class _Urgency(IntEnum):
    NEW = 0
    OLD = 1
    WAIVED = 2

    @classmethod
    def of(cls, cause: Cause) -> "_Urgency":
        if cause.is_known:
            return cls.WAIVED
        return cls.NEW if cause.is_new else cls.OLD


@dataclass(eq=False)
class _Search:
    """An inquiry that waits for a trial."""

    inquiry: Inquiry
    sample: Sample
    steps: Steps[None]
    urgency: _Urgency

    @property
    def worth(self) -> float:
        share = len(self.sample.cause.tests) / len(self.sample.inquiries)
        return share * _WORTH_OF_DETAILS if self.inquiry.is_judged else share


Batch = tuple[Key, Experiment]


class Triage:
    """Writes a run's findings. It leaves the journal alone, and so changes no outcome."""

    def __init__(self, run: Run, scope: Scope, host: Host, cache: Cache) -> None:
        self._run = run
        self._host = host
        self._say: tools.Say = cache.say
        self._replanner = Replanner(run, scope, host, cache)
        self._lab = Lab(run, self._replanner, host)
        self._stored: dict[str, list[Finding]] = defaultdict(list)
        for finding in findings.read(run.folder):
            self._stored[finding.cause].append(finding)
        self._samples: dict[Sample, _Urgency] = {}
        self._waiting: dict[Batch, list[_Search]] = defaultdict(list)
        self._ranks: dict[Batch, tuple[_Urgency, float]] = {}
        self._warnings: set[str] = set()
        self._experiments = 0
        self._once = tools.Once()

    @cached_property
    def _changes(self) -> Changes | None:
        """None if there is no run to compare with. Reading one is slow, and only a new cause needs it."""
        try:
            before, _ = baseline.previous(self._run, Results(self._run.folder.parent))
        except UsageError:
            return None
        return Changes(self._run, before, self._replanner) if before.header.origin != "import" else None

    def note_changes(self, seconds: float | None) -> None:
        """Store what has changed for each new cause, and run nothing. A server may have to be asked for commits."""
        if Results(self._run.folder.parent).before(self._run.folder):
            with suppress(StoppedError), Budget(seconds or _LEAST_SECONDS).enforced():
                self._choose_causes()
                self._save()

    def experiment(self, jobs: int | None, seconds: float | None) -> None:
        """Look into the causes that an earlier triage has not finished with, until that is done or the time is up."""
        workers = min(filter(None, [jobs, self._replanner.slots()]))
        of_tests = sum(state.seconds for state in self._run.files.values()) / workers
        budget = Budget(seconds or max(_LEAST_SECONDS, of_tests * _SHARE_OF_RUN))
        budget.count_job(0.0, len(self._run.tests))  # The reports are written again.
        try:
            with closing(self._host), suppress(StoppedError), budget.enforced():
                self._choose_causes()
                for sample in self._samples:
                    self._widen(sample)
                count, limit = sum(not sample.is_complete for sample in self._samples), round(budget.seconds)
                self._say(for_reader("triage: causes to try: {count}, within {seconds} s", count=count, seconds=limit))
                self._work(workers)
        finally:
            self._save()
        if budget.is_spent and (left := sum(not sample.is_complete for sample in self._samples)):
            self._say(
                for_reader("triage: out of time, with causes left: {count}. `npumatrix triage` goes on.", count=left)
            )

    def _choose_causes(self) -> None:
        causes = listing.from_text(self._run)
        since, known = earlier.first_runs(self._run, causes), status.known(self._run)
        for cause in causes:
            stored = self._stored[cause.id]
            if stored and all(finding.is_complete for finding in stored):
                continue
            cause = replace(cause, since=since.get(cause.id, ""), waived=sum(map(known.covers, cause.tests)))
            sample = Sample(cause, self._lab, partial(self._first_onset, cause))
            self._samples[sample] = _Urgency.of(cause)

    def _first_onset(self, cause: Cause, failure: Result) -> Onset:
        """Return what is known of an onset without experiments. An old cause keeps that of its first night."""
        if cause.since:
            found = {each.onset for each in self._findings_of(cause.since) if each.cause == cause.id}
            return found.pop() if len(found) == 1 else Onset()
        if self._changes and self._changes.covers(failure):
            return self._changes.without_experiments(failure)
        return Onset()

    def _findings_of(self, run: str) -> list[Finding]:
        def read() -> list[Finding]:
            with suppress(UsageError):
                return findings.read(self._run.folder.parent / run)
            return []

        return self._once(run, read)

    def _steps(self, inquiry: Inquiry, cause: Cause) -> Steps[None]:
        if cause.origin == "unknown":
            yield from origins.find(inquiry, self._lab)
        inquiry.is_judged = True
        has_onset = inquiry.origin != "flaky" and cause.origin != "aftermath"
        if not has_onset:
            inquiry.onset = Onset()
        elif not cause.since and self._changes and self._changes.covers(inquiry.failure):
            yield from onsets.find(inquiry, self._changes)
        inquiry.is_closed = True

    def _widen(self, sample: Sample) -> None:
        urgency = self._samples[sample]
        for inquiry in sample.take_more():
            self._advance(_Search(inquiry, sample, self._steps(inquiry, sample.cause), urgency), None)

    def _advance(self, search: _Search, trial: Trial | None) -> None:
        with suppress(StopIteration):
            experiment = next(search.steps) if trial is None else search.steps.send(trial)
            batch = file_of(search.inquiry.failure), experiment
            self._waiting[batch].append(search)
            self._ranks.pop(batch, None)

    def _work(self, workers: int) -> None:
        running: dict[Future[list[Trial]], list[_Search]] = {}
        saved = time.monotonic()
        with stopping.on_stop(self._host.close), stopping.thread_pool(workers) as pool:
            while True:
                while len(running) < workers and not stopping.flag().is_set() and (batch := self._next()):
                    searches = self._take(batch)
                    failures = [search.inquiry.failure for search in searches]
                    running[pool.submit(self._lab.run, batch[1], failures)] = searches
                if not running:
                    return
                for ended in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                    self._on_end(ended, running.pop(ended))
                if time.monotonic() > saved + _SECONDS_BETWEEN_SAVES:
                    self._save()
                    saved = time.monotonic()

    def _next(self) -> Batch | None:
        """Return the most urgent batch, and among equals the one that explains the most failures in a second."""
        for batch in self._waiting.keys() - self._ranks.keys():
            searches = self._waiting[batch]
            cost = self._lab.cost(batch[1], [search.inquiry.failure for search in searches])
            self._ranks[batch] = min(each.urgency for each in searches), -sum(each.worth for each in searches) / cost
        return min(self._waiting, key=self._ranks.__getitem__, default=None)

    def _take(self, batch: Batch) -> list[_Search]:
        searches = self._waiting.pop(batch)
        del self._ranks[batch]
        if rest := searches[_MOST_TESTS_IN_PROCESS:]:
            self._waiting[batch] = rest
        return searches[:_MOST_TESTS_IN_PROCESS]

    def _on_end(self, ended: Future[list[Trial]], searches: Sequence[_Search]) -> None:
        try:
            trials = ended.result()
        except StoppedError:
            return
        except SetupError as error:
            env = searches[0].inquiry.failure.env
            self._warn(for_reader("warning: {env}: triage cannot run its tests again: {why}", env=env, why=error))
            return
        except BaseException:
            stopping.flag().set()
            raise
        if stopping.flag().is_set():
            return  # A process that was ended from outside has shown nothing.
        open_before = [search for search in searches if not search.inquiry.is_judged]
        for search, trial in zip(searches, trials, strict=True):
            self._advance(search, trial)
        for sample in dict.fromkeys(search.sample for search in searches):
            self._widen(sample)
        self._experiments += 1
        if judged := sorted({search.inquiry.origin for search in open_before if search.inquiry.is_judged}):
            failure = searches[0].inquiry.failure
            self._say(f"[{self._experiments}] {failure.env} {failure.file}: {', '.join(judged)}")

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self._say(text)

    def _save(self) -> None:
        found = dict(self._stored)
        for sample in self._samples:
            new = sample.findings()
            if _progress(new) >= _progress(self._stored[sample.cause.id]):
                found[sample.cause.id] = new
        if everything := [finding for own in found.values() for finding in own]:
            findings.write(self._run.folder, everything)


def triage_after_run(
    run: Run, scope: Scope, host: Host, cache: Cache, options: RunOptions, seconds: float | None
) -> None:
    """Triage a run that has just ended or, unless that was asked for, only note what has changed since the last."""
    if not run.finished or (seconds is not None and seconds <= 0):
        return
    if scope.is_local_work and not options.triage:
        return  # A contributor knows what has changed, and is waiting.
    try:
        triage = Triage(run, scope, host, cache)
        if options.triage:
            triage.experiment(options.jobs, seconds)
        else:
            triage.note_changes(seconds)
    except Exception as error:  # Nothing here may cost the run its reports, or change its exit status.
        log.debug("triage ended early", exc_info=True)
        cache.say(for_reader("warning: triage ended early: {error}", error=error))


def _progress(found: Sequence[Finding]) -> tuple[int, int]:
    """Tell how far a triage got with a cause, so that a shorter one does not undo it."""
    return sum(finding.origin != "unknown" for finding in found), sum(len(finding.tried) for finding in found)
