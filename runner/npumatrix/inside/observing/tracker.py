"""Follows one thread's calls through Python's profile hook. Wrapping the APIs would break jit.script and pickling."""

from __future__ import annotations

from collections.abc import Callable, Container
from sys import getprofile, setprofile
from types import FrameType
from typing import Any, Union

from . import blind_spots
from .callers import Caller, caller_of
from .calls import CCall, PythonCall
from .judge import Judge
from .operators import CASTS
from .shielded import shield
from .targets import Target

shield(globals())

Call = Union[PythonCall, CCall]
Hook = Callable[[FrameType, str, Any], None]

# The hook slows every call of Python's. So every API is watched for this many calls, and from then on only
# the test's subjects are, until they have been proven.
CALLS_WATCHED_FOR_EVERY_API = 10_000
_CALLS_BETWEEN_REVIEWS = 2_000


class Tracker:
    """The profile hook of one thread during one test, and the calls of APIs that are open on that thread."""

    def __init__(self, judge: Judge, *, on_main_thread: bool, on_early_stop: Callable[[], None] | None = None) -> None:
        self.open_calls: list[Call] = []
        # The number of autograd's next node when each of `open_calls` began.
        self._first_nodes: list[int] = []
        self._judge = judge
        self._on_main_thread = on_main_thread
        self._on_early_stop = on_early_stop
        self._only_subjects = False
        self._is_finished = False
        self._hook: Hook | None = None

    @property
    def watches_every_api(self) -> bool:
        return self._hook is not None and not self._only_subjects

    @property
    def holds_the_hook(self) -> bool:
        return self._hook is not None and getprofile() is self._hook

    def open_apis(self) -> list[str]:
        apis: list[str] = []
        for call in self.open_calls.copy():
            apis.extend(target.api for target in call.targets)
        return apis

    def resume(self) -> None:
        index = self._judge.index
        if self._only_subjects:
            codes, c_names = index.keys_of(self._judge.subjects.apis)
            self._hook = self._make_hook(codes, c_names | CASTS, _CALLS_BETWEEN_REVIEWS)
        else:
            self._hook = self._make_hook(index.codes, index.c_names, CALLS_WATCHED_FOR_EVERY_API)
        self._judge.hide_from_dynamo(self._hook.__code__)
        setprofile(self._hook)

    def pause(self) -> None:
        if self.holds_the_hook:
            setprofile(None)
        elif self._hook:
            self._judge.record.add_blind_spot(blind_spots.HOOK_TAKEN)
        self._hook = None

    def finish(self) -> None:
        self.pause()
        self._is_finished = True
        while self.open_calls:
            call = self.open_calls.pop()
            call.abandon()
            self._judge.note_unfinished(call.targets)

    def _make_hook(self, codes: Container[int], c_names: Container[str], calls_left: int) -> Hook:
        open_calls, handle = self.open_calls, self._handle

        def hook(frame: FrameType, event: str, argument: Any) -> None:
            """Runs for every call and return, so it does as little as it can for those of no interest."""
            nonlocal calls_left
            if event == "call":
                calls_left -= 1
                if id(frame.f_code) in codes:
                    handle(self._enter_python, frame)
            elif event == "c_call":
                calls_left -= 1
                if argument.__name__ in c_names:
                    handle(self._enter_c, frame, argument)
            elif open_calls and open_calls[-1].frame is frame:
                handle(self._leave, event, argument)
            elif calls_left < 0:
                calls_left = _CALLS_BETWEEN_REVIEWS
                handle(self._review)

        return hook

    def _handle(self, step: Callable[..., None], *arguments: Any) -> None:
        """Take one step. An error in the hook would be raised in the test, so it becomes a blind spot instead."""
        try:
            if self._judge.is_over or self._is_finished:
                # This is another thread, or the test has put back a hook that it had saved.
                self.finish()
                setprofile(None)
            else:
                step(*arguments)
        except Exception as error:
            self._judge.record.add_blind_spot(blind_spots.FAULT.format(error=type(error).__name__))

    def _enter_python(self, frame: FrameType) -> None:
        judge = self._judge
        caller = caller_of(frame.f_back, judge.root)
        if caller is Caller.IGNORED:
            return
        targets = judge.note_entry(self._not_yet_open(judge.index.running_in(frame)), caller)
        if targets:
            self._open(PythonCall(judge.locator, frame, targets, judge.wants_to_inspect(targets)))

    def _enter_c(self, frame: FrameType, function: Any) -> None:
        judge = self._judge
        caller = caller_of(frame, judge.root)
        if caller is Caller.IGNORED or self._is_repeated_by_a_spy(function):
            return
        targets = judge.note_entry(self._not_yet_open(judge.index.called_as(function)), caller)
        may_downcast = function.__name__ in CASTS and judge.is_on_device(function.__self__)
        if targets or may_downcast:
            self._open(CCall(judge.locator, frame, targets, may_downcast or judge.wants_to_inspect(targets), function))

    def _open(self, call: Call) -> None:
        self.open_calls.append(call)
        self._first_nodes.append(self._judge.next_node_number())

    def _leave(self, event: str, result: Any) -> None:
        call = self.open_calls[-1]
        if event not in call.closing_events:
            return
        self.open_calls.pop()
        first_node = self._first_nodes.pop()
        try:
            ending = call.close(event, result)
        except Exception:
            self._judge.note_unfinished(call.targets)
            raise
        self._judge.note_ending(call.targets, ending, inspected=call.is_inspected)
        if self._on_main_thread:  # Each thread numbers its nodes anew, so only the test's own thread is followed.
            self._judge.note_nodes(call.targets, first_node)
        if ending.downcast:
            self._judge.record.add_downcast([*self.open_apis(), *(target.api for target in call.targets)])
        if ending.made and self._only_subjects:
            self.resume()

    def _not_yet_open(self, targets: list[Target]) -> list[Target]:
        """Return the targets whose API is not already running. An API is judged by its outermost call."""
        if not targets or not self.open_calls:
            return targets
        already = self.open_apis()
        return [target for target in targets if target.api not in already]

    def _is_repeated_by_a_spy(self, function: Any) -> bool:
        for call in self.open_calls:
            if isinstance(call, CCall) and call.spy and call.function.__name__ == function.__name__:
                return True
        return False

    def _review(self) -> None:
        """Stop, or go on for the subjects alone, now that the test has made many calls."""
        if self._may_stop():
            if not self._judge.subjects.apis:
                self._judge.record.add_blind_spot(blind_spots.NO_SUBJECT.format(calls=CALLS_WATCHED_FOR_EVERY_API))
            self.finish()
            if self._on_early_stop:
                self._on_early_stop()
        elif not self._only_subjects:
            self._only_subjects = True
            self.resume()

    def _may_stop(self) -> bool:
        judge = self._judge
        if not judge.subjects.are_proven(judge.record.calls):
            return False
        for call in self.open_calls:
            # While an operator runs, its spy cannot be taken off torch's stack.
            if isinstance(call, CCall) and call.spy:
                return False
            # A test with no subject is about what it calls, so such a call is followed to its end.
            if call.is_inspected and not judge.subjects.apis:
                return False
        return True
