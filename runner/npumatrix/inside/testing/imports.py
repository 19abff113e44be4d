"""Which torch a test imports, and what it finds on a CPU reference run."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

INSTALLED = ("torch", "torch_npu", "torchgen", "functorch")
NEEDS_NPU = "imports torch_npu, and this is a CPU run"


class NeedsNpuError(ModuleNotFoundError):
    """An ImportError, so that code for which torch_npu is optional carries on."""


def install() -> None:
    sys.meta_path.insert(0, _Finder(os.environ["NPUMATRIX_DEVICE"] == "cpu"))


def demote_checkouts() -> None:
    """Spawned children inherit sys.path but not the finder, so folders with an unbuilt torch go last."""
    sys.path.sort(key=_holds_unbuilt_package)


def caused_by_cpu_run(error: BaseException | None) -> bool:
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, NeedsNpuError):
            return True
        seen.add(id(error))
        error = error.__cause__
    return False


def _holds_unbuilt_package(folder: str) -> bool:
    outside = not os.path.abspath(folder).startswith(sys.prefix)
    return outside and any(os.path.isfile(os.path.join(folder, name, "__init__.py")) for name in INSTALLED)


class _Finder:
    def __init__(self, on_cpu: bool) -> None:
        self._on_cpu = on_cpu
        self._installed = [folder for folder in sys.path if folder.startswith(sys.prefix)]

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if self._on_cpu and name == "torch_npu":
            return ModuleSpec(name, _Refusal())  # type: ignore[arg-type]
        if name in INSTALLED:
            return PathFinder.find_spec(name, self._installed)
        if self._on_cpu and name == "torch.accelerator" and (spec := PathFinder.find_spec(name, path)):
            spec.loader = _CpuAcceleratorLoader(name, str(spec.origin))
            return spec
        return None


class _Refusal:
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        raise NeedsNpuError(NEEDS_NPU, name=spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """Never reached, but the import system looks for it."""


class _CpuAcceleratorLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if original := vars(module).get("current_accelerator"):
            vars(module)["current_accelerator"] = _none_outside_torch(original)


def _none_outside_torch(original: Callable[..., Any]) -> Callable[..., Any]:
    """A CUDA build answers "cuda" with no GPU present. torch's own callers keep that answer, or they would recurse."""

    @functools.wraps(original)
    def current_accelerator(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return original(*args, **kwargs) if caller.partition(".")[0] == "torch" else None

    return current_accelerator
