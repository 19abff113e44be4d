"""Turns the hooks on for a test's body, and off again during imports and compilations, which they would slow most."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from sys import getprofile, modules
from threading import get_ident
from types import CodeType, FrameType
from typing import Any

from ..private.of_torch import COMPILER_PACKAGES, DYNAMO_COMPILE
from . import blind_spots
from .attributes import AttributeWatch
from .fallbacks import Fallback
from .judge import Judge
from .shielded import shield
from .targets import Target
from .tracker import Tracker

shield(globals())

# Python runs each import of a module that is not yet loaded inside this function, which it looks up anew every time.
_IMPORT = ("_frozen_importlib", "_find_and_load_unlocked")
_set_profile_of_new_threads = threading.setprofile


class Watch:
    """A context manager for one test's body. `prepare` brings the judge up to date with what has been imported."""

    def __init__(self, judge: Judge, code: CodeType | None, prepare: Callable[[Judge], None]) -> None:
        self._judge = judge
        self._code = code
        self._prepare = prepare
        self._thread = get_ident()
        self._tracker = Tracker(judge, on_main_thread=True, on_early_stop=self._remove_helpers)
        self._trackers = {self._thread: self._tracker}
        self._attributes: AttributeWatch | None = None
        self._wrapped: list[tuple[Any, str, Any, Any]] = []

    def __enter__(self) -> None:
        self._judge.record.body_was_watched = True
        if getprofile() is not None:
            self._judge.record.add_blind_spot(blind_spots.HOOK_IN_USE)
            return
        _set_profile_of_new_threads(self._track_new_thread)
        self._resume()

    def __exit__(self, *_: object) -> None:
        with self._judge.record.catching_faults():
            self.stop()

    def stop(self) -> None:
        record, tracker = self._judge.record, self._tracker
        sees_subjects = tracker.holds_the_hook and not record.blind_spot
        sees_others = sees_subjects and tracker.watches_every_api
        tracker.finish()
        self._remove_helpers()
        _set_profile_of_new_threads(None)
        self._judge.close()
        self._judge.doubt_raises(of_subjects=not sees_subjects, of_others=not sees_others)
        for api in sorted(self._judge.subjects.apis.difference(record.calls, record.entry[1:])):
            if self._judge.index.is_invisible(api):
                record.add_blind_spot(blind_spots.INVISIBLE.format(api=api))

    def apis_behind(self, fallback: Fallback) -> list[str]:
        """Return the APIs that a fallback counts against."""
        judge = self._judge
        if judge.is_over:
            return []
        if fallback.node:
            # Autograd has a thread of its own for the device, while the test's thread waits in `backward`.
            apis = judge.forward_apis_of(fallback.node[0]) + self._tracker.open_apis()
            if not self._tracker.watches_every_api:
                apis += judge.unwatched_apis_behind(fallback)
            return apis
        tracker = self._trackers.get(get_ident())
        if tracker is None:
            return judge.unwatched_apis_behind(fallback)
        if tracker.watches_every_api and tracker.holds_the_hook:
            return tracker.open_apis()
        return tracker.open_apis() + judge.unwatched_apis_behind(fallback)

    def _resume(self) -> None:
        with self._judge.record.catching_faults():
            self._install_hooks()

    def _install_hooks(self) -> None:
        self._prepare(self._judge)
        if self._code:
            self._judge.note_function(self._code)
        if self._judge.torch and self._judge.torch.lacks_an_interface:
            self._judge.record.add_blind_spot(blind_spots.INTERFACE_MISSING)
            self._tracker.finish()
            return
        self._wrap(_IMPORT, self._run_unwatched)
        self._wrap(DYNAMO_COMPILE, self._compile)
        self._attributes = AttributeWatch(self._judge, self._attribute_targets())
        self._tracker.resume()

    def _remove_helpers(self) -> None:
        if self._attributes:
            self._attributes.stop()
            self._attributes = None
        while self._wrapped:
            module, name, function, wrapper = self._wrapped.pop()
            if vars(module).get(name) is wrapper:
                setattr(module, name, function)

    def _attribute_targets(self) -> list[Target]:
        """Return the subjects' targets or, for a test with no subject, the attributes that its function names."""
        index, targets = self._judge.index, []
        for api in self._judge.subjects.apis:
            targets.extend(index.targets_of(api))
        if self._code and not self._judge.subjects.apis:
            for name in _names_in(self._code):
                targets.extend(index.attributes.get(name, ()))
        return targets

    def _wrap(self, place: tuple[str, str], run: Callable[[Callable[[], Any]], Any]) -> None:
        """Have a module's function called through `run` while the hook is on, if that module is loaded."""
        module, name = modules.get(place[0]), place[1]
        function = getattr(module, name, None)
        if function is None:
            return

        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            call = partial(function, *arguments, **keywords)
            if get_ident() == self._thread and self._tracker.holds_the_hook:
                return run(call)
            return call()

        self._judge.hide_from_dynamo(wrapper.__code__)
        setattr(module, name, wrapper)
        self._wrapped.append((module, name, function, wrapper))

    def _run_unwatched(self, call: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        self._tracker.pause()
        self._remove_helpers()
        try:
            return call()
        finally:
            if not self._judge.is_over and getprofile() is None:
                self._resume()

    def _compile(self, call: Callable[[], Any]) -> Any:
        """Run one of Dynamo's compilations. It uses fake tensors, so it is watched only if a subject may be in it."""
        __tracebackhide__ = True
        unseen = self._judge.subjects.apis.difference(self._judge.record.calls)
        if not any(api.startswith(COMPILER_PACKAGES) for api in unseen):
            return self._run_unwatched(call)
        # It also inspects the classes that spies stand in.
        self._remove_helpers()
        try:
            return call()
        finally:
            if self._tracker.holds_the_hook:
                self._resume()

    def _track_new_thread(self, frame: FrameType, event: str, argument: Any) -> None:
        tracker = self._trackers[get_ident()] = Tracker(self._judge, on_main_thread=False)
        tracker.resume()


def _names_in(code: CodeType) -> set[str]:
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _names_in(constant)
        elif isinstance(constant, str):
            names.add(constant)
    return names
