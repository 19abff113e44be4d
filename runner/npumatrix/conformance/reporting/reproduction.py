"""Writes a sample out as a script of plain torch, for a bug report."""

from __future__ import annotations

import textwrap
from typing import Any

import torch

from ..base import dtypes
from ..base.cases import Sample
from ..base.tensors import Casts, fills_its_storage, is_device, storage_of, tensors_in

# The most elements that a script spells out. Larger tensors get random values of the same range.
_MAX_ELEMENTS = 160
_SCRIPT = """\
from math import inf, nan
import torch, torch_npu

def run(device, dtype={dtype}):
    torch.manual_seed(0)
{body}

print(run("npu"))
print(run({reference}))"""


def describe(sample: Sample) -> str:
    """Return a sample in one line, with each tensor as its dtype and shape."""
    return ", ".join(f"{name}={_summary(value)}" for name, value in sample.variables.items() if name != "device")


def script(sample: Sample, dtype: torch.dtype, casts: Casts) -> str:
    """Return a script that prints the device's result, and then the CPU's reference."""
    writer = _Writer(dtype, tensors_in(sample.variables))
    lines = []
    for name, value in sample.variables.items():
        source = writer.source(value)
        if source != name:
            lines.append(f"{name} = {source}")
    # A variable named `dtype` goes last, as it would hide the script's parameter from the lines below it.
    lines.sort(key=lambda line: line.startswith("dtype = "))
    lines += [*sample.setup.splitlines(), f"return {sample.call}"]
    reference = f'"cpu", {casts[dtype]}' if casts else '"cpu"'
    return _SCRIPT.format(dtype=dtype, body=textwrap.indent("\n".join(lines), "    "), reference=reference)


def _summary(value: object) -> str:
    if isinstance(value, torch.Tensor):
        return f"{dtypes.name_of(value.dtype)}{list(value.shape)}{_layout(value)}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_summary(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(map(_summary, value)) + "]"
    return repr(value)


def _layout(tensor: torch.Tensor) -> str:
    if tensor.layout != torch.strided:
        return ""
    if not tensor.is_contiguous():
        return f" (strides {list(tensor.stride())})"
    return f" (offset {tensor.storage_offset()})" if tensor.storage_offset() else ""


class _Writer:
    """Writes values as source code, in which the test's dtype is `dtype` and the device is `device`."""

    def __init__(self, dtype: torch.dtype, tensors: list[torch.Tensor]) -> None:
        self._dtype = dtype
        # Small tensors come first, as they are often indices or lengths that random values cannot replace.
        self._spelled_out = set()
        elements = 0
        for tensor in sorted(tensors, key=_stored_elements):
            elements += _stored_elements(tensor)
            if elements <= _MAX_ELEMENTS:
                self._spelled_out.add(id(tensor))

    def source(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return self._tensor(value) + (".requires_grad_()" if value.requires_grad else "")
        if is_device(value):
            return "device"
        if value is self._dtype:
            return "dtype"
        if isinstance(value, complex):
            return f"complex({value.real}, {value.imag})"
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key!r}: {self.source(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(map(self.source, value)) + "]"
        if isinstance(value, tuple):
            return "(" + ", ".join(map(self.source, value)) + (",)" if len(value) == 1 else ")")
        if callable(value) and hasattr(torch.nn.functional, getattr(value, "__name__", "")):
            return f"torch.nn.functional.{value.__name__}"
        if isinstance(value, torch.nn.Module):
            return f"torch.nn.{value}"
        return repr(value)

    def _tensor(self, tensor: torch.Tensor) -> str:
        is_spelled_out = id(tensor) in self._spelled_out
        tensor = tensor.detach()
        if tensor.layout != torch.strided:
            return f"{self._elements(tensor.to_dense(), is_spelled_out)}.to_sparse(layout={tensor.layout}).to(device)"
        if fills_its_storage(tensor):
            return f"{self._elements(tensor, is_spelled_out)}.to(device)"
        layout = f"{list(tensor.shape)}, {list(tensor.stride())}, {tensor.storage_offset()}"
        return f"{self._elements(storage_of(tensor), is_spelled_out)}.to(device).as_strided({layout})"

    def _elements(self, tensor: torch.Tensor, is_spelled_out: bool) -> str:
        shape = list(tensor.shape)
        if tensor.numel() == 0:
            source = f"torch.empty({shape}, dtype={tensor.dtype})"
        elif is_spelled_out:
            source = f"torch.tensor({self.source(_short_values(tensor))}, dtype={tensor.dtype})"
        else:
            source = f'torch.testing.make_tensor({shape}, dtype={tensor.dtype}, device="cpu"{_range_of(tensor)})'
            source += self._non_finite(tensor)
        # The reference gets the same rounded values, in its wider dtype.
        return source + (".to(dtype)" if tensor.dtype == self._dtype and self._dtype in dtypes.WIDER else "")

    def _non_finite(self, tensor: torch.Tensor) -> str:
        """Return the call that puts a tensor's NaNs and infinities into its random stand-in."""
        positions = tensor.flatten().isfinite().logical_not().nonzero().flatten()[:_MAX_ELEMENTS]
        if len(positions) == 0:
            return ""
        special = self.source(tensor.take(positions).tolist())
        return f".put(torch.tensor({positions.tolist()}), torch.tensor({special}, dtype={tensor.dtype}))"


def _stored_elements(tensor: torch.Tensor) -> int:
    return storage_of(tensor).numel() if tensor.layout == torch.strided else tensor.numel()


def _short_values(tensor: torch.Tensor) -> Any:
    """Return a tensor's elements as nested lists, with no more digits than its dtype holds."""
    if tensor.dim() > 0:
        return [_short_values(row) for row in tensor]
    value = tensor.item()
    if isinstance(value, float):
        for digits in range(3, 17):
            short = float(f"{value:.{digits}g}")
            if torch.tensor(short, dtype=tensor.dtype) == tensor:
                return short
    return value


def _range_of(tensor: torch.Tensor) -> str:
    finite = tensor[tensor.isfinite()]
    if tensor.is_complex() or tensor.dtype == torch.bool or finite.numel() == 0:
        return ""
    low, high = finite.min().item(), finite.max().item()
    if tensor.is_floating_point():
        return f", low={low:.4g}, high={high:.4g}"
    return f", low={low}, high={high + 1}"
