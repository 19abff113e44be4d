"""Reads the samples of an entry of torch's `op_db`: its ordinary ones, its reference inputs, and its error inputs."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, OpInfo, SampleInput, UnaryUfuncInfo

from ..base.cases import Sample, name_arguments, seed_samples
from ..base.tensors import CPU, copy_to, dtypes_in, size_of, tensors_in
from ..inputs import choosing, large

# How many samples are made to choose from, in the main dtype and in others.
_MADE_IN_MAIN, _MADE_IN_OTHERS = 400, 40
# After these, the reference inputs of an elementwise entry only repeat themselves in other layouts.
_ELEMENTWISE_REFERENCES = 48
# torch's own "large values" begin here.
_LARGE_VALUE = 500
# Only the kernel can find these errors. On a chip that is a device fault, after which nothing else can be tried.
_FOUND_BY_THE_KERNEL = re.compile(r"ind(ex|ices)|bound|target|probabilit|distribution|\bnan\b|\binf\b", re.IGNORECASE)
# Calls that torch's samples lack, and that kernels have got wrong: the input's shape, other arguments, and keywords.
_MORE_CALLS: dict[str, tuple[tuple[int, ...], tuple[Any, ...], dict[str, Any]]] = {
    "nn.functional.max_pool2d": ((2, 3, 7, 8), (), {"kernel_size": (3,), "stride": (2,)}),
    "nn.functional.avg_pool2d": ((2, 3, 7, 8), ((3,), (2,)), {}),
    "nn.functional.avg_pool3d": ((3, 5, 6, 7), (2,), {}),
    "repeat_interleave": ((3, 4), (), {"repeats": 2, "dim": 1, "output_size": 8}),
}


def as_sample(args: Sequence[Any], kwargs: Mapping[str, Any], kinds: Iterable[str] = ()) -> Sample:
    """Return a sample whose call is only the list of arguments, since each form of an entry has its own."""
    return Sample(*name_arguments(args, kwargs), kinds=frozenset(kinds))


def is_elementwise(entry: OpInfo) -> bool:
    return isinstance(entry, (UnaryUfuncInfo, BinaryUfuncInfo)) or _is_tagged_pointwise(entry.name)


@functools.cache
def _is_tagged_pointwise(name: str) -> bool:
    operator = getattr(torch.ops.aten, name.removeprefix("nn.functional.").replace(".", "_"), None)
    overloads = [getattr(operator, overload) for overload in operator.overloads()] if operator else []
    # max, min and equal share the tag with an overload, or with their way of computing.
    return name not in ("max", "min", "equal") and any(torch.Tag.pointwise in overload.tags for overload in overloads)


def valid_samples(entry: OpInfo, dtype: torch.dtype, *, is_main_dtype: bool, requires_grad: bool) -> list[Sample]:
    # Making some samples takes operators that the CPU lacks in half precision.
    made_in = dtype if dtype in entry.supported_dtypes("cpu") else torch.float32
    seed_samples()
    # OpInfo.sample_inputs would inspect the whole stack for each sample.
    inputs = entry.sample_inputs_func(entry, "cpu", made_in, requires_grad)
    samples = [
        _convert(entry, each) for each in itertools.islice(inputs, _MADE_IN_MAIN if is_main_dtype else _MADE_IN_OTHERS)
    ]
    if is_main_dtype and entry.name in _MORE_CALLS:
        shape, args, kwargs = _MORE_CALLS[entry.name]
        samples.append(as_sample((torch.randn(shape, dtype=made_in, requires_grad=requires_grad), *args), kwargs))
    if made_in != dtype:
        return [replace(sample, variables=copy_to(sample.variables, CPU, {made_in: dtype})) for sample in samples]
    # polygamma's reference inputs pass `n` as a keyword, which only op_db's wrapper takes.
    if is_main_dtype and not requires_grad and entry.reference_inputs_func and "polygamma" not in entry.name:
        samples += _reference_samples(entry, dtype)
    return samples


def invalid_samples(entry: OpInfo, dtype: torch.dtype) -> Iterator[Sample]:
    """Yield calls for which the CPU raises an error."""
    seed_samples()
    for found in entry.error_inputs_func(entry, "cpu") if entry.error_inputs_func else ():
        sample = _convert(entry, found.sample_input)
        is_single_precision = dtypes_in(sample.variables).isdisjoint(choosing.TROUBLESOME_DTYPES - {dtype})
        if is_single_precision and not _FOUND_BY_THE_KERNEL.search(found.error_regex or ""):
            yield sample


def _reference_samples(entry: OpInfo, dtype: torch.dtype) -> Iterator[Sample]:
    most = _ELEMENTWISE_REFERENCES if isinstance(entry, (UnaryUfuncInfo, BinaryUfuncInfo)) else _MADE_IN_MAIN
    for found in itertools.islice(entry.reference_inputs_func(entry, "cpu", dtype, False), most):
        sample = _convert(entry, found)
        if size_of(sample.variables) < large.FEWEST_ELEMENTS:
            has_edge_values = any(map(_has_edge_values, tensors_in(sample.variables)))
            yield replace(sample, kinds=sample.kinds | {"edge-values"}) if has_edge_values else sample


def _has_edge_values(tensor: torch.Tensor) -> bool:
    if not tensor.is_floating_point() or tensor.numel() == 0:
        return False
    smallest, largest = map(float, tensor.abs().aminmax())
    return largest < torch.inf and (smallest == 0 or largest > _LARGE_VALUE)


def _convert(entry: OpInfo, found: SampleInput) -> Sample:
    args = (found.input, *found.args)
    kinds = {"broadcast"} if found.broadcasts_input else set()
    if isinstance(entry, BinaryUfuncInfo) and len(args) > 1:
        if not (torch.is_tensor(args[0]) and torch.is_tensor(args[1])):
            kinds = {"scalar"}
        elif args[0].shape != args[1].shape:
            kinds = {"broadcast"}
    return as_sample(args, found.kwargs, kinds)
