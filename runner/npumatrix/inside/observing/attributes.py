"""Sees what causes no profile event: an attribute being read, and a method of a C class that an operator sign runs."""

from __future__ import annotations

import types
from collections.abc import Callable, Iterable
from sys import _getframe, gettrace, settrace
from typing import Any

from . import blind_spots, source
from .callers import Caller, caller_of
from .calls import Ending
from .judge import Judge
from .names import SET_ON_INSTANCES
from .shielded import IgnoringErrors, shield
from .targets import Role, Target

shield(globals())

Tracer = Callable[[types.FrameType, str, Any], Any]


class AttributeWatch:
    """Watches some targets, by a spy in their class where it takes one, and else by tracing the test's own lines."""

    def __init__(self, judge: Judge, targets: Iterable[Target]) -> None:
        self._judge = judge
        self._spied: list[tuple[type, str]] = []
        self._traced: dict[str, list[Target]] = {}
        self._tracer: Tracer | None = None
        by_place: dict[tuple[int, str], list[Target]] = {}
        for target in targets:
            if target.role is Role.ATTRIBUTE:
                by_place.setdefault((id(target.owner), target.callee.name), []).append(target)
            elif is_run_by_a_sign(target):
                self._spy(target.owner, target.callee.__name__, forwarder(target.callee))
        for same in by_place.values():
            self._watch_attribute(same)
        if self._traced:
            self._start_tracing()

    def stop(self) -> None:
        while self._spied:
            with IgnoringErrors():  # The test may have removed it.
                delattr(*self._spied.pop())
        if self._tracer and gettrace() is self._tracer:
            settrace(None)
        self._tracer = None

    def _watch_attribute(self, targets: list[Target]) -> None:
        parent, name, member = targets[0].callee
        if type(member) is types.GetSetDescriptorType:
            self._judge.hide_from_dynamo(_PropertySpy.__get__.__code__)
            if self._spy(parent, name, _PropertySpy(member, targets, self._judge)):
                return
        self._traced.setdefault(name, []).extend(targets)

    def _spy(self, kind: type, name: str, spy: Any) -> bool:
        """Put a spy in front of a member that a class inherits from C, and return whether the class took it."""
        if name in vars(kind):
            return False
        try:
            setattr(kind, name, spy)
        except TypeError:
            return False
        if type(spy) is types.FunctionType:
            self._judge.hide_from_dynamo(spy.__code__)
        self._spied.append((kind, name))
        return True

    def _start_tracing(self) -> None:
        if gettrace() is not None:
            self._judge.record.add_blind_spot(blind_spots.TRACER_IN_USE)
            return
        root = self._judge.root

        def trace_own_code(frame: types.FrameType, event: str, _: Any) -> Tracer | None:
            if frame.f_code.co_filename.startswith(root):
                return _LineTracer(self._judge, self._traced).step
            return None

        self._judge.hide_from_dynamo(trace_own_code.__code__)
        self._judge.hide_from_dynamo(_LineTracer.step.__code__)
        self._tracer = trace_own_code
        settrace(trace_own_code)


class _LineTracer:
    """Notes the attributes that each line of one frame reads, once the line has run without raising."""

    def __init__(self, judge: Judge, targets: dict[str, list[Target]]) -> None:
        self._judge = judge
        self._targets = targets
        self._pending: list[tuple[Target, str]] = []

    def step(self, frame: types.FrameType, event: str, _: Any) -> Tracer | None:
        if self._judge.is_over:
            return None
        try:
            finished, self._pending = self._pending, []
            if event != "exception":
                for target, place in finished:
                    _note_reading(self._judge, [target], Ending(False, place))
            if event == "line":
                self._look_ahead(frame)
        except Exception as error:
            self._judge.record.add_blind_spot(blind_spots.FAULT.format(error=type(error).__name__))
        return self.step

    def _look_ahead(self, frame: types.FrameType) -> None:
        for read in source.reads_at(frame):
            for target in self._targets.get(read.name, ()):
                if self._judge.has_settled(target.api):
                    continue
                objects = _objects_read(target, read, frame)
                if objects is not None:
                    self._pending.append((target, self._judge.locator.place_of(objects)))


def _objects_read(target: Target, read: source.Read, frame: types.FrameType) -> list[Any] | None:
    """Return the object that a line reads a target from, and the value. None if it reads something else."""
    parent, name, member = target.callee
    if read.receiver is None:
        was_imported = isinstance(parent, types.ModuleType) and name in frame.f_code.co_names
        if was_imported and frame.f_globals.get(name, source.UNSEEN) is member:
            return [member]
        return None
    receiver = source.FrameVariables(frame).value_of(read.receiver)
    if receiver is parent:
        # `Tensor.H`, read from the class, computes nothing.
        if member is SET_ON_INSTANCES or hasattr(type(member), "__get__"):
            return None
    elif not any(base is parent for base in type(receiver).__mro__):
        return None
    return [receiver, source.stored_attribute(receiver, name)]


class _PropertySpy:
    """Stands in front of a C property such as Tensor.H."""

    def __init__(self, descriptor: Any, targets: list[Target], judge: Judge) -> None:
        self._descriptor = descriptor
        self._targets = targets
        self._judge = judge

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        __tracebackhide__ = True
        # torch's override tables are keyed by the real descriptor.
        if instance is None:
            return self._descriptor
        raised = True
        try:
            value = self._descriptor.__get__(instance, owner)
            raised = False
        finally:
            with IgnoringErrors():
                self._note(instance, _getframe().f_back, raised)
        return value

    def __set__(self, instance: Any, value: Any) -> None:
        self._descriptor.__set__(instance, value)

    def __delete__(self, instance: Any) -> None:
        self._descriptor.__delete__(instance)

    def _note(self, instance: Any, reader: types.FrameType | None, raised: bool) -> None:
        judge = self._judge
        # torch reads properties such as `shape` in nearly every function, which says nothing about them.
        if not judge.has_settled(self._targets[0].api) and caller_of(reader, judge.root) is Caller.TEST:
            _note_reading(judge, self._targets, Ending(raised, judge.locator.place_of([instance])))


def _note_reading(judge: Judge, targets: list[Target], ending: Ending) -> None:
    judge.note_ending(judge.note_entry(targets, Caller.TEST), ending, inspected=True)


def is_run_by_a_sign(target: Target) -> bool:
    """Return whether a target is a C method such as Tensor.__and__, which `a & b` calls from C."""
    if type(target.callee) is not types.MethodDescriptorType or target.role is not Role.WORKS:
        return False
    return isinstance(target.owner, type) and target.callee.__name__.endswith("__")


def forwarder(method: Any) -> Callable[..., Any]:
    """Return a function that calls a C method from Python, where the profile hook sees it."""

    def forward(*arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        return method(*arguments, **keywords)

    forward.__name__ = method.__name__
    return forward
