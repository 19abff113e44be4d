"""From an API's dotted name to the code that runs when it is called."""

from __future__ import annotations

import difflib
import importlib
import inspect
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

_ABSENT = object()


class Target(NamedTuple):
    api: str
    callee: Any
    # What `self` must be: an instance of this class or, for a callable object, the object itself.
    owner: Any = None

    def accepts(self, receiver: Any) -> bool:
        if self.owner is None or receiver is self.owner:
            return True
        kind = receiver if type in type(receiver).__mro__ else type(receiver)
        return any(base is self.owner for base in kind.__mro__)


class Targets:
    """Finds APIs among the modules that are already loaded: importing one could change a test's outcome."""

    def __init__(self, apis: Iterable[str], aliases: Mapping[str, str], root: str) -> None:
        self.unresolved = set(apis)
        self.by_api: dict[str, list[Target]] = {}
        self._aliases = aliases
        self._root = root
        self._modules_seen = 0
        self._families: dict[type, list[type]] = {}

    def refresh(self) -> bool:
        if not self.unresolved or self._modules_seen == len(sys.modules):
            return False
        self._modules_seen = len(sys.modules)
        known = len(self.by_api)
        for api in list(self.unresolved):
            with suppress(Exception):
                *path, name = _parts(api, self._aliases)
                parent = sys.modules.get(path[0], _ABSENT)
                for depth in range(1, len(path)):
                    parent = sys.modules.get(".".join(path[: depth + 1])) or _member(parent, path[depth])
                if _member(parent, name) is not _ABSENT:
                    self.by_api[api] = list(self._targets(api, parent, name))
                    self.unresolved.remove(api)
        return len(self.by_api) > known

    def _targets(self, api: str, parent: Any, name: str) -> Iterator[Target]:
        member = _member(parent, name)
        if not isinstance(parent, type):
            yield from _callees(api, member, None)
            return
        yield from _callees(api, member, parent)
        if parent not in self._families:
            self._families[parent] = _subclasses(parent)
        for subclass in self._families[parent]:
            # A test's own override says nothing about the library's method.
            module_file = getattr(sys.modules.get(subclass.__module__), "__file__", None) or self._root
            if name in vars(subclass) and not module_file.startswith(self._root):
                yield from _callees(api, vars(subclass)[name], parent)


def missing(apis: Iterable[str], aliases: Mapping[str, str]) -> dict[str, str]:
    """The APIs that do not exist, each with the nearest name that does. This imports freely."""
    absent = {}
    for api in apis:
        parts, written = _parts(api, aliases), api.split(".")
        found: Any = None
        with suppress(Exception):
            for depth, part in enumerate(parts):
                parent, found = found, _import_or_get(found, ".".join(parts[: depth + 1]))
                if found is _ABSENT:
                    close = difflib.get_close_matches(part, dir(parent), n=1) if depth else []
                    absent[api] = ".".join([*written[:depth], *close, *written[depth + 1 :]]) if close else ""
                    break
    return absent


def _import_or_get(parent: Any, path: str) -> Any:
    member = _ABSENT if parent is None else getattr(parent, path.rpartition(".")[2], _ABSENT)
    if member is _ABSENT and (parent is None or hasattr(parent, "__path__")):
        try:
            return importlib.import_module(path)
        except ModuleNotFoundError as error:
            if type(error) is not ModuleNotFoundError or error.name != path:
                raise
    return member


def _parts(api: str, aliases: Mapping[str, str]) -> list[str]:
    package, *rest = api.split(".")
    return [aliases.get(package, package), *rest]


def _member(parent: Any, name: str) -> Any:
    if isinstance(parent, type):
        return inspect.getattr_static(parent, name, _ABSENT)
    if isinstance(parent, types.ModuleType) and name in vars(parent):
        return vars(parent)[name]
    # A package's __getattr__ imports submodules lazily.
    return _ABSENT if parent is _ABSENT or hasattr(parent, "__path__") else getattr(parent, name, _ABSENT)


def _subclasses(kind: type) -> list[type]:
    family: list[type] = type.__subclasses__(kind)
    for member in family:
        family.extend(type.__subclasses__(member))
    return list(dict.fromkeys(family))


def _callees(api: str, member: Any, owner: Any) -> Iterator[Target]:
    if isinstance(member, staticmethod):
        yield from _callees(api, member.__func__, None)
    elif isinstance(member, property):
        yield from _callees(api, member.fget, owner)
    elif isinstance(member, (types.FunctionType, types.MethodDescriptorType, types.GetSetDescriptorType)):
        yield Target(api, member, owner)
    elif isinstance(member, types.BuiltinFunctionType):
        yield Target(api, member)
    elif isinstance(member, type):
        # An instance's calls count too: building nn.ELU involves no device, but using it does.
        for name in ("__init__", "__new__", "__call__"):
            function = getattr(member, name)
            if isinstance(function, types.FunctionType):
                yield Target(api, function, member)
    elif hasattr(member, "__func__"):
        yield from _callees(api, member.__func__, getattr(member, "__self__", owner))
    elif isinstance(call := inspect.getattr_static(type(member), "__call__", None), types.FunctionType):
        yield Target(api, call, member)
    elif hasattr(member, "__wrapped__"):
        yield from _callees(api, member.__wrapped__, owner)
