"""Variations in the values and dtypes of a sample's tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import torch

from ..base import dtypes
from ..base.cases import Sample
from ..base.tensors import dtypes_in
from .editing import Traits, changed, data

# The dtypes that are mixed with each: one that wins the promotion where there is one, and one of another category.
_PARTNERS = {
    torch.float32: (torch.float16, torch.int32),
    torch.float16: (torch.float32, torch.int64),
    torch.bfloat16: (torch.float32, torch.float16),
    torch.complex64: (torch.float32,),
    torch.uint8: (torch.int8,),
    torch.int8: (torch.int32,),
    torch.int16: (torch.float16,),
    torch.int32: (torch.int64, torch.float32),
    torch.int64: (torch.int32, torch.float32),
    torch.bool: (torch.int32, torch.float32),
}
# A kernel that computes these in floating point loses their last bit.
_BEYOND_FLOATS = {torch.int32: 2**24 + 1, torch.int64: 2**53 + 1}


def with_nan(sample: Sample, traits: Traits) -> Iterator[Sample]:
    yield from _with_special(sample, traits, "nan", math.nan)


def with_inf(sample: Sample, traits: Traits) -> Iterator[Sample]:
    yield from _with_special(sample, traits, "inf", math.inf)


def with_edge_values(sample: Sample, traits: Traits) -> Iterator[Sample]:
    tensors = [x for x in data(sample, traits) if x.numel() > 3]
    if _may_cast_to_integers(sample, traits):
        return
    if traits.dtype.is_floating_point:
        yield from changed(sample, "edge-values", tensors, _halves_and_ties)
    elif traits.dtype in _BEYOND_FLOATS:
        # Further integers are often divisors, shifts or indices.
        yield from changed(sample, "edge-values", tensors[:1], _large_integers)


def mixed(sample: Sample, traits: Traits) -> Iterator[Sample]:
    yield from _mixed(sample, traits, 0)


def mixed_again(sample: Sample, traits: Traits) -> Iterator[Sample]:
    yield from _mixed(sample, traits, 1)


def _mixed(sample: Sample, traits: Traits, choice: int) -> Iterator[Sample]:
    """Cast all data but the first tensor, whose dtype kernels wrongly give to their result."""
    for partner in _PARTNERS.get(traits.dtype, ())[choice : choice + 1]:
        others = data(sample, traits)[1:]
        yield from changed(sample, "mixed-dtypes", others, lambda x, dtype=partner: x.to(dtype))  # type: ignore[misc]


def _with_special(sample: Sample, traits: Traits, kind: str, value: float) -> Iterator[Sample]:
    """Put a value where only one tensor has it, and where all have it. Most elements stay as they are."""
    if not traits.dtype.is_floating_point or _may_cast_to_integers(sample, traits):
        return
    own_positions = itertools.count(1)

    def change(tensor: torch.Tensor) -> torch.Tensor:
        flat = tensor.flatten().clone()
        flat[-1] = -value
        flat[next(own_positions) % (len(flat) - 1)] = value
        return flat.view(tensor.shape)

    yield from changed(sample, kind, [x for x in data(sample, traits) if x.numel() > 2], change)


def _halves_and_ties(tensor: torch.Tensor) -> torch.Tensor:
    flat = (tensor.flatten() * 2).round() / 2
    flat[:3] = torch.tensor([0, 1, -0.5])
    flat[-1] = flat.max()
    return flat.view(tensor.shape)


def _large_integers(tensor: torch.Tensor) -> torch.Tensor:
    large = _BEYOND_FLOATS[tensor.dtype]
    flat = tensor.flatten().clone()
    flat[:4] = torch.tensor([large - 1, large, -large, 0])
    return flat.view(tensor.shape)


def _may_cast_to_integers(sample: Sample, traits: Traits) -> bool:
    """A value that the integer cannot hold has no defined result."""
    named = dtypes_in([value for value in sample.variables.values() if isinstance(value, torch.dtype)])
    return any(not dtypes.is_inexact(dtype) for dtype in named - {traits.dtype})
