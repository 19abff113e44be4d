"""Taking a step ahead of the files that open with it, and finding out whether it is still safe to fork."""

from __future__ import annotations

import gc
import importlib
import sys
import threading
import traceback
from dataclasses import dataclass, field
from types import ModuleType

from ..device import chip, gate
from ..private import of_pytest
from . import steps, tree

# Importing this name loads pytest, its plug-ins and ours.
PYTEST = "pytest"
_TORCH_PACKAGES = ("torch", "torch_npu")


@dataclass
class Report:
    """How a step went."""

    # Why no task may be forked after it. Empty if all is well.
    obstacle: str = ""
    # The names in torch's other modules that it replaced, each as "module:name".
    rebound: list[str] = field(default_factory=list)


def load(step: str) -> Report:
    """Take a step. Nothing here may compute, since a forked child would inherit a dead thread pool."""
    gc.disable()
    before = _torch_namespaces()
    threads = threading.active_count()
    failure = ""
    with gate.refusing_to_start() as refusals:
        try:
            steps.take(step)
            if step == PYTEST:
                of_pytest.import_plugins()
                importlib.import_module("npumatrix_inside.testing.session")
        except BaseException as error:
            failure = traceback.format_exception_only(type(error), error)[-1].strip()
    if refusals or chip.is_started():
        return Report(f"{step} starts the device")
    if failure:
        return Report(f"{step} failed: {failure}")
    if threading.active_count() > threads or tree.has_children():
        return Report(f"{step} starts a thread or a process")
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
