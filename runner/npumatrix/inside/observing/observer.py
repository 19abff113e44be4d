"""Watches a test's body call APIs, through the profile hook: wrapping them would break jit.script and pickling."""

from __future__ import annotations

import dis
import functools
import inspect
import sys
import threading
import types
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, Callable, NamedTuple

from . import torch_hooks
from .devices import devices_of
from .facts import CallFacts, Observation
from .targets import Target, Targets

# A test that names no API is watched for all of them, but only for this many calls.
CALLS_WATCHED_ON_SPEC = 10_000
_RETURNS = {dis.opmap.get(name) for name in ("RETURN_VALUE", "RETURN_CONST", "YIELD_VALUE", "RESUME")}
_RANK = {"": 0, "cpu": 1, "npu": 2}


class Observer:
    """Watches the tests of one process: call `begin`, enter `body`, and call `end`, for each test in turn."""

    def __init__(
        self,
        apis: Iterable[str],
        aliases: Mapping[str, str],
        root: str,
        on_device: bool,
        enabled: bool,
        report_progress: Callable[[Observation], None],
    ) -> None:
        self._root = root.rstrip("/") + "/"
        self._targets = Targets(apis, aliases, self._root) if enabled else None
        self._device = "npu" if on_device else "cpu"
        self._watch: Watch | None = None
        self._body_ran = False

    @property
    def unresolved(self) -> list[str]:
        return sorted(self._targets.unresolved) if self._targets else []

    def begin(self, item: Any, subjects: set[str]) -> None:
        self._body_ran = False
        self._watch = Watch(self._targets, subjects, self._device, self._root) if self._targets else None

    def body(self) -> AbstractContextManager[None]:
        if self._body_ran or not self._watch:
            return nullcontext()
        self._body_ran = True
        return self._watch

    def end(self) -> Observation:
        if not self._watch:
            return Observation()
        calls = {api: CallFacts(**call) for api, call in self._watch.calls.items()}
        return Observation(calls, self._watch.blind_spot)


class _Open(NamedTuple):
    frame: types.FrameType
    closing_events: tuple[str, ...]
    close: Callable[[str, Any], None]


class Watch:
    """One test's observation. `calls` maps each API seen to its device, and whether it was direct or raised."""

    def __init__(self, targets: Targets, subjects: set[str], wanted_device: str, root: str) -> None:
        self.calls: dict[str, dict[str, Any]] = {}
        self.blind_spot = ""
        self._targets = targets
        self._awaited = set(subjects)
        self._budget = -1 if subjects else CALLS_WATCHED_ON_SPEC
        self._wanted_device = wanted_device
        self._root = root
        self._python: dict[str, list[Target]] = {}
        self._native: dict[str, list[Target]] = {}
        # Code that only shares a target's name, as every __init__ does. Kept, so that its id stays its own.
        self._strangers: dict[int, types.CodeType] = {}
        self._spies: list[tuple[type, str]] = []
        self._open: list[_Open] = []
        self._hook: Callable[[types.FrameType, str, Any], None] | None = None

    def __enter__(self) -> None:
        if sys.getprofile() is not None:
            self.blind_spot = "a profiler already held the hook"
            return
        self._targets.refresh()
        self._aim()
        self._hook = self._make_hook()
        threading.setprofile(self._watch_thread)
        sys.setprofile(self._hook)

    def __exit__(self, *_: object) -> None:
        if self._hook and sys.getprofile() is not self._hook:
            self.blind_spot = "a profiler took the hook away"
        self._stop()

    def _stop(self) -> None:
        if self._hook:
            if sys.getprofile() is self._hook:
                sys.setprofile(None)
            threading.setprofile(None)
            self._hook = None
            while self._open:
                self._open.pop().close("abandoned", None)
            self._remove_spies()

    def _aim(self) -> None:
        self._remove_spies()
        self._python.clear()
        self._native.clear()
        self._strangers.clear()
        self._python.update({"<module>": [], "__call__": []})
        for targets in self._targets.by_api.values():
            for target in targets:
                if isinstance(target.callee, types.FunctionType):
                    self._python.setdefault(target.callee.__code__.co_name, []).append(target)
                elif isinstance(target.callee, types.GetSetDescriptorType):
                    self._install_spy(target)
                else:
                    self._native.setdefault(target.callee.__name__, []).append(target)

    def _make_hook(self) -> Callable[[types.FrameType, str, Any], None]:
        python, native, opened, budget = self._python, self._native, self._open, self._budget
        strangers = self._strangers

        def hook(frame: types.FrameType, event: str, arg: Any) -> None:
            nonlocal budget
            if event == "call":
                budget -= 1
                if not budget:
                    budget = self._give_up()
                elif (code := frame.f_code).co_name in python and id(code) not in strangers:
                    self._enter_python(frame)
            elif native and event == "c_call":
                if budget == 1 and not opened:  # or a loop of operators would never be given up
                    self._give_up()
                elif arg.__name__ in native:
                    self._enter_native(frame, arg)
            elif opened and opened[-1].frame is frame and event in opened[-1].closing_events:
                opened.pop().close(event, arg)
                if self._budget < 0 and not self._awaited and not opened:
                    self._stop()

        torch_hooks.hide_from_dynamo(hook, Watch._watch_thread, Watch._witness, torch_hooks.AttributeSpy.__get__)
        return hook

    def _give_up(self) -> int:
        """Returns how many more calls to wait first: inside an operator, its spy cannot be taken off torch's stack."""
        if any("c_return" in call.closing_events for call in self._open):
            return 1
        self.blind_spot = f"it names no API, so only its first {CALLS_WATCHED_ON_SPEC} calls were watched"
        self._stop()
        return 0

    def _watch_thread(self, frame: types.FrameType, event: str, arg: Any) -> None:
        """Other threads' calls count by their arguments alone."""
        if self._hook is None:
            sys.setprofile(None)
        elif event == "call":
            for target in self._python.get(frame.f_code.co_name, ()):
                if _is_running(target, frame):
                    self._witness(target.api, self._is_test(frame.f_back), _arguments(frame))

    def _enter_python(self, frame: types.FrameType) -> None:
        code = frame.f_code
        if code.co_name == "<module>" and self._targets.unresolved and frame.f_globals.get("__spec__"):
            self._open.append(_Open(frame, ("return",), self._look_again))
        elif code.co_name == "__call__" and torch_hooks.is_dynamo_compiling(code):
            self._look_away(frame)
        elif all(target.callee.__code__ is not code for target in self._python[code.co_name]):
            self._strangers[id(code)] = code
        elif apis := {target.api for target in self._python[code.co_name] if _is_running(target, frame)}:
            arguments, direct = _arguments(frame), self._is_test(frame.f_back)
            for api in apis:
                self._witness(api, direct, arguments)

            def close(event: str, result: Any) -> None:
                raised = event == "return" and result is None and code.co_code[frame.f_lasti] not in _RETURNS
                for api in apis:
                    # Module.to() moves `self`, and a constructor fills it.
                    self._witness(api, direct, [*arguments, result], raised)

            self._open.append(_Open(frame, ("return",), close))

    def _enter_native(self, frame: types.FrameType, function: Any) -> None:
        if frame.f_globals is vars(torch_hooks) or torch_hooks.is_assertion(frame.f_code):
            return
        apis = {target.api for target in self._native[function.__name__] if _is_native_call(target, function)}
        if not apis:
            return
        direct = self._is_test(frame)

        def witness(values: Iterable[Any], raised: bool | None = None) -> None:
            for api in apis:
                self._witness(api, direct, values, raised)

        def close(event: str, _: Any) -> None:
            if spy:
                spy.__exit__(None, None, None)
            witness([function.__self__], event == "c_exception")

        if spy := torch_hooks.argument_spy(function, witness):
            spy.__enter__()
        self._open.append(_Open(frame, ("c_return", "c_exception"), close))

    def _witness(self, api: str, direct: bool, values: Iterable[Any], raised: bool | None = None) -> None:
        call = self.calls.setdefault(api, {"device": "", "direct": direct})
        call["direct"] |= direct
        if raised is not None:
            call["raised"] = call.get("raised", True) and raised
        with suppress(Exception):
            call["device"] = max([call["device"], *devices_of(values) & set(_RANK)], key=_RANK.__getitem__)
        if call["device"] == self._wanted_device:
            self._awaited.discard(api)

    def _is_test(self, frame: types.FrameType | None) -> bool:
        return frame is not None and frame.f_code.co_filename.startswith(self._root)

    def _look_again(self, event: str, _: Any) -> None:
        """An import has ended, and may have brought an API with it."""
        if self._hook and not self._open and self._targets.refresh():
            self._aim()
            torch_hooks.hide_from_dynamo(self._hook, Watch._witness)

    def _look_away(self, frame: types.FrameType) -> None:
        """While Dynamo compiles, it calls APIs with fake tensors, and inspects the classes that spies stand in."""
        if self._python:
            self._remove_spies()
            self._python.clear()
            self._native.clear()
            self._open.append(_Open(frame, ("return",), lambda *_: self._aim() if self._hook else None))

    def _install_spy(self, target: Target) -> None:
        name = target.callee.__name__
        if name not in vars(target.owner):
            with suppress(TypeError):  # a C type takes no attributes
                witness = functools.partial(self._witness, target.api, True)
                setattr(target.owner, name, torch_hooks.AttributeSpy(target.callee, witness))
                self._spies.append((target.owner, name))

    def _remove_spies(self) -> None:
        while self._spies:
            delattr(*self._spies.pop())


def _is_running(target: Target, frame: types.FrameType) -> bool:
    code = frame.f_code
    if code is not target.callee.__code__:
        return False
    # Decorators and stub factories give many functions one code object, told apart by their closures.
    variables = frame.f_locals
    for name, cell in zip(code.co_freevars, target.callee.__closure__ or ()):
        with suppress(ValueError):
            if variables.get(name) is not cell.cell_contents:
                return False
    arguments = _arguments(frame)
    if not code.co_argcount and code.co_flags & inspect.CO_VARARGS:
        arguments = list(arguments[code.co_kwonlyargcount] or ())
    return target.accepts(arguments[0] if arguments else None)


def _is_native_call(target: Target, function: Any) -> bool:
    if isinstance(target.callee, types.BuiltinFunctionType):
        return bool(function == target.callee)
    return target.accepts(function.__self__)


def _arguments(frame: types.FrameType) -> list[Any]:
    code, variables = frame.f_code, frame.f_locals
    starred = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return [variables.get(name) for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]]
