"""Decides what each call, reading and fallback in a test's body shows, and about which API."""

from __future__ import annotations

from types import CodeType, FunctionType
from typing import Any, NamedTuple

from .callers import Caller
from .calls import Ending
from .fallbacks import Fallback
from .framework import Torch
from .index import Index
from .places import DEVICE, Locator
from .record import TestRecord
from .shielded import shield
from .source import names_given_to_c, names_handed_on
from .subjects import WatchedSubjects
from .targets import Role, Target

shield(globals())

# Inspecting a call costs about as much as a small operator. A subject is inspected until it is proven, however long.
_INSPECTIONS_ONCE_PROVEN = 20
_INSPECTIONS_OF_OTHERS = 100
# With more APIs than this, nearly every line of a test calls a new one, and reporting each would slow the test.
_LONG_LIST = 100


class _Nodes(NamedTuple):
    """The numbers of the autograd nodes that one call recorded."""

    first: int
    end: int
    targets: list[Target]


class Judge:
    """Shared by everything that watches one test's body, on every thread."""

    def __init__(self, index: Index, record: TestRecord, subjects: WatchedSubjects, root: str) -> None:
        self.index = index
        self.record = record
        self.subjects = subjects
        self.root = root
        self.locator = Locator(None)
        self.is_over = False
        self._file = ""
        self._handed_on: frozenset[str] = frozenset()
        self._nodes: list[_Nodes] = []
        self._followed: list[Target] = []
        self._reports_other_apis = not subjects.apis or len(index) <= _LONG_LIST

    @property
    def torch(self) -> Torch | None:
        return self.locator.torch

    def note_function(self, code: CodeType) -> None:
        """Learn from the test's own function which APIs it may have others call."""
        self._file, self._handed_on = code.co_filename, names_handed_on(code)

    def doubt_raises(self, *, of_subjects: bool, of_others: bool) -> None:
        """Keep an API from having only raised, if the hook may have missed a call that returned."""
        for api, evidence in self.record.calls.copy().items():
            if evidence.raised_on and not evidence.returned_on:
                was_unwatched = of_subjects if api in self.subjects.apis else of_others
                evidence.may_have_returned |= was_unwatched or self._is_called_from_c(api)

    def _is_called_from_c(self, api: str) -> bool:
        is_in_c = any(type(target.callee) is not FunctionType for target in self.index.targets_of(api))
        return is_in_c and _leaf(api) in names_given_to_c(self._file)

    def close(self) -> None:
        self.is_over = True
        while self._followed:
            self.index.remove(self._followed.pop())

    def hide_from_dynamo(self, code: CodeType) -> None:
        if self.torch and self.torch.internals:
            self.torch.internals.hide_from_dynamo(code)

    def next_node_number(self) -> int:
        if self.torch and self.torch.internals:
            return self.torch.internals.next_node_number()
        return 0

    def is_on_device(self, value: Any) -> bool:
        torch = self.torch
        if self.subjects.home != DEVICE or not torch or not issubclass(type(value), torch.tensor_class):
            return False
        with torch.quietly():
            return torch.device_type(value) == "npu"

    def note_entry(self, targets: list[Target], caller: Caller) -> list[Target]:
        """Record that a call has begun, and return the targets for which its end matters too."""
        followed, is_news = [], False
        for target in targets:
            is_subject = target.api in self.subjects.apis
            if target.role is Role.METHOD and not self._may_be_proven(target.api):
                continue
            is_first = target.api not in self.record.calls
            if target.role is Role.BUILDS and caller is Caller.TEST:
                self.index.add_methods(target.api)
            evidence = self.record.evidence(target.api)
            if caller is Caller.TEST or is_subject:
                followed.append(target)
                if is_subject or self._reports_other_apis:
                    is_news |= is_first or (caller is Caller.TEST and not evidence.direct)
                evidence.direct |= caller is Caller.TEST
            elif evidence.raised_on or (not evidence.direct and _leaf(target.api) in self._handed_on):
                followed.append(target)  # The library may be a wrapper to which the test has handed it.
            else:
                # A library has called it on the way. That can only ever give the grade `exercised`.
                evidence.may_have_returned = True
        if is_news:
            self.record.report()
        return followed

    def has_settled(self, api: str) -> bool:
        """Return whether reading an attribute once more would show nothing new."""
        evidence = self.record.calls.get(api)
        if evidence is None:
            return False
        return self.subjects.home in evidence.returned_on or evidence.inspections >= _INSPECTIONS_OF_OTHERS

    def wants_to_inspect(self, targets: list[Target]) -> bool:
        for target in targets:
            evidence = self.record.evidence(target.api)
            is_proven = self.subjects.home in evidence.returned_on
            if target.api in self.subjects.apis:
                if not is_proven or evidence.inspections < _INSPECTIONS_ONCE_PROVEN:
                    return True
            elif not is_proven and evidence.inspections < _INSPECTIONS_OF_OTHERS:
                return True
        return False

    def note_ending(self, targets: list[Target], ending: Ending, *, inspected: bool) -> None:
        is_news = False
        for target in targets:
            evidence = self.record.evidence(target.api)
            is_subject = target.api in self.subjects.apis
            evidence.inspections += inspected
            if ending.raised:
                seen_on = evidence.raised_on
                evidence.work_raised |= target.role is not Role.BUILDS
            elif not inspected:
                evidence.may_have_returned |= target.role is not Role.BUILDS
                continue
            elif ending.made:
                # torch.vmap(f) does its work only when the function that it returns is called.
                self._follow(Target(target.api, ending.made))
                seen_on = evidence.built_on
            elif target.role is Role.BUILDS:
                seen_on = evidence.built_on
            else:
                seen_on = evidence.returned_on
            is_news |= is_subject and ending.place not in seen_on
            seen_on.add(ending.place)
        if is_news:
            self.record.report()

    def note_unfinished(self, targets: list[Target]) -> None:
        for target in targets:
            self.record.evidence(target.api).may_have_returned = True

    def note_nodes(self, targets: list[Target], first: int) -> None:
        """Remember the autograd nodes that a call has recorded, since a fallback in one of them is the call's."""
        end = self.next_node_number()
        if end > first and targets:
            self._nodes.append(_Nodes(first, end, targets))

    def forward_apis_of(self, node: int) -> list[str]:
        """Return the APIs during whose calls an autograd node was recorded."""
        apis: list[str] = []
        for nodes in reversed(self._nodes):
            if nodes.end <= node:
                break
            if nodes.first <= node:
                apis.extend(target.api for target in nodes.targets)
        return apis

    def unwatched_apis_behind(self, fallback: Fallback) -> list[str]:
        """Return the APIs that are running, judged by the stacks, for a fallback that comes when no hook is on."""
        apis: list[str] = []
        frame = fallback.frame
        while frame is not None:
            apis.extend(target.api for target in self.index.running_in(frame))
            frame = frame.f_back
        # A C function has no frame, but nearly always has the name of the operator that it calls.
        operator = fallback.called
        if fallback.node:
            operator = fallback.node[1].rpartition("Backward")[0]  # "LgammaBackward0"
        for api in self.record.calls.copy():
            for target in self.index.targets_of(api):
                if _spelling(getattr(target.callee, "__name__", "?")) == _spelling(operator):
                    apis.append(api)
        return [api for api in apis if self._may_be_proven(api)]

    def _may_be_proven(self, api: str) -> bool:
        """Return whether an API is a subject, or has been called by the test itself."""
        if api in self.subjects.apis:
            return True
        return api in self.record.calls and self.record.calls[api].direct

    def _follow(self, target: Target) -> None:
        self.index.add(target)
        self._followed.append(target)


def _leaf(api: str) -> str:
    return api.rpartition(".")[2]


def _spelling(name: str) -> str:
    return name.replace("_", "").lower()
