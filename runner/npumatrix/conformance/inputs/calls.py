"""Variations in how an API is called: with `out=`, with numbers for tensors, and with one tensor twice."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch

from ..base.cases import Sample
from . import layouts
from .editing import Traits, Variation, on_cpu

# A kernel that leaves `out` as it was, or adds to it, must not go unnoticed.
_STALE_VALUE = 7
# Result -> another dtype that it can be written to.
_OTHER_OUT = {torch.bool: torch.float32, torch.float16: torch.float32, torch.int32: torch.int64}


def _out(
    lay_out: Callable[[torch.Tensor], torch.Tensor] = lambda x: x,
    *,
    kind: str = "out",
    applies: Callable[[torch.Tensor], bool] = lambda x: True,
) -> Variation:
    """Return a variation that gives each result an `out`, which is laid out in this way where that applies."""

    def variation(sample: Sample, traits: Traits) -> Iterator[Sample]:
        reference = on_cpu(sample, traits) if traits.takes_out else None
        if not reference or reference.casts or not all(map(torch.is_tensor, reference.parts)):
            return
        stale = [torch.full(part.shape, _STALE_VALUE, dtype=part.dtype) for part in reference.parts]
        if any(map(applies, stale)):
            outs = tuple(lay_out(x) if applies(x) else x for x in stale)
            variables = {**sample.variables, "out": outs if len(outs) > 1 else outs[0]}
            yield replace(_passing_out(sample, kind), variables=variables)

    return variation


out = _out()
out_to_grow = _out(lambda x: x.new_empty(0), kind="resized", applies=lambda x: x.numel() > 0)
out_to_shrink = _out(lambda x: x.new_full((x.numel() + 1,), _STALE_VALUE), kind="resized")
out_with_gaps = _out(layouts.spaced, kind="non-contiguous", applies=lambda x: x.numel() > 1)
out_transposed = _out(layouts.column_major, kind="non-contiguous", applies=layouts.is_matrix)
out_with_offset = _out(layouts.shifted, kind="offset", applies=lambda x: x.numel() > 0)
out_in_channels_last = _out(layouts.in_channels_last, applies=layouts.is_image, kind="channels_last")
out_of_other_dtype = _out(
    lambda x: x.to(_OTHER_OUT[x.dtype]), kind="mixed-dtypes", applies=lambda x: x.dtype in _OTHER_OUT
)


def out_is_an_input(sample: Sample, traits: Traits) -> Iterator[Sample]:
    """The first input is what the in-place form writes to, so this takes the last."""
    if traits.takes_out and traits.is_elementwise and (names := _data_names(sample, traits)):
        yield _with_setup(_passing_out(sample, "aliased"), f"out = {names[-1]}")


def same_tensor_twice(sample: Sample, traits: Traits) -> Iterator[Sample]:
    names = _data_names(sample, traits)
    if traits.is_elementwise and len(names) > 1:
        variables = {name: value for name, value in sample.variables.items() if name != names[1]}
        aliased = replace(sample, variables=variables, kinds=sample.kinds | {"aliased"})
        yield _with_setup(aliased, f"{names[1]} = {names[0]}")


def number_last(sample: Sample, traits: Traits) -> Iterator[Sample]:
    if traits.is_elementwise:
        names = _data_names(sample, traits)[1:]
        yield from _with_numbers(sample, names[-1:], "scalar")
        if len(names) > 1:
            yield from _with_numbers(sample, names, "scalar")


def number_first(sample: Sample, traits: Traits) -> Iterator[Sample]:
    yield from _with_numbers(sample, _first_of_several(sample, traits), "scalar")


def fraction_last(sample: Sample, traits: Traits) -> Iterator[Sample]:
    """Beside integers, a float decides the dtype in which to compute."""
    names = _data_names(sample, traits)[1:]
    if traits.is_elementwise and names and not (traits.dtype.is_floating_point or traits.dtype.is_complex):
        variables = {**sample.variables, names[-1]: 2.5}
        yield replace(sample, variables=variables, kinds=sample.kinds | {"scalar", "mixed-dtypes"})


def cpu_scalar_last(sample: Sample, traits: Traits) -> Iterator[Sample]:
    """Other APIs than elementwise ones take this only as a value to fill in, which is 0-d in their own samples."""
    names = _data_names(sample, traits)[1:]
    if names and (traits.is_elementwise or (sample.variables[names[-1]].dim() == 0 and "fill" in traits.api)):
        yield from _with_cpu_scalar(sample, traits, names[-1:])


def cpu_scalar_first(sample: Sample, traits: Traits) -> Iterator[Sample]:
    yield from _with_cpu_scalar(sample, traits, _first_of_several(sample, traits))


def _with_cpu_scalar(sample: Sample, traits: Traits, names: Sequence[str]) -> Iterator[Sample]:
    # Variables go to the device, so the tensor is made by the setup.
    for numbered in _with_numbers(sample, names, "cpu-scalar"):
        yield _with_setup(numbered, f"{names[0]} = torch.tensor({names[0]}, dtype={traits.dtype})")


def _with_numbers(sample: Sample, names: Sequence[str], kind: str) -> Iterator[Sample]:
    """Replace tensors by one of their own elements, which is within the operator's domain."""
    if names:
        numbers = {name: sample.variables[name].flatten()[0].item() for name in names}
        yield replace(sample, variables={**sample.variables, **numbers}, kinds=sample.kinds - {"0-d"} | {kind})


def _first_of_several(sample: Sample, traits: Traits) -> list[str]:
    names = _data_names(sample, traits)
    # A method needs its tensor.
    is_function = sample.call.startswith("torch.") and not traits.in_place
    return names[:1] if traits.is_elementwise and is_function and len(names) > 1 else []


def _data_names(sample: Sample, traits: Traits) -> list[str]:
    tensors = {name: value for name, value in sample.variables.items() if torch.is_tensor(value)}
    return [name for name, tensor in tensors.items() if tensor.dtype == traits.dtype and tensor.numel() > 0]


def _passing_out(sample: Sample, kind: str) -> Sample:
    return replace(sample, call=sample.call.removesuffix(")") + ", out=out)", kinds=sample.kinds | {"out", kind})


def _with_setup(sample: Sample, statement: str) -> Sample:
    return replace(sample, setup=f"{statement}\n{sample.setup}".rstrip())
