"""Follows the outermost calls of one API through Python's profile hook, knowing them as the observer does."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from sys import getprofile, setprofile
from types import FrameType, FunctionType, GetSetDescriptorType
from typing import Any, Protocol

from ..observing.attributes import forwarder, is_run_by_a_sign
from ..observing.callers import Caller, caller_of
from ..observing.index import Index
from ..observing.targets import Role, Target

# The attributes of a tensor that an operator computes. Any other only hands out what is there.
_COMPUTED_ATTRIBUTES = ("T", "mT", "H", "mH", "real", "imag")


class CallListener(Protocol):
    def call_began(self, target: Target) -> None: ...

    def call_ended(self, returned: Any, arguments: list[Any], *, raised: bool) -> None: ...


def is_only_read(index: Index, api: str) -> bool:
    """Return whether an API is an attribute that computes nothing."""
    return any(target.role is Role.ATTRIBUTE and not _is_computed(target) for target in index.targets_of(api))


def _is_computed(target: Target) -> bool:
    return target.callee.name in _COMPUTED_ATTRIBUTES and type(target.callee.member) is GetSetDescriptorType


class CallFollower:
    """A context manager. Files below `root` are the tests' own."""

    def __init__(self, index: Index, api: str, root: str, listener: CallListener) -> None:
        # Set while the check itself, or a kernel, is running.
        self.is_muted = False
        self._index = index
        self._api = api
        self._root = root
        self._listener = listener
        self._undo = ExitStack()
        # The open call: its frame or, for a C function, its caller's; the events that end it; and its arguments.
        self._frame: FrameType | None = None
        self._closing_events: tuple[str, ...] = ()
        self._arguments: list[Any] = []

    def __enter__(self) -> None:
        self._codes, self._c_names = self._index.keys_of([self._api])
        for target in list(self._index.targets_of(self._api)):
            self._make_visible(target)
        self._undo.callback(setprofile, getprofile())
        setprofile(self._hook)

    def __exit__(self, *_: object) -> None:
        self._frame, self._arguments = None, []
        self._undo.close()

    def _make_visible(self, target: Target) -> None:
        """Put a Python function in front of what causes no profile event, such as `a & b` or `a.T`."""
        if target.role is Role.ATTRIBUTE and _is_computed(target):
            getter: Any = forwarder(target.callee.member.__get__)
            self._follow(getter)
            self._put(target.owner, target.callee.name, property(getter, target.callee.member.__set__))
        elif is_run_by_a_sign(target):
            self._put(target.owner, target.callee.__name__, forwarder(target.callee))

    def _put(self, kind: type, name: str, member: object) -> None:
        if name not in vars(kind):
            with suppress(TypeError):  # The class is written in C.
                setattr(kind, name, member)
                self._undo.callback(delattr, kind, name)

    def _follow(self, function: FunctionType) -> None:
        target = Target(self._api, function)
        self._index.add(target)
        self._undo.callback(self._index.remove, target)
        self._codes.add(id(function.__code__))

    def _hook(self, frame: FrameType, event: str, argument: Any) -> None:
        if self.is_muted:
            return
        if self._frame is not None:
            if frame is self._frame and event in self._closing_events:
                self._close(event, argument)
        elif event == "call" and id(frame.f_code) in self._codes:
            if self._open(self._index.running_in(frame), frame.f_back):
                self._frame, self._closing_events = frame, ("return",)
                self._arguments = list(frame.f_locals.values())
        elif event == "c_call" and argument.__name__ in self._c_names:  # noqa: SIM102
            if self._open(self._index.called_as(argument), frame):
                self._frame, self._closing_events = frame, ("c_return", "c_exception")

    def _open(self, targets: list[Target], caller: FrameType | None) -> bool:
        own = [target for target in targets if target.api == self._api]
        if not own or caller_of(caller, self._root) is Caller.IGNORED:
            return False
        self._listener.call_began(own[0])
        return True

    def _close(self, event: str, returned: Any) -> None:
        arguments, self._arguments, self._frame = self._arguments, [], None
        # torch.vmap(f) does its work only when the function that it returns is called.
        if (
            type(returned) is FunctionType
            and returned.__closure__
            and all(returned is not given for given in arguments)
        ):
            self._follow(returned)
        self._listener.call_ended(returned, arguments, raised=event == "c_exception")
