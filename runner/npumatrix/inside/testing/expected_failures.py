"""Noticing that a decorator has caught a test's failure, and so made it look like a pass.

A decorator's wrapper keeps the function that it wraps, usually in its closure. While a test runs, a relay stands there
instead, and notes how each call ends. What the test's own function catches never reaches a relay.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from functools import cache, partial, update_wrapper
from inspect import getsource
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from ..observing.shielded import IgnoringErrors, shield
from ..private import of_torch_testing

shield(globals())

# A wrapper may leave the call to a helper, as in `self.assertRaises(Exception, test, self)`.
_CATCHING_HELPER = re.compile("raises|fail|ignore|expect|swallow|suppress|catch", re.IGNORECASE)
# These may change the arguments for another try.
_RETRYING_DECORATOR = re.compile("retr(y|ie)|flaky|rerun|attempt", re.IGNORECASE)
# A wrapper that uses one of these names would compile the relays below it.
_COMPILERS = frozenset(
    {"compile", "optimize", "set_eval_frame", "standard_test", "script", "trace", "export", "make_fx"}
)
# The attributes in which a relay differs from its function.
_NOT_COPIED = ("__code__", "__globals__", "__closure__", "__defaults__", "__kwdefaults__")
_MOST_DECORATORS = 50


class CaughtFailures:
    """A context manager for one run of a test's body. Afterwards, `errors` has what a decorator did not let through."""

    def __init__(self, body: Callable[[], object]) -> None:
        self._body = body
        self._replaced: list[tuple[_Slot, object, object]] = []
        # For each relay, outermost first: the ids of a call's arguments -> the error that it ended with.
        self._raised: list[dict[tuple[int, ...], BaseException]] = []
        self._rules: list[str] = []
        self.errors: list[BaseException] = []

    @property
    def rules(self) -> list[str]:
        """The names of the rules by which torch expected some of the test's samples to fail."""
        return list(dict.fromkeys(self._rules))

    def __enter__(self) -> None:
        with IgnoringErrors():
            of_torch_testing.on_failing_sample(self._rules.append)
            for slot, is_retried in _layers_of(self._body):
                function = slot.get()
                relay = self._relay(function, is_retried)
                slot.put(relay)
                self._replaced.append((slot, function, relay))

    def __exit__(self, kind: object, *_: object) -> None:
        for slot, function, relay in self._replaced:
            with IgnoringErrors():
                if slot.get() is relay:
                    slot.put(function)
        if kind is None:
            self.errors = list({id(error): error for raised in self._raised for error in raised.values()}.values())
        self._raised.clear()

    def _relay(self, function: FunctionType, is_retried: bool) -> Callable[..., Any]:
        depth = len(self._raised)
        raised: dict[tuple[int, ...], BaseException] = {}
        self._raised.append(raised)

        def relay(*arguments: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            call = () if is_retried else tuple(map(id, (*arguments, *keywords.values())))
            # The same call again is a retry, and only the last try counts.
            if raised.pop(call, None) is not None:
                for inner in self._raised[depth + 1 :]:
                    inner.clear()
            try:
                return function(*arguments, **keywords)
            except BaseException as error:
                raised[call] = error
                raise

        return update_wrapper(relay, function)


class _Slot(NamedTuple):
    """A variable, a default argument or an attribute, through which a wrapper may reach the function that it wraps."""

    name: str
    get: Callable[[], Any]
    put: Callable[[Any], object]


def _layers_of(body: Any) -> Iterator[tuple[_Slot, bool]]:
    """Yield the slot of each of a test's wrappers, outermost first, and whether that wrapper's job is to retry."""
    layer = body
    for _ in range(_MOST_DECORATORS):
        if isinstance(layer, (partial, MethodType)):
            layer = layer.func if isinstance(layer, partial) else layer.__func__
            continue
        function = layer if type(layer) is FunctionType else vars(type(layer)).get("__call__")
        if type(function) is not FunctionType or _may_compile(function.__code__):
            return
        code, wrapped = function.__code__, vars(layer).get("__wrapped__")
        slots = (slot for slot in _slots_of(function, layer) if _holds_the_test(slot, wrapped, code))
        slot = next(slots, None)
        layer = slot.get() if slot else wrapped
        if slot and _only_calls(code, slot.name):
            own_words = " ".join([getattr(code, "co_qualname", code.co_name), *code.co_freevars])
            yield slot, _RETRYING_DECORATOR.search(own_words) is not None


def _may_compile(code: CodeType) -> bool:
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return not _COMPILERS.isdisjoint(code.co_names) or any(map(_may_compile, nested))


def _slots_of(function: FunctionType, wrapper: object) -> Iterator[_Slot]:
    code, holders = function.__code__, [wrapper]
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        yield _Slot(name, partial(getattr, cell, "cell_contents"), partial(setattr, cell, "cell_contents"))
        if name == "self":  # a decorator that is a class
            holders.append(cell.cell_contents)
    defaults = function.__defaults__ or ()
    for place, name in enumerate(code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount]):
        yield _Slot(name, partial(_default_of, function, place), partial(_set_default, function, place))
    for table in (function.__kwdefaults__ or {}, *(getattr(holder, "__dict__", {}) for holder in holders)):
        for name in table.keys() & {*code.co_names, *code.co_varnames}:
            yield _Slot(name, partial(table.get, name), partial(table.__setitem__, name))


def _default_of(function: Any, place: int) -> Any:
    return function.__defaults__[place]


def _set_default(function: Any, place: int, value: object) -> None:
    function.__defaults__ = (*function.__defaults__[:place], value, *function.__defaults__[place + 1 :])


def _holds_the_test(slot: _Slot, wrapped: object, wrapper: CodeType) -> bool:
    with IgnoringErrors():  # a variable may have no value yet
        held = slot.get()
        if type(held) is not FunctionType:
            return False
        if wrapped is not None:
            return held is wrapped
        # Without functools.wraps, only the names tell a wrapper from a generated test that holds the API under test.
        is_a_test = wrapper.co_name.startswith(("test", "<lambda>"))
        return not is_a_test and (held.__name__.startswith("test") or held.__name__ == wrapper.co_name)
    return False


@cache
def _only_calls(code: CodeType, variable: str) -> bool:
    """Whether some code does nothing with a function that a relay in its place would change, such as pickle it."""
    source = getsource(code)
    tree = ast.parse(f"if True:\n{source}" if source[:1].isspace() else source)
    harmless: list[ast.AST] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            harmless.append(node.func)
            called = _last_name(node.func)
            if called in ("wraps", "getattr", "hasattr") or _CATCHING_HELPER.search(called):
                harmless += node.args
        elif isinstance(node, ast.arguments):
            harmless += filter(None, [*node.defaults, *node.kw_defaults])
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load) and node.attr not in _NOT_COPIED:
            harmless.append(node.value)
    return all(node in harmless for node in ast.walk(tree) if _last_name(node) == variable)


def _last_name(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")
