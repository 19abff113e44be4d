"""Importing a module ahead of the files that need it, and finding out whether it is still safe to fork."""

from __future__ import annotations

import gc
import importlib
import os
import sys
import threading
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import ModuleType

from ..device import chip
from ..private import of_pytest
from . import tree

# Importing this name loads pytest, its plug-ins and ours.
PYTEST = "pytest"
_TORCH_PACKAGES = ("torch", "torch_npu")


@dataclass
class NextImport:
    """The next module that a file would import."""

    module: str
    # What the file has taken with `from module import name` by then, each as "module:name".
    bound_names: set[str]


@dataclass
class Report:
    """How an import went."""

    # Why no task may be forked after it. Empty if all is well.
    obstacle: str = ""
    # The names in torch's other modules that it replaced, each as "module:name".
    rebound: list[str] = field(default_factory=list)


def next_step(imports: Sequence[str]) -> NextImport | None:
    """Return the first of these imports that this process has not done yet, outer packages first."""
    bound_names: set[str] = set()
    for entry in imports:
        module, _, name = entry.partition(":")
        parts = module.split(".")
        for depth in range(1, len(parts) + 1):
            package = ".".join(parts[:depth])
            if package not in sys.modules:
                return NextImport(package, bound_names)
        if name:
            if _is_unloaded_submodule(sys.modules[module], name):
                return NextImport(f"{module}.{name}", bound_names)
            bound_names.add(entry)
    return None


def _is_unloaded_submodule(package: ModuleType, name: str) -> bool:
    members = vars(package)
    if name in members or f"{package.__name__}.{name}" in sys.modules:
        return False
    for folder in members.get("__path__", ()):
        if os.path.isdir(os.path.join(folder, name)) or os.path.isfile(os.path.join(folder, f"{name}.py")):
            return True
    return False


def load(module: str) -> Report:
    """Import a module. Nothing here may compute, since a forked child would inherit a dead thread pool."""
    gc.disable()
    before = _torch_namespaces()
    threads = threading.active_count()
    try:
        importlib.import_module(module)
        if module == PYTEST:
            of_pytest.import_plugins()
            importlib.import_module("npumatrix_inside.testing.session")
    except BaseException as error:
        return Report(f"importing {module} failed: {traceback.format_exception_only(type(error), error)[-1].strip()}")
    if chip.is_started():
        return Report(f"importing {module} starts the device")
    if threading.active_count() > threads or tree.has_children():
        return Report(f"importing {module} starts a thread or a process")
    report = Report(rebound=_rebound_since(before))
    del before
    # The collector would otherwise touch, and so copy, every page in every child.
    gc.freeze()
    gc.enable()
    return report


def _torch_namespaces() -> dict[str, dict[str, object]]:
    namespaces = {}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in _TORCH_PACKAGES and issubclass(type(module), ModuleType):
            namespaces[name] = dict(vars(module))
    return namespaces


def _rebound_since(before: dict[str, dict[str, object]]) -> list[str]:
    rebound = []
    for module, old_members in before.items():
        members = getattr(sys.modules.get(module), "__dict__", {})
        for name, value in old_members.items():
            if members.get(name) is not value:
                rebound.append(f"{module}:{name}")
    return rebound
