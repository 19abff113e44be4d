"""Finds the targets that a running function belongs to, in a time that does not depend on how many there are."""

from __future__ import annotations

import types
from collections.abc import Iterable, Mapping
from inspect import CO_VARARGS
from sys import modules
from typing import Any, NamedTuple

from .names import Found, find, is_bound
from .shielded import shield
from .targets import Role, Target, TargetFinder

shield(globals())


class _Code(NamedTuple):
    # Kept alive, so that its id stays its own.
    code: types.CodeType
    # Decorators and stub factories give many functions one code object. These free variables tell them apart.
    telltales: tuple[str, ...]


class Index:
    """The targets of every API that this process watches."""

    def __init__(self, apis: Iterable[str], aliases: Mapping[str, str], root: str) -> None:
        self.unresolved = set(apis)
        # The profile hook looks into these two for every call: Python code by its id, and C functions by name.
        self.codes: dict[int, _Code] = {}
        self.c_names: set[str] = set()
        self.attributes: dict[str, list[Target]] = {}
        self.aliases = aliases
        self._finder = TargetFinder(root)
        self._found: dict[str, Found] = {}
        self._targets: dict[str, list[Target]] = {}
        # By what identifies a function, then by the id of the owner that it needs.
        self._by_function: dict[object, dict[int, list[Target]]] = {}
        self._up_to_date: set[str] = set()
        self._with_methods: set[str] = set()
        self._modules_seen = 0

    def __len__(self) -> int:
        return len(self._found) + len(self.unresolved)

    def targets_of(self, api: str) -> list[Target]:
        return self._targets.get(api, [])

    def is_invisible(self, api: str) -> bool:
        """Return whether an API exists, and nothing shows a call of it, as with the constructor of a C class."""
        return api in self._found and all(target.role is Role.METHOD for target in self.targets_of(api))

    def keys_of(self, apis: Iterable[str]) -> tuple[set[int], set[str]]:
        """Return the parts of `codes` and `c_names` that belong to some APIs."""
        codes, c_names = set(), set()
        for api in apis:
            for target in self.targets_of(api):
                if type(target.callee) is types.FunctionType:
                    codes.add(id(target.callee.__code__))
                elif target.role is not Role.ATTRIBUTE:
                    c_names.add(target.callee.__name__)
        return codes, c_names

    def refresh(self) -> None:
        """Find the APIs that imports have brought since the last time."""
        if self._modules_seen == len(modules):
            return
        self._modules_seen = len(modules)
        self._finder.forget_subclasses()
        self._up_to_date.clear()
        for api in list(self.unresolved):
            found = find(api, self.aliases)
            if found:
                self._replace(api, found)

    def focus_on(self, api: str) -> None:
        """Bring a test's subject up to date: an import or an earlier test may have replaced it, or added subclasses."""
        found = find(api, self.aliases)
        if found is None:
            if api not in self._found:
                self.unresolved.add(api)
            return
        if api not in self._up_to_date or found.member is not self._found[api].member:
            self._replace(api, found)
            self._up_to_date.add(api)
        self.add_methods(api)

    def add_methods(self, api: str) -> None:
        """Watch the methods of a class that is an API. There are too many to do so for every listed class."""
        member = self._found[api].member
        if isinstance(member, type) and api not in self._with_methods and not self._is_attribute(api):
            self._with_methods.add(api)
            for target in self._finder.methods(api, member):
                self.add(target)

    def add(self, target: Target) -> None:
        self._targets.setdefault(target.api, []).append(target)
        self._list_for(target).append(target)

    def remove(self, target: Target) -> None:
        _discard(self.targets_of(target.api), target)
        _discard(self._list_for(target), target)

    def running_in(self, frame: types.FrameType) -> list[Target]:
        """Return the targets that a Python frame is a call of."""
        code = frame.f_code
        known = self.codes.get(id(code))
        if known is None:
            return []
        key = [id(code)]
        for name in known.telltales:
            key.append(id(frame.f_locals.get(name)))
        by_owner = self._by_function.get(tuple(key))
        if not by_owner:
            return []
        if len(by_owner) == 1 and id(None) in by_owner:
            return by_owner[id(None)]
        return _owned_by(by_owner, _receiver(frame))

    def called_as(self, function: Any) -> list[Target]:
        """Return the targets that a C function, perhaps bound to an object, is."""
        targets = self._by_function.get(id(function), {}).get(id(None), [])
        by_owner = self._by_function.get(function.__name__)
        if by_owner:
            return targets + _owned_by(by_owner, function.__self__)
        return targets

    def _is_attribute(self, api: str) -> bool:
        return any(target.role is Role.ATTRIBUTE for target in self.targets_of(api))

    def _replace(self, api: str, found: Found) -> None:
        for target in self._targets.pop(api, ()):
            _discard(self._list_for(target), target)
        self._with_methods.discard(api)
        self.unresolved.discard(api)
        self._found[api] = found
        try:
            targets = self._finder.targets(api, found)
        except Exception:  # An API can be any object, whose attributes may raise anything. It then reads as unseen.
            return
        for target in targets:
            self.add(target)

    def _list_for(self, target: Target) -> list[Target]:
        """Return the list in which a target is looked up."""
        callee, owner = target.callee, target.owner
        key: object
        if target.role is Role.ATTRIBUTE:
            return self.attributes.setdefault(callee.name, [])
        if type(callee) is types.FunctionType:
            key = self._identify(callee)
        else:
            self.c_names.add(callee.__name__)
            key = callee.__name__
            if owner is None and is_bound(callee):
                owner = callee.__self__
            elif owner is None:
                key = id(callee)
        return self._by_function.setdefault(key, {}).setdefault(id(owner), [])

    def _identify(self, function: types.FunctionType) -> tuple[int, ...]:
        code = function.__code__
        variables = _free_variables(function)
        if id(code) not in self.codes:
            # Others, such as counters and caches, change as the function runs.
            telltales = [name for name, value in variables.items() if callable(value) or type(value) is str]
            self.codes[id(code)] = _Code(code, tuple(telltales))
        key = [id(code)]
        for name in self.codes[id(code)].telltales:
            key.append(id(variables.get(name)))
        return tuple(key)


def _discard(targets: list[Target], target: Target) -> None:
    """Remove a target by identity. Comparing two would run their owners' __eq__."""
    targets[:] = [other for other in targets if other is not target]


def _free_variables(function: types.FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        try:
            variables[name] = cell.cell_contents
        except ValueError:  # It has not been assigned yet.
            continue
    return variables


def _receiver(frame: types.FrameType) -> Any:
    """Return a frame's first argument."""
    code = frame.f_code
    if code.co_argcount:
        return frame.f_locals.get(code.co_varnames[0])
    if code.co_flags & CO_VARARGS:
        starred = frame.f_locals.get(code.co_varnames[code.co_kwonlyargcount])
        if type(starred) is tuple and starred:
            return starred[0]
    return None


def _owned_by(by_owner: dict[int, list[Target]], receiver: Any) -> list[Target]:
    targets = list(by_owner.get(id(None), ()))
    if receiver is None:
        return targets
    owners: tuple[Any, ...] = (receiver, *type(receiver).__mro__)
    if issubclass(type(receiver), type):
        owners = receiver.__mro__
    for owner in owners:
        targets.extend(by_owner.get(id(owner), ()))
    return targets
