"""Keeps released names working after they have moved.

A released program may import any public function or class outside `inside/`. When one moves or is renamed, it gets
a line in MOVED, and no trace of it stays in its old module: the import hook below supplies the old name on demand.
"""

import pkgutil
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from operator import attrgetter
from types import ModuleType
from typing import Any

# Old name -> new name, both below `npumatrix`. An old name is "module", "module:name", "module:Class.property" or
# "module:Class.method()". A property or method may now be a plain function that takes the instance first, and
# a new name that starts with a dot is an attribute of the instance.
MOVED = {
    "ascend.host:Host": "ascend.host:AscendHost",
    "config.models:Settings": "config.models:EnvDefaults",
    "contribute.syntax": "subjects.syntax",
    "envs.engine": "envs.docker_engine",
    "execute.allocation:Allocation.ask()": "execute.tasks:ask",
    "execute.allocation:Allocation.perform()": "execute.tasks:perform",
    "execute.allocation:Allocation.server()": "execute.tasks:server_of",
    "execute.engine": "execute.pipeline",
    "execute.hosts:LocalHost.station": ".machine",
    "execute.machine:Machine.host": ".pool.host",
    "execute.machine:Machine.seat()": "execute.machine:Machine.allocate",
    "execute.seat:Seat": "execute.allocation:Allocation",
    "execute.seat": "execute.allocation",
    "execute.station:Station": "execute.machine:Machine",
    "plan.jobs:Setting": "plan.jobs:JobSetting",
    "plan.lists:Disabled": "plan.disabled:Disabled",
    "plan.lists:disabled_on": "plan.disabled:disabled_on",
    "plan.lists:read_disabled": "plan.disabled:read_disabled",
    "plan.materials:Materials": "plan.checkouts:Checkouts",
    "sources.git:Repository": "sources.repository:Repository",
    "store.junit_writer": "report.junit",
    "store.run:Run.problems": "verdict.status:problems",
    "store.run:Run.status": "verdict.status:exit_status",
    "store.run:Run.warnings": "verdict.status:warnings",
    "store.run:Run.why_empty": "verdict.status:why_empty",
    "tools:on_stop": "stopping:on_stop",
    "tools:stopping": "stopping:OUTSIDE_ANY_RUN",
    "tools:stopping_on_signals": "stopping:stopping_on_signals",
    "verdict.signoff:filters_of": "verdict.status:filters_of",
}
_PACKAGE = "npumatrix."
_MODULES_WITH_OLD_NAMES = {_PACKAGE + old.partition(":")[0] for old in MOVED}


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _MODULES_WITH_OLD_NAMES:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None:
            return ModuleSpec(name, _RemovedModuleLoader())
        spec.loader = _LivingModuleLoader(name, str(spec.origin))
        return spec


class _RemovedModuleLoader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        _add_old_names(module)


class _LivingModuleLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_old_names(module)


def _add_old_names(module: ModuleType) -> None:
    """Give a module, and its classes, the names that they once had. Each is looked up only when it is used."""
    own_name = module.__name__.removeprefix(_PACKAGE)

    def find_old_name(name: str) -> object:
        if new := MOVED.get(f"{own_name}:{name}"):
            return _resolve(new)
        if own_name in MOVED and not name.startswith("__"):
            return getattr(_resolve(MOVED[own_name]), name)
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    vars(module)["__getattr__"] = find_old_name
    for old, new in MOVED.items():
        old_module, _, old_name = old.partition(":")
        owner, _, member = old_name.partition(".")
        if old_module == own_name and member:
            setattr(getattr(module, owner), member.removesuffix("()"), _OldMember(new, member.endswith("()")))


class _OldMember:
    """Stands for a method or property that is now another method, another property or a plain function."""

    def __init__(self, new: str, is_method: bool) -> None:
        self._new = new
        self._is_method = is_method

    def __get__(self, instance: object, owner: type) -> object:
        if self._new.startswith("."):
            return self if instance is None else attrgetter(self._new[1:])(instance)
        new = _resolve(self._new)
        if instance is None:
            return new
        bound = new.__get__(instance, owner)
        if self._is_method or not callable(new):
            return bound
        return bound()


def _resolve(name: str) -> Any:
    return pkgutil.resolve_name(_PACKAGE + name)
