"""Finds the kinds of input that torch's own samples have, and chooses the few that cover the most."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from ..base import dtypes
from ..base.cases import Sample
from ..base.tensors import MOST_DIMENSIONS, dtypes_in, leaves, size_of, tensors_in
from .large import FEWEST_ELEMENTS

# The chip refuses or downcasts these nearly everywhere, so they stay out of the tests of other dtypes.
TROUBLESOME_DTYPES = {torch.float64, torch.complex32, *dtypes.COMPLEX}
# Indices and masks do not make a sample's dtypes mixed.
_INDICES = {torch.int64, torch.bool}
_CHANNELS_LAST = (torch.channels_last, torch.channels_last_3d)


class _Coverage(NamedTuple):
    """What some samples try, from the most telling to the least."""

    # Such as "dim is negative", or "arg0 has 3 dimensions".
    features: set[object]
    pairs: set[object]
    exact_options: set[object]


def choose(candidates: Iterable[Sample], dtype: torch.dtype, count: int) -> list[Sample]:
    """Return up to `count` samples of a dtype, with their kinds. The first is the largest ordinary one."""
    samples = [replace(sample, kinds=sample.kinds | kinds_of(sample, dtype)) for sample in _relevant(candidates, dtype)]
    samples.sort(key=lambda sample: (len(sample.kinds), -size_of(sample.variables)))
    return most_varied(samples, count)


def most_varied(samples: list[Sample], count: int) -> list[Sample]:
    """Return the first sample, and then each time the one that adds the most, for as long as any adds something."""
    if len(samples) < 2:
        return samples
    uncovered = list(map(_coverage_of, samples))
    chosen: list[Sample] = []
    best = 0
    while len(chosen) < count and any(uncovered[best]):
        chosen.append(samples[best])
        covered = uncovered[best]
        uncovered = [_Coverage(*map(set.difference, each, covered)) for each in uncovered]
        best = max(range(len(samples)), key=lambda position: tuple(map(len, uncovered[position])))
    return chosen


def kinds_of(sample: Sample, dtype: torch.dtype) -> frozenset[str]:
    """Return the kinds that show in a sample's variables. Others, such as "broadcast", depend on the API."""
    kinds = set()
    if not dtypes_in(sample.variables) <= {dtype, *_INDICES}:
        kinds.add("mixed-dtypes")
    for leaf in leaves(sample.variables):
        if isinstance(leaf, torch.memory_format) and leaf in _CHANNELS_LAST:
            kinds.add("channels_last")
        elif isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided:
            kinds.update(_kinds_of_tensor(leaf.detach()))
    return frozenset(kinds)


def _kinds_of_tensor(tensor: torch.Tensor) -> Iterator[str]:
    if tensor.dim() == 0:
        yield "0-d"
    if tensor.dim() > MOST_DIMENSIONS:
        yield "over-8-dims"
    if tensor.numel() == 0:
        yield "empty"
        return
    if tensor.numel() >= FEWEST_ELEMENTS:
        yield "large"
    if tensor.storage_offset():
        yield "offset"
    if not tensor.is_contiguous():
        yield _layout_of(tensor)
    if tensor.is_floating_point() and not math.isfinite(tensor.sum()):
        yield from (kind for kind, found in (("nan", tensor.isnan()), ("inf", tensor.isinf())) if found.any())


def _layout_of(scattered: torch.Tensor) -> str:
    if any(stride == 0 and size > 1 for stride, size in zip(scattered.stride(), scattered.shape)):
        return "expanded"
    if any(scattered.is_contiguous(memory_format=each) for each in _CHANNELS_LAST):
        return "channels_last"
    return "non-contiguous"


def _relevant(candidates: Iterable[Sample], dtype: torch.dtype) -> list[Sample]:
    """Return the samples that say something about a dtype."""
    in_dtype = [sample for sample in candidates if dtype in dtypes_in(sample.variables)]
    troublesome = TROUBLESOME_DTYPES - {dtype}
    return [sample for sample in in_dtype if troublesome.isdisjoint(dtypes_in(sample.variables))] or in_dtype


def _coverage_of(sample: Sample) -> _Coverage:
    features: list[object] = [(name, _class_of(value)) for name, value in sample.variables.items()]
    features += [tuple(sample.variables), *sorted(sample.kinds)]
    exact = {(name, repr(value)) for name, value in sample.variables.items() if not tensors_in(value)}
    return _Coverage(set(features), set(itertools.combinations(features, 2)), set(exact))


def _class_of(value: Any) -> object:
    """Return what a value has in common with those that take the same path through a kernel."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.dim(), 0 in value.shape, 1 in value.shape
    if isinstance(value, (list, tuple)):
        return len(value), frozenset(map(_class_of, value))
    if type(value) in (int, float):
        is_special = value in (0, 1) or not math.isfinite(value)
        return repr(value) if is_special else (type(value), value < 0, value % 1 == 0)
    if value is None or isinstance(value, (bool, str, torch.dtype, torch.memory_format)):
        return repr(value)
    return type(value)
