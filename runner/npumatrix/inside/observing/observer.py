"""The plug-in's one way into this package."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from inspect import unwrap
from threading import get_ident
from types import CodeType
from typing import Any

from .entries import dtype_of, entry_of
from .facts import Observation
from .fallbacks import Fallback, FallbackDetector
from .framework import Torch
from .index import Index
from .judge import Judge
from .operators import CASTS, OperatorSpy
from .places import CPU, DEVICE, Locator
from .record import TestRecord
from .shielded import IgnoringErrors, shield
from .subjects import WatchedSubjects
from .usage import Allocations
from .watch import Watch

shield(globals())


class Observer:
    """Watches the tests of one process. For each test in turn, call `begin`, enter `body`, and call `end`."""

    def __init__(
        self,
        apis: Iterable[str],
        aliases: Mapping[str, str],
        root: str,
        on_device: bool,
        enabled: bool,
        report_progress: Callable[[Observation], None],
    ) -> None:
        """Files below `root` are the tests' own. `report_progress` is sent what a crash would otherwise lose."""
        self._root = os.path.join(root, "")
        self._index = Index(apis, aliases, self._root)
        self._home = DEVICE if on_device else CPU
        self._enabled = enabled
        self._report_progress = report_progress
        self._thread = get_ident()
        self._torch: Torch | None = None
        self._allocations: Allocations | None = None
        self._allocated_before: int | None = 0
        self._record: TestRecord | None = None
        self._watch: Watch | None = None
        self._body_has_run = False
        if on_device:
            self._index.c_names |= CASTS
        os.register_at_fork(after_in_child=self._stop_in_forked_child)

    @property
    def unresolved(self) -> list[str]:
        """The APIs that were not among the loaded modules. They may be missing, or only never imported."""
        if not self._enabled:
            return []
        with IgnoringErrors():
            self._index.refresh()
        return sorted(self._index.unresolved)

    def begin(self, item: Any, subjects: set[str]) -> None:
        """Start on a test, before its set-up. `subjects` are the APIs that its name, markers or map point to."""
        entry = entry_of(item)
        self._record = TestRecord(entry, dtype_of(item), self._report)
        self._body_has_run = False
        self._watch = None
        if not self._enabled:
            return
        with self._record.catching_faults():
            self._find_torch()
            self._allocated_before = self._count_allocations()
            if self._index or entry or subjects or self._home == DEVICE:
                judge = Judge(self._index, self._record, WatchedSubjects(subjects, entry, self._home), self._root)
                self._watch = Watch(judge, _code_of(item), self._prepare)

    def body(self) -> AbstractContextManager[None]:
        """Return the context for a test's own function. Only the first watches: a test may run others inside it."""
        if self._watch is None or self._body_has_run:
            return nullcontext()
        self._body_has_run = True
        return self._watch

    def end(self) -> Observation:
        """Finish a test, after its teardown."""
        assert self._record is not None
        observation = self._record.observation()
        if self._enabled and self._home == DEVICE:
            with IgnoringErrors():
                observation.used_device = self._used_device(observation)
        self._record = self._watch = None
        return observation

    def _report(self, observation: Observation) -> None:
        # Two threads would mix their lines. And the test may have replaced something that sending needs.
        if get_ident() == self._thread:
            with IgnoringErrors():
                self._report_progress(observation)

    def _prepare(self, judge: Judge) -> None:
        self._find_torch()
        if judge.torch is not self._torch:
            judge.locator = Locator(self._torch)
        self._index.refresh()
        for api in judge.subjects.apis:
            self._index.focus_on(api)

    def _find_torch(self) -> None:
        """Set up what needs torch, once something has imported it."""
        if self._torch:
            return
        torch = self._torch = Torch.if_loaded()
        if torch is None or torch.internals is None:
            return
        torch.internals.hide_from_dynamo(OperatorSpy.__torch_function__.__code__)
        if self._home == DEVICE:
            FallbackDetector(torch, torch.internals, self._note_fallback)

    def _note_fallback(self, fallback: Fallback) -> None:
        record, watch = self._record, self._watch
        if record is None:
            return
        apis = []
        if watch and self._body_has_run:
            apis = watch.apis_behind(fallback)
        record.add_fallback(fallback.operator, apis, backward=fallback.node is not None)

    def _count_allocations(self) -> int | None:
        if self._allocations is None:
            # torch_npu adds this module when it is imported.
            npu = vars(self._torch.module).get("npu") if self._torch else None
            if npu is None:
                return 0
            self._allocations = Allocations(npu)
        return self._allocations.count()

    def _used_device(self, observation: Observation) -> bool | None:
        self._find_torch()
        # Without the fallback detector, work that seems to be the device's may have been the CPU's.
        if self._torch and self._torch.lacks_an_interface:
            return None
        for call in (observation.calls or {}).values():
            if DEVICE in call.returned_on:
                return True
        allocated = self._count_allocations()
        if allocated is None or self._allocated_before is None:
            return None
        return allocated != self._allocated_before

    def _stop_in_forked_child(self) -> None:
        """Stop watching in a child, such as a data loader's worker. It cannot report, and would only be slowed."""
        watch, self._watch, self._record = self._watch, None, None
        self._enabled = False
        if watch and self._body_has_run:
            watch.stop()


def _code_of(item: Any) -> CodeType | None:
    """Return the code of a test's function, from under its decorators."""
    try:
        code: CodeType = unwrap(item.function).__code__
    except (AttributeError, ValueError):
        return None
    return code
