"""Turns an API into its targets: the functions that run, or the attribute that is read, when a test uses it."""

from __future__ import annotations

import types
from collections.abc import Iterator
from enum import Enum
from inspect import CO_GENERATOR
from sys import modules
from typing import Any, NamedTuple

from .names import ABSENT, Found, class_member, is_from_transfer_to_npu, missing, original
from .shielded import shield

shield(globals())

__all__ = ["Role", "Target", "TargetFinder", "missing"]

_C_METHODS = (types.MethodDescriptorType, types.ClassMethodDescriptorType)
_USED_THROUGH_SYNTAX = ("__enter__", "__getitem__", "__iter__")


class Role(Enum):
    """What a call of a target shows about its API."""

    WORKS = "works"
    # It makes an object that does the work later, as a constructor does. This counts only if that work is never seen.
    BUILDS = "builds"
    # It is a method of a class that is itself the API. It counts in a test about that class, or one that has built it.
    METHOD = "method"
    # The test has put it in the API's place.
    STUB = "stub"
    # transfer_to_npu has put it in the API's place, and it may or may not do the work.
    SUSPECT = "suspect"
    # It is no function, so it is proven by being read.
    ATTRIBUTE = "attribute"


class Target(NamedTuple):
    api: str
    # A Python or C function; for an attribute, its `Found`.
    callee: Any
    # What `self` must be: an instance of this class, or this very object.
    owner: Any = None
    role: Role = Role.WORKS


class TargetFinder:
    def __init__(self, root: str) -> None:
        self._root = root
        # For each class, by id: the members that its subclasses define anew, by name.
        self._overrides: dict[int, dict[str, list[Any]]] = {}

    def forget_subclasses(self) -> None:
        self._overrides.clear()

    def targets(self, api: str, found: Found) -> list[Target]:
        """Return an API's targets. There are none if its use cannot be seen."""
        parent, name, member = found
        owner = parent if isinstance(parent, type) else None
        if self._is_own(member) and not self._is_own(parent):
            if not hasattr(member, "__wrapped__"):
                return [Target(api, member, owner, Role.STUB)] if type(member) is types.FunctionType else []
            member = member.__wrapped__
        if type(member).__module__ == "unittest.mock":
            return []
        if isinstance(member, type):
            # LazyLinear.cls_to_become holds a class, and building that class is no use of the attribute.
            if owner is not None and "." not in member.__qualname__:
                return [Target(api, found, owner, Role.ATTRIBUTE)]
            return list(self._of_class(api, member))
        targets = list(_of_callable(api, member, owner))
        if not targets and not callable(member):
            targets.append(Target(api, found, owner, Role.ATTRIBUTE))
        if owner is not None:
            for override in self._overrides_in(owner).get(name, ()):
                targets.extend(_of_callable(api, override, owner))
        return targets

    def methods(self, api: str, kind: type) -> list[Target]:
        """Return the targets through which an instance of a class is used."""
        if _forward_of(kind):
            return []
        names = set(_USED_THROUGH_SYNTAX)
        for base in kind.__mro__:
            names.update(name for name in vars(base) if not name.startswith("_"))
        targets = []
        for name in names:
            for target in _of_callable(api, original(class_member(kind, name)), kind):
                if target.owner is kind:
                    targets.append(target._replace(role=Role.METHOD))
        return targets

    def _of_class(self, api: str, kind: type) -> Iterator[Target]:
        for name in ("__init__", "__new__"):
            constructor = original(getattr(kind, name))
            if type(constructor) is types.FunctionType:
                yield Target(api, constructor, kind, Role.BUILDS)
        # Building nn.ELU involves no device, but calling it does.
        call = _forward_of(kind)
        # A lazy module has changed its class by the time that its `forward` runs.
        if call is None or getattr(kind, "cls_to_become", None):
            call = class_member(kind, "__call__")
        if type(call) is types.FunctionType:
            yield Target(api, call, kind)

    def _overrides_in(self, kind: type) -> dict[str, list[Any]]:
        if id(kind) not in self._overrides:
            overrides = self._overrides[id(kind)] = {}
            for subclass in _subclasses(kind):
                # A test's own override says nothing about the library's method.
                if subclass.__module__ in modules and not self._is_own(subclass):
                    for name, member in vars(subclass).items():
                        overrides.setdefault(name, []).append(member)
        return self._overrides[id(kind)]

    def _is_own(self, thing: Any) -> bool:
        """Return whether a function, class or module was defined by the tests' source."""
        if type(thing) is types.FunctionType:
            return thing.__code__.co_filename.startswith(self._root)
        if isinstance(thing, type):
            thing = modules.get(thing.__module__)
        if isinstance(thing, types.ModuleType):
            return str(vars(thing).get("__file__")).startswith(self._root)
        return False


def _of_callable(api: str, member: Any, owner: Any) -> Iterator[Target]:
    """Yield the functions that run when a member is called or, for a property, read."""
    kind = type(member)
    if member is ABSENT:
        return
    if kind is types.FunctionType:
        yield from _of_function(api, member, owner)
    elif kind in _C_METHODS:
        yield Target(api, member, owner)
    elif kind is types.BuiltinFunctionType:
        yield Target(api, member)
    elif kind is staticmethod:
        yield from _of_callable(api, member.__func__, None)
    elif isinstance(member, property) or kind.__name__ in ("cached_property", "lazy_property"):
        getter = getattr(member, "fget", None) or getattr(member, "func", None) or getattr(member, "wrapped", None)
        if type(getter) is types.FunctionType:
            yield Target(api, getter, owner)
    elif hasattr(kind, "__func__"):  # A bound method, a classmethod, or a method from pybind11.
        yield from _of_callable(api, member.__func__, getattr(member, "__self__", owner))
    elif type(class_member(kind, "__call__")) is types.FunctionType:
        yield Target(api, class_member(kind, "__call__"), member)
    elif callable(member) and hasattr(member, "__wrapped__"):
        yield from _of_callable(api, member.__wrapped__, owner)


def _of_function(api: str, function: types.FunctionType, owner: Any) -> Iterator[Target]:
    wrapped = vars(function).get("__wrapped__")
    if is_from_transfer_to_npu(function):
        yield Target(api, function, owner, Role.SUSPECT)
    elif type(wrapped) is types.FunctionType and wrapped.__code__.co_flags & CO_GENERATOR:
        # Under @contextmanager the call itself only makes a generator, which may yet raise.
        yield Target(api, function, owner, Role.BUILDS)
        yield Target(api, wrapped, owner)
    else:
        yield Target(api, function, owner)


def _forward_of(kind: type) -> Any:
    """Return the function that computes for a class of modules, or None for a container or any other class."""
    forward = class_member(kind, "forward")
    if type(forward) is types.FunctionType and "unimplemented" not in forward.__name__:
        return forward
    return None


def _subclasses(kind: type) -> list[type]:
    family: dict[int, type] = {}
    pending: list[type] = type.__subclasses__(kind)
    while pending:
        subclass = pending.pop()
        if id(subclass) not in family:
            family[id(subclass)] = subclass
            pending.extend(type.__subclasses__(subclass))
    return list(family.values())
