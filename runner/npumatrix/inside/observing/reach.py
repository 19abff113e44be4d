"""Whether a test could call an API itself, judged from the names in its code. Watching one that cannot is waste."""

from __future__ import annotations

import inspect
import types
from collections.abc import Collection, Iterator
from typing import Any

_SET_UP = ("setUp", "setUpClass", "setup_method", "setup_class")


def may_call(item: Any, names: Collection[str], root: str) -> bool:
    owner = getattr(item, "cls", None)
    home = owner or getattr(item, "module", None)
    function = inspect.getattr_static(home, getattr(item, "originalname", ""), None)
    function = inspect.unwrap(function) if isinstance(function, types.FunctionType) else None
    if not isinstance(function, types.FunctionType) or function.__closure__ or not _is_own(function, root):
        return True
    if function.__code__.co_argcount > bool(owner):
        return True  # a fixture or parameter could be anything
    pending: list[Any] = [function, *(inspect.getattr_static(owner, name, None) for name in _SET_UP)]
    seen = set()
    while pending:
        thing = pending.pop()
        if id(thing) in seen:
            continue
        seen.add(id(thing))
        if _name_of(thing) in names:
            return True
        pending += _parts(thing, owner, root)
    return False


def _name_of(thing: Any) -> str:
    """An import under another name is known by its own."""
    if type(thing) is str:
        return thing
    named = (types.FunctionType, types.BuiltinFunctionType, type)
    return str(thing.__name__) if issubclass(type(thing), named) else ""


def _parts(thing: Any, owner: type | None, root: str) -> Iterator[Any]:
    """What it refers to, as long as that is the source's own."""
    kind = type(thing)
    if kind is types.FunctionType:
        yield getattr(thing, "__wrapped__", None)
        for name in _names_in(thing.__code__) if _is_own(thing, root) else ():
            yield from (
                name,
                thing.__globals__.get(name),
                *(vars(base).get(name) for base in getattr(owner, "__mro__", ())),
            )
    elif kind in (staticmethod, classmethod):
        yield thing.__func__
    elif kind in (list, tuple, set, dict):
        yield from thing.values() if kind is dict else thing
    elif issubclass(kind, type):
        yield from (
            member for member in vars(thing).values() if type(member) is types.FunctionType and _is_own(member, root)
        )
    elif kind is types.ModuleType and str(vars(thing).get("__file__")).startswith(root):
        yield from (member for name, member in vars(thing).items() if not name.startswith("__"))


def _is_own(function: types.FunctionType, root: str) -> bool:
    return function.__code__.co_filename.startswith(root)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):
            yield constant
