"""The steps of a file's opening, which servers take before they fork. Each is a string, in one of these forms.

torch.nn                    import torch.nn
torch:nn                    from torch import nn
QUEUE=('1')                 os.environ["QUEUE"] = "1"
torch:cuda.one=(True)       torch.cuda.one = True
torch:cuda.one=torch:other  torch.cuda.one = torch.other
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType

# The file makes each assignment once more, after all its imports. That is harmless for a module's plain attribute,
# and for this option, which torch_npu only stores.
_REPEATABLE = ("allow_internal_format",)

# The assignments that this process has made, each with the attributes that it involves.
_assigned: dict[str, list[str]] = {}


@dataclass
class NextStep:
    step: str
    # What the file has taken from modules or set in them by then, each as "module:name".
    bound_names: set[str]


def sets_variable(step: str) -> bool:
    target, is_assignment, _ = step.partition("=")
    return bool(is_assignment) and ":" not in target


def next_step(steps: Sequence[str]) -> NextStep | None:
    """Return the first of these steps that this process has not taken yet. Outer packages are imported first."""
    bound_names: set[str] = set()
    for step in steps:
        if "=" in step:
            if step not in _assigned:
                return NextStep(step, bound_names)
            bound_names.update(_assigned[step])
        elif module := _unloaded_module(step):
            return NextStep(module, bound_names)
        elif ":" in step:
            bound_names.add(step)
    return None


def take(step: str) -> None:
    """Take a step that `next_step` has returned."""
    target, is_assignment, source = step.partition("=")
    if not is_assignment:
        importlib.import_module(step)
        return
    involved = [_place_of(part) for part in (target, source) if ":" in part and not part.startswith("(")]
    value = eval(source, {}) if source.startswith("(") else getattr(*involved[-1])
    if sets_variable(step):
        os.environ[target] = value
    elif type(involved[0][0]) is ModuleType or involved[0][1] in _REPEATABLE:
        setattr(*involved[0], value)
    else:
        raise ValueError("it may not be safe to repeat")
    _assigned[step] = [f"{getattr(owner, '__name__', '')}:{name}" for owner, name in involved]


def _place_of(attribute: str) -> tuple[object, str]:
    """Return the owner and the name of "module:path"."""
    module, _, path = attribute.partition(":")
    *owners, name = path.split(".")
    return functools.reduce(getattr, owners, sys.modules[module]), name


def _unloaded_module(step: str) -> str:
    module, _, name = step.partition(":")
    parts = module.split(".")
    for depth in range(1, len(parts) + 1):
        package = ".".join(parts[:depth])
        if package not in sys.modules:
            return package
    return f"{module}.{name}" if name and _is_unloaded_submodule(sys.modules[module], name) else ""


def _is_unloaded_submodule(package: ModuleType, name: str) -> bool:
    members = vars(package)
    if name in members or f"{package.__name__}.{name}" in sys.modules:
        return False
    for folder in members.get("__path__", ()):
        if os.path.isdir(os.path.join(folder, name)) or os.path.isfile(os.path.join(folder, f"{name}.py")):
            return True
    return False
