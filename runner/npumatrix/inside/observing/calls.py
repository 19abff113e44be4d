"""One call of an API, from the event that opens it to the event that closes it."""

from __future__ import annotations

from dis import opmap
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from . import operators, places, source
from .framework import Torch
from .places import CPU, DEVICE, META, NOWHERE, STUB, UNKNOWN, Locator
from .shielded import shield
from .targets import Role, Target

shield(globals())

# A frame that ends at any other instruction has raised.
_RETURNS = {opmap.get(name) for name in ("RETURN_VALUE", "RETURN_CONST", "YIELD_VALUE", "YIELD_FROM", "RESUME")}
# No mode is shown a call of these, and whatever they are given, they make a tensor on the CPU.
_ALWAYS_ON_CPU = ("from_numpy", "frombuffer")


class Ending(NamedTuple):
    raised: bool
    place: str
    downcast: bool = False
    # The function that it returned, which does the API's work when it is called in turn.
    made: FunctionType | None = None


class PythonCall:
    """A call of a Python function, whose frame shows its arguments."""

    closing_events = ("return",)

    def __init__(self, locator: Locator, frame: FrameType, targets: list[Target], inspect: bool) -> None:
        self.frame = frame
        self.targets = targets
        self.is_inspected = inspect
        self._locator = locator
        if not inspect:
            return
        arguments = _arguments(frame)
        self._first = arguments[0] if arguments else None
        self._traces = any(target.api.startswith("torch.fx.") for target in targets)
        self._place = locator.place_of(arguments, traces=self._traces)
        self._named = places.named_by(arguments)
        self._is_fake = _computes_nothing(locator.torch)

    def abandon(self) -> None:
        pass

    def close(self, event: str, result: Any) -> Ending:
        raised = result is None and self.frame.f_code.co_code[self.frame.f_lasti] not in _RETURNS
        if not self.is_inspected:
            return Ending(raised, UNKNOWN)
        if self._did_nothing(result):
            return Ending(raised, STUB)
        place = self._place
        if place != DEVICE:
            # Module.to() moves `self`, and a constructor fills it.
            afterwards = self._locator.place_of([result, self._first], traces=self._traces)
            if afterwards != UNKNOWN:
                place = places.best(place, afterwards)
        if self._is_fake and place != NOWHERE:
            place = META
        place = places.of_call(place, self._named, raised=raised)
        if type(result) is FunctionType and result is not self._first and result.__closure__:
            return Ending(raised, place, made=result)
        return Ending(raised, place)

    def _did_nothing(self, result: Any) -> bool:
        role = self.targets[0].role
        if role is Role.SUSPECT:
            return result is self._first or not self.frame.f_code.co_names
        return role is Role.STUB


class CCall:
    """A call of a C function. An operator shows its arguments to a spy; any other's are read from the source."""

    closing_events = ("c_return", "c_exception")

    def __init__(self, locator: Locator, frame: FrameType, targets: list[Target], inspect: bool, function: Any) -> None:
        self.frame = frame
        self.targets = targets
        self.is_inspected = inspect
        self.function = function
        self.spy: operators.OperatorSpy | None = None
        self._locator = locator
        self._place_from_source = UNKNOWN
        self._named = NOWHERE
        if not inspect:
            return
        torch = locator.torch
        if torch and torch.internals and operators.obeys_modes(torch, function) and not torch.internals.is_tracing():
            self.spy = operators.OperatorSpy(torch.internals)
        else:
            self._read_the_source()

    def abandon(self) -> None:
        if self.spy:
            self.spy.remove()

    def close(self, event: str, _: Any) -> Ending:
        self.abandon()
        raised = event == "c_exception"
        if not self.is_inspected:
            return Ending(raised, UNKNOWN)
        if self.spy and self.spy.arguments is not None:
            return self._ending_from(self.spy.arguments, self.spy.result, raised)
        if self.spy and self.function.__name__ in _ALWAYS_ON_CPU:
            return Ending(raised, CPU)
        if self.spy:
            self._read_the_source()
        return Ending(raised, places.of_call(self._place_from_source, self._named, raised=raised))

    def _ending_from(self, arguments: list[Any], result: Any, raised: bool) -> Ending:
        torch = self._locator.torch
        assert torch is not None
        place = self._locator.place_of([result])
        if place == META or _computes_nothing(torch):
            return Ending(raised, META)
        if place != DEVICE:
            place = places.best(place, self._locator.place_of(arguments))
        place = places.of_call(place, places.named_by(arguments), raised=raised)
        return Ending(raised, place, operators.was_downcast(torch, self.function.__name__, arguments, result))

    def _read_the_source(self) -> None:
        place = self._locator.place_of([self.function.__self__])
        if place != DEVICE:
            arguments = source.arguments_of(self.function, self.frame)
            self._named = places.named_by(arguments)
            place = places.best(place, self._locator.place_of(arguments))
            if any(argument is source.UNSEEN for argument in arguments):
                place = places.best(place, UNKNOWN)
        self._place_from_source = place


def _computes_nothing(torch: Torch | None) -> bool:
    return torch is not None and torch.internals is not None and torch.internals.fake_mode() is not None


def _arguments(frame: FrameType) -> list[Any]:
    """Return the values that a frame was called with, the positional ones first."""
    code, variables = frame.f_code, frame.f_locals
    names = iter(code.co_varnames)
    arguments = [variables.get(next(names)) for _ in range(code.co_argcount)]
    keyword_only = [variables.get(next(names)) for _ in range(code.co_kwonlyargcount)]
    # A generator that is resumed may have put anything in these two since.
    if code.co_flags & CO_VARARGS and type(starred := variables.get(next(names))) is tuple:
        arguments.extend(starred)
    if code.co_flags & CO_VARKEYWORDS and type(keywords := variables.get(next(names))) is dict:
        arguments.extend(keywords.values())
    return arguments + keyword_only
