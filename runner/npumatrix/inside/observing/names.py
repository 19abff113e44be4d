"""Finds the object behind an API's dotted name."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable, Mapping
from dis import get_instructions
from sys import modules
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from ..private.of_torch import TRANSFER_TO_NPU
from .shielded import shield

shield(globals())

ABSENT: Any = object()
# Stands for an attribute that a class's instances have, and the class itself does not.
SET_ON_INSTANCES: Any = object()


class Found(NamedTuple):
    # The module, class or object that has the API as its member `name`.
    parent: Any
    name: str
    member: Any


def find(api: str, aliases: Mapping[str, str]) -> Found | None:
    """Look for an API among the modules that are already loaded. Importing one could change a test's outcome."""
    *path, name = _parts(api, aliases)
    try:
        parent = _follow(path)
        member = _member(parent, name)
    except Exception:  # An object's __getattr__ may raise anything.
        return None
    if member is ABSENT:
        return None
    return Found(parent, name, member)


def missing(apis: Iterable[str], aliases: Mapping[str, str]) -> dict[str, str]:
    """Return the APIs that do not exist, each with the nearest name that does, or "". This imports freely."""
    absent = {}
    for api in apis:
        try:
            suggestion = _suggest_if_absent(api, aliases)
        except Exception:  # A module that fails to import may well have the API.
            continue
        if suggestion is not None:
            absent[api] = suggestion
    return absent


def class_member(kind: type, name: str) -> Any:
    """Return a class's member as it is stored, without running a descriptor."""
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return ABSENT


def original(member: Any) -> Any:
    """Return torch's own class or function, where transfer_to_npu has put one before it that renames devices."""
    while isinstance(member, type) and member.__module__ == TRANSFER_TO_NPU:
        member = member.__base__
    while is_from_transfer_to_npu(member) and hasattr(member, "__wrapped__"):
        member = member.__wrapped__
    return member


def is_from_transfer_to_npu(member: Any) -> bool:
    return type(member) is FunctionType and member.__globals__.get("__name__") == TRANSFER_TO_NPU


def is_bound(function: Any) -> bool:
    """Return whether a C function is a method of an object or class, which is made anew each time it is looked up."""
    receiver = getattr(function, "__self__", None)
    if receiver is None or isinstance(receiver, ModuleType):
        return False
    return hasattr(receiver, function.__name__)


def _parts(api: str, aliases: Mapping[str, str]) -> list[str]:
    package, *rest = api.split(".")
    return [aliases.get(package, package), *rest]


def _follow(path: list[str]) -> Any:
    if not path:
        return ABSENT
    module = modules.get(".".join(path))
    if module is not None:
        return module
    return _member(_follow(path[:-1]), path[-1])


def _member(parent: Any, name: str) -> Any:
    if parent is ABSENT:
        return ABSENT
    if isinstance(parent, type):
        member = class_member(parent, name)
        if member is ABSENT and _is_set_on_instances(parent, name):
            return SET_ON_INSTANCES
        return original(member)
    if isinstance(parent, ModuleType):
        if name in vars(parent):
            return original(vars(parent)[name])
        # A package's __getattr__ imports submodules lazily.
        if "__path__" in vars(parent) and type(parent) is ModuleType:
            return ABSENT
    return original(getattr(parent, name, ABSENT))


def _is_set_on_instances(kind: type, name: str) -> bool:
    for base in kind.__mro__:
        if name in vars(base).get("__annotations__", ()):
            return True
        for method in vars(base).values():
            if type(method) is FunctionType and _assigns_to_self(method, name):
                return True
    return False


def _assigns_to_self(method: FunctionType, name: str) -> bool:
    if name not in method.__code__.co_names:
        return False
    previous = None
    for instruction in get_instructions(method):
        if instruction.opname == "STORE_ATTR" and instruction.argval == name and previous == "self":
            return True
        previous = instruction.argval
        if type(previous) is tuple and previous:  # From Python 3.13, one instruction loads two variables.
            previous = previous[-1]
    return False


def _suggest_if_absent(api: str, aliases: Mapping[str, str]) -> str | None:
    parts, written = _parts(api, aliases), api.split(".")
    found = None
    for depth in range(len(parts)):
        parent = found
        found = _get_or_import(parent, ".".join(parts[: depth + 1]))
        if found is SET_ON_INSTANCES:
            return None
        if found is not ABSENT:
            continue
        if parent is None:
            return ""
        close = difflib.get_close_matches(parts[depth], dir(parent), n=1)
        if not close:
            return ""
        return ".".join([*written[:depth], *close, *written[depth + 1 :]])
    return None


def _get_or_import(parent: Any, path: str) -> Any:
    name = path.rpartition(".")[2]
    if parent is not None:
        member = getattr(parent, name, ABSENT)
        if member is ABSENT and isinstance(parent, type):
            return _member(parent, name)
        if member is not ABSENT or not hasattr(parent, "__path__"):
            return member
    try:
        return importlib.import_module(path)
    except ModuleNotFoundError as error:
        if type(error) is not ModuleNotFoundError or error.name != path:
            raise
    return ABSENT
