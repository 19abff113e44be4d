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


def install() -> None:
    """Make torch and its kin come from the environment. On a CPU run, also make torch_npu absent."""
    on_cpu = os.environ["NPUMATRIX_DEVICE"] == "cpu"
    sys.meta_path.insert(0, _Finder(on_cpu))
    if on_cpu:
        sys.meta_path[sys.meta_path.index(PathFinder)] = _PathFinderWithoutTorchNpu


def demote_checkouts() -> None:
    """Move folders with an unbuilt torch to the end of sys.path, which spawned children inherit without our finder."""
    sys.path.sort(key=_holds_unbuilt_package)


def caused_by_cpu_run(error: BaseException | None) -> bool:
    """Whether an error comes from importing torch_npu on a CPU run."""
    if _PathFinderWithoutTorchNpu not in sys.meta_path:
        return False
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, ModuleNotFoundError) and error.name == "torch_npu":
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
            return None
        if name in INSTALLED:
            return PathFinder.find_spec(name, self._installed)
        if self._on_cpu and name == "torch.accelerator" and (spec := PathFinder.find_spec(name, path)):
            spec.loader = _CpuAcceleratorLoader(name, str(spec.origin))
            return spec
        return None


class _PathFinderWithoutTorchNpu(PathFinder):
    """Finds no torch_npu, so that code for which it is optional carries on, whether it imports it or only asks."""

    @classmethod
    def find_spec(
        cls, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname == "torch_npu":
            return None
        return super().find_spec(fullname, path, target)


class _CpuAcceleratorLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if original := vars(module).get("current_accelerator"):
            vars(module)["current_accelerator"] = _none_outside_torch(original)


def _none_outside_torch(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `current_accelerator`, which in a CUDA build answers "cuda" with no GPU present.

    torch's own callers keep that answer, or they would recurse.
    """

    @functools.wraps(original)
    def current_accelerator(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return original(*args, **kwargs) if caller.partition(".")[0] == "torch" else None

    return current_accelerator
