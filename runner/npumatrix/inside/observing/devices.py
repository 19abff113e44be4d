"""Which devices the arguments and results of a call are on."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable, Iterator
from typing import Any

_WIDEST, _DEEPEST = 32, 3
_DLPACK_CPU = 1


def devices_of(values: Iterable[Any]) -> set[str]:
    torch = sys.modules.get("torch")
    if not hasattr(getattr(torch, "_C", None), "DisableTorchFunction"):
        return {device for value in values for device in _devices(value, None, _DEEPEST)}
    assert torch is not None
    # Subclasses and modes under test must not see these questions.
    with torch._C.DisableTorchFunction():
        return {device for value in values for device in _devices(value, torch, _DEEPEST)}


def _devices(value: Any, torch: Any, depth: int) -> Iterator[str]:
    kind = type(value)
    if torch and issubclass(kind, (torch.Tensor, torch.Generator)):
        if not any(base.__name__ in ("FakeTensor", "FunctionalTensor") for base in kind.__mro__):
            yield value.device.type
    elif torch and issubclass(kind, torch.nn.Module):
        for tensor in itertools.islice(_tensors_of(value), _WIDEST):
            yield from _devices(tensor, torch, 0)
    elif depth and issubclass(kind, (tuple, list, dict)):
        base: Any = next(base for base in (tuple, list, dict) if issubclass(kind, base))
        for item in itertools.islice(dict.values(value) if base is dict else base.__iter__(value), _WIDEST):
            yield from _devices(item, torch, depth - 1)
    elif hasattr(kind, "__dlpack_device__") and value.__dlpack_device__()[0] == _DLPACK_CPU:
        yield "cpu"


def _tensors_of(module: Any) -> Iterator[Any]:
    """Reads the module's own tables: its methods may be overridden, or unusable while it is being built."""
    modules, seen = [module], {id(module)}
    for current in modules:
        for table in ("_parameters", "_buffers", "_modules"):
            for _, member in vars(current).get(table, {}).items():
                if table != "_modules":
                    yield member
                elif member is not None and id(member) not in seen:
                    seen.add(id(member))
                    modules.append(member)
