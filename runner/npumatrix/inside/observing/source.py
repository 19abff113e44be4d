"""Reads a running line's source, to learn what no hook is shown: a C function's arguments, and attributes being read.

Names are looked up in the frame, but nothing is run. Whatever would need running is `UNSEEN`.
"""

from __future__ import annotations

import ast
import ctypes
import functools
import linecache
import re
import sys
import types
from collections.abc import Iterator
from dis import findlinestarts
from inspect import CO_OPTIMIZED, getattr_static
from typing import Any, NamedTuple

from .names import is_bound
from .shielded import shield

shield(globals())

UNSEEN: Any = object()
_NEVER_RUN = (types.FunctionType, types.BuiltinFunctionType, staticmethod, classmethod)
# Expressions whose value holds nothing but the values of their parts.
_MADE_OF_PARTS = (ast.Tuple, ast.List, ast.Set, ast.Dict, ast.Starred, ast.UnaryOp, ast.BinOp, ast.Compare)
_ATTRIBUTE_AS_ARGUMENT = re.compile(r"\.(\w+)\s*[,)]")
_GIVEN_TO_C = re.compile(r"""\b(?:partial|map|starmap|reduce|accumulate|methodcaller)\(\s*["']?(?:\w+\.)*(\w+)""")
_ESCAPE = re.compile(r"\\[^\n{]")


class Read(NamedTuple):
    """A line's reading of `receiver.name`, or of a plain `name` that was imported."""

    receiver: ast.expr | None
    name: str


class FrameVariables:
    """The variables of a frame, as they are now."""

    def __init__(self, frame: types.FrameType) -> None:
        self._namespaces = (_copy_of_locals(frame), frame.f_globals, frame.f_builtins)

    def value_of(self, node: ast.expr) -> Any:
        if isinstance(node, (ast.Constant, ast.JoinedStr, ast.Lambda)):
            return getattr(node, "value", None)
        if isinstance(node, ast.Name):
            return self.variable(node.id)
        if isinstance(node, ast.Attribute):
            return stored_attribute(self.value_of(node.value), node.attr)
        if isinstance(node, ast.Subscript):
            return _item(self.value_of(node.value), self.value_of(node.slice))
        if not isinstance(node, _MADE_OF_PARTS):
            return UNSEEN
        parts = []
        for part in ast.iter_child_nodes(node):
            if isinstance(part, ast.expr):
                parts.append(self.value_of(part))
                if parts[-1] is UNSEEN:
                    return UNSEEN
        return parts

    def variable(self, name: str) -> Any:
        for namespace in self._namespaces:
            if name in namespace:
                return namespace[name]
        return UNSEEN


def arguments_of(function: Any, frame: types.FrameType) -> list[Any]:
    """Return the arguments with which a frame is about to call a C function. Some may be `UNSEEN`."""
    scope = FrameVariables(frame)
    calls = []
    for call in _parsed(frame.f_code.co_filename).calls.get(frame.f_lineno, ()):
        if _last_name(call.func) == function.__name__ or scope.value_of(call.func) is function:
            calls.append(call)
    if not calls:
        return [UNSEEN]
    values = []
    for call in calls:
        # A method from pybind11 is not bound: its receiver is one more argument.
        if isinstance(call.func, ast.Attribute) and not is_bound(function):
            values.append(scope.value_of(call.func.value))
        for argument in call.args:
            values.append(scope.value_of(argument))
        for keyword in call.keywords:
            values.append(scope.value_of(keyword.value))
    # With several such calls on the line, there is no telling whose objects are whose.
    if len(calls) > 1 and not all(map(_is_constant, values)):
        return [UNSEEN]
    return values


def reads_at(frame: types.FrameType) -> list[Read]:
    """Return the attributes that a frame's current line is certain to read."""
    return _parsed(frame.f_code.co_filename).reads.get(frame.f_lineno, [])


@functools.lru_cache(maxsize=32)
def names_handed_on(code: types.CodeType) -> frozenset[str]:
    """Return the names of the attributes that a function passes to others, as in `gradcheck(torch.sin, x)`."""
    last = max(line or 0 for _, line in findlinestarts(code))
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : last]
    return frozenset(_ATTRIBUTE_AS_ARGUMENT.findall("".join(lines)))


@functools.lru_cache(maxsize=32)
def names_given_to_c(file: str) -> frozenset[str]:
    """Return the names of the functions that a file has C code call for it, as in `map(torch.sin, tensors)`."""
    return frozenset(_GIVEN_TO_C.findall("".join(linecache.getlines(file))))


def stored_attribute(holder: Any, name: str) -> Any:
    if holder is UNSEEN:
        return UNSEEN
    value = getattr_static(holder, name, UNSEEN)
    if type(value) is types.MemberDescriptorType and not isinstance(holder, type):
        return getattr(holder, name, UNSEEN)
    if hasattr(type(value), "__get__") and not isinstance(value, _NEVER_RUN):
        return UNSEEN
    return value


def _item(container: Any, key: Any) -> Any:
    if type(container) in (list, tuple, dict) and type(key) in (int, str):
        try:
            return container[key]
        except (LookupError, TypeError):
            return UNSEEN
    return UNSEEN


def _is_constant(value: Any) -> bool:
    return value is None or isinstance(value, (bool, int, float, str, types.ModuleType))


def _last_name(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return node.attr
    return getattr(node, "id", "")


def _copy_of_locals(frame: types.FrameType) -> dict[str, Any]:
    snapshot, code = frame.f_locals, frame.f_code
    variables = dict(snapshot)
    # Python 3.11 and 3.12 keep this snapshot in the frame, where it would keep alive what the test later deletes.
    # It can be emptied once it has been written back.
    if (3, 11) <= sys.version_info < (3, 13) and code.co_flags & CO_OPTIMIZED:
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            snapshot.pop(name, None)
    return variables


class _Lines(NamedTuple):
    calls: dict[int, list[ast.Call]]
    reads: dict[int, list[Read]]


@functools.lru_cache(maxsize=32)
def _parsed(file: str) -> _Lines:
    lines = _Lines({}, {})
    try:
        # Parsing warns of each invalid escape, and the test may be counting its warnings.
        tree = ast.parse(_ESCAPE.sub("__", "".join(linecache.getlines(file))))
    except (SyntaxError, ValueError):
        return lines
    for node, is_certain in _walk(tree, True):
        if isinstance(node, ast.Call):
            # Python gives a call the line of its start or, for a method, of the method's name.
            for line in {node.lineno, node.func.end_lineno or node.lineno}:
                lines.calls.setdefault(line, []).append(node)
        read = _as_read(node)
        if read and is_certain:
            lines.reads.setdefault(node.lineno, []).append(read)
    return lines


def _walk(parent: ast.AST, is_certain: bool) -> Iterator[tuple[ast.expr, bool]]:
    """Yield each expression, and whether it is evaluated whenever its line is reached."""
    for node in ast.iter_child_nodes(parent):
        always = is_certain and not _is_conditional(parent, node)
        if isinstance(node, ast.stmt):
            # `if rare: torch.pi` has both on one line.
            always = node.lineno != getattr(parent, "lineno", 0)
        if isinstance(node, ast.expr):
            yield node, always
        yield from _walk(node, always)


def _is_conditional(parent: ast.AST, node: ast.AST) -> bool:
    if isinstance(parent, ast.BoolOp):
        return node is not parent.values[0]
    if isinstance(parent, (ast.IfExp, ast.Assert)):
        return node is not parent.test
    return isinstance(parent, (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp))


def _as_read(node: ast.expr) -> Read | None:
    if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
        return Read(node.value, node.attr)
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        return Read(None, node.id)
    if isinstance(node, ast.Call) and _last_name(node.func) in ("getattr", "hasattr") and len(node.args) > 1:
        name = node.args[1]
        if isinstance(name, ast.Constant) and isinstance(name.value, str):
            return Read(node.args[0], name.value)
    return None
