"""Noticing that a decorator has caught a test's failure, and so made it look like a pass.

A decorator's wrapper holds the function that it wraps in its closure. While a test runs, a relay stands there instead,
and notes how each call ends. What the test's own function catches never reaches a relay.
"""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Callable, Iterator
from inspect import getsource
from types import CodeType, FunctionType, MethodType
from typing import Any

from ..observing.shielded import IgnoringErrors, shield
from ..private import of_torch_testing

shield(globals())

# A wrapper may leave the call to a helper, as in `self.assertRaises(Exception, test, self)`.
_CATCHING_HELPER = re.compile("raises|fail|ignore|expect|swallow|suppress|catch", re.IGNORECASE)
# These may change the arguments for another try.
_RETRYING_DECORATOR = re.compile("retr(y|ie)|flaky|rerun|attempt", re.IGNORECASE)
# Dynamo's wrapper would compile the relay, in place of the test.
_COMPILING_WRAPPERS = "/torch/_dynamo/eval_frame.py"
# The attributes in which a relay differs from its function.
_NOT_COPIED = ("__code__", "__globals__", "__closure__", "__defaults__", "__kwdefaults__")
_MOST_DECORATORS = 50


class CaughtFailures:
    """A context manager for one run of a test's body. Afterwards, `errors` has what a decorator did not let through."""

    def __init__(self, body: Callable[[], object]) -> None:
        self._body = body
        self._replaced: list[tuple[Any, object, object]] = []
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
            for wrapper, cell in _wrapped_functions(self._body):
                function = cell.cell_contents
                cell.cell_contents = relay = self._relay(function, _RETRYING_DECORATOR.search(wrapper) is not None)
                self._replaced.append((cell, function, relay))

    def __exit__(self, kind: object, *_: object) -> None:
        for cell, function, relay in self._replaced:
            if cell.cell_contents is relay:
                cell.cell_contents = function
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

        return functools.update_wrapper(relay, function)


def _wrapped_functions(body: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name of each of a test's wrappers, outermost first, with the cell that holds what it calls."""
    function = body.func if isinstance(body, functools.partial) else body
    if isinstance(function, MethodType):
        function = function.__func__
    for _ in range(_MOST_DECORATORS):
        if type(function) is not FunctionType or function.__code__.co_filename.endswith(_COMPILING_WRAPPERS):
            return
        code, inner = function.__code__, vars(function).get("__wrapped__")
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        variable = _variable_holding_the_test(cells, inner, code)
        if variable:
            inner = cells[variable].cell_contents
            if not _only_calls(code, variable):
                return  # it may compile the function, read its source, or send it to another process
            yield f"{getattr(code, 'co_qualname', '')} {code.co_name} {' '.join(cells)}", cells[variable]
        function = inner


def _variable_holding_the_test(cells: dict[str, Any], wrapped: object, code: CodeType) -> str:
    functions = {}
    for variable, cell in cells.items():
        with IgnoringErrors():  # it may be empty
            if type(cell.cell_contents) is FunctionType:
                functions[variable] = cell.cell_contents
    for variable, function in functions.items():
        if function is wrapped:
            return variable
    # Without functools.wraps, only the names tell a wrapper from a generated test that holds the API under test.
    if wrapped is None and not code.co_name.startswith("test"):
        for variable, function in functions.items():
            if function.__name__.startswith("test") or function.__name__ == code.co_name:
                return variable
    return ""


@functools.cache
def _only_calls(code: CodeType, variable: str) -> bool:
    """Whether some code does nothing with a function that a relay in its place would change."""
    source = getsource(code)
    tree = ast.parse(f"if True:\n{source}" if source[:1].isspace() else source)
    harmless: list[ast.AST] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            harmless.append(node.func)
            name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
            if name in ("wraps", "getattr", "hasattr") or _CATCHING_HELPER.search(name):
                harmless += node.args
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load) and node.attr not in _NOT_COPIED:
            harmless.append(node.value)
    uses = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id == variable]
    return all(use in harmless for use in uses)
