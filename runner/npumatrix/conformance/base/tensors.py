"""Copies arguments to a device, and results back to the CPU.

Only plain copies run on the device, so that a fault in some other operator is not blamed on the API under test.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch

Casts = Mapping[torch.dtype, torch.dtype]
CPU = torch.device("cpu")
# The most that the chip's kernels take.
MOST_DIMENSIONS = 8


def leaves(value: object) -> Iterator[Any]:
    """Yield all that a value holds, through any lists, tuples and dicts."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def tensors_in(value: object) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def size_of(value: object) -> int:
    """Return how many elements a value's tensors have in all."""
    return sum(tensor.numel() for tensor in tensors_in(value))


def dtypes_in(value: object) -> set[torch.dtype]:
    """Return the dtypes that a value's tensors have, and those that it names."""
    found = set()
    for leaf in leaves(value):
        if isinstance(leaf, torch.Tensor):
            found.add(leaf.dtype)
        elif isinstance(leaf, torch.dtype):
            found.add(leaf)
    return found


def copy_to(value: Any, device: torch.device, casts: Casts) -> Any:
    """Return a copy of an argument on a device. Arguments that name a device or a dtype change with the tensors."""
    if isinstance(value, torch.Tensor):
        return _copy_tensor(value, device, casts.get(value.dtype, value.dtype))
    if isinstance(value, torch.dtype):
        return casts.get(value, value)
    if is_device(value):
        return device
    if isinstance(value, dict):
        return {key: copy_to(item, device, casts) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(copy_to(item, device, casts) for item in value)
    return value


def is_device(value: object) -> bool:
    return isinstance(value, torch.device) or (isinstance(value, str) and value == "cpu")


def fills_its_storage(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()


def storage_of(tensor: torch.Tensor) -> torch.Tensor:
    """Return all the memory behind a tensor, as a flat one."""
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)


def _copy_tensor(tensor: torch.Tensor, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    source = tensor.detach()
    # Casts are made on the CPU, because torch_npu's own turn float64 into float32.
    if source.layout != torch.strided or fills_its_storage(source):
        copy = source.to(CPU, dtype).to(device, copy=True)
    else:
        # `to` would close the gaps of a non-contiguous tensor.
        storage = storage_of(source).to(CPU, dtype).to(device, copy=True)
        copy = storage.as_strided(source.shape, source.stride(), source.storage_offset())
    return copy.requires_grad_() if tensor.requires_grad else copy


def fetch(result: object) -> list[Any]:
    """Return the parts of a result, with tensors and floats as dense tensors on the CPU. This waits for the device."""
    parts = []
    for leaf in leaves(result):
        if isinstance(leaf, torch.Tensor):
            parts.append(_to_cpu(leaf.detach()).to_dense().resolve_conj().resolve_neg())
        elif isinstance(leaf, (float, complex)):
            parts.append(torch.tensor(leaf, dtype=torch.complex128))
        else:
            parts.append(leaf)
    return parts


def _to_cpu(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dim() <= MOST_DIMENSIONS or tensor.layout != torch.strided or tensor.is_contiguous():
        return tensor.cpu()
    # `cpu()` would first close the gaps on the device, with a kernel that refuses so many dimensions.
    return storage_of(tensor).cpu().as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
