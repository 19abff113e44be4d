"""Variations in the shapes of a sample's tensors."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from ..base.cases import Sample
from ..base.tensors import MOST_DIMENSIONS, tensors_in
from . import layouts
from .editing import Traits, changed, data, on_cpu, operands


def empty_batch(sample: Sample, _: Traits) -> Iterator[Sample]:
    yield from _narrowed(sample, "empty", dim=0, size=0)


def empty_channels(sample: Sample, _: Traits) -> Iterator[Sample]:
    if any(x.dim() > 2 for x in operands(sample)):
        yield from _narrowed(sample, "empty", dim=1, size=0)


def empty_rows(sample: Sample, _: Traits) -> Iterator[Sample]:
    if any(x.dim() > 1 for x in operands(sample)):
        yield from _narrowed(sample, "empty", dim=-1, size=0)


def batch_of_one(sample: Sample, _: Traits) -> Iterator[Sample]:
    if any(x.dim() > 1 for x in operands(sample)):
        yield from _narrowed(sample, "size-1", dim=0, size=1)


def rows_of_one(sample: Sample, _: Traits) -> Iterator[Sample]:
    yield from _narrowed(sample, "size-1", dim=-1, size=1)


def zero_dimensions(sample: Sample, traits: Traits) -> Iterator[Sample]:
    def first_element(tensor: torch.Tensor) -> torch.Tensor:
        is_index = tensor.dtype == torch.int64 != traits.dtype
        return tensor.new_zeros(()) if is_index else tensor.flatten()[0].clone()

    yield from changed(sample, "0-d", [x for x in operands(sample) if x.dim() > 0 and x.numel() > 0], first_element)


def others_zero_dimensions(sample: Sample, traits: Traits) -> Iterator[Sample]:
    """Beside a tensor with dimensions, one without them takes little part in type promotion."""
    if traits.is_elementwise:
        others = [x for x in operands(sample)[1:] if x.numel() > 0]
        yield from changed(sample, "0-d", others, lambda x: x.flatten()[0].clone())


def too_many_dimensions(sample: Sample, _: Traits) -> Iterator[Sample]:
    yield from _with_rank(sample, MOST_DIMENSIONS + 1, "over-8-dims")


def channels_last(sample: Sample, traits: Traits) -> Iterator[Sample]:
    """Use a sample's own images, or else give it four dimensions."""
    yield from layouts.channels_last(sample, traits)
    for images in _with_rank(sample, 4, "channels_last"):
        yield from layouts.channels_last(images, traits)


def first_broadcast(sample: Sample, traits: Traits) -> Iterator[Sample]:
    """Kernels often give their result the shape of the first input."""
    yield from _broadcast(sample, traits, 0)


def last_broadcast(sample: Sample, traits: Traits) -> Iterator[Sample]:
    yield from _broadcast(sample, traits, -1)


def _narrowed(sample: Sample, kind: str, *, dim: int, size: int) -> Iterator[Sample]:
    """Shorten a dimension in all tensors that seem to share it, or else in the first alone."""

    def shorten(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.narrow(dim, 0, size).clone(memory_format=torch.contiguous_format)

    tensors = [x for x in operands(sample) if x.dim() > max(dim, 0)]
    sharing = [x for x in tensors if x.shape[dim] == tensors[0].shape[dim] > size]
    yield from changed(sample, kind, sharing, shorten)
    if len(sharing) > 1:
        yield from changed(sample, kind, sharing[:1], shorten)


def _with_rank(sample: Sample, rank: int, kind: str) -> Iterator[Sample]:
    """Add dimensions at the end, which keeps the meaning of `dim=0`, or else at the front, as a batch."""
    tensors = operands(sample)
    present = max((x.dim() for x in tensors), default=0)
    if not 0 < present < rank:
        return
    # Sizes of 2 keep a kernel from squeezing all the new dimensions away.
    added = ((2, 2) + (1,) * rank)[: rank - present]

    def at_the_end(x: torch.Tensor) -> torch.Tensor:
        return x.reshape(*x.shape, *[1] * len(added)).expand(*x.shape, *added).contiguous()

    fullest = [x for x in tensors if x.dim() == present]
    yield from changed(sample, kind, fullest, at_the_end)
    yield from changed(sample, kind, fullest, lambda x: x.expand(*added, *x.shape).contiguous())
    if len(fullest) > 1:
        yield from changed(sample, kind, fullest[:1], lambda x: x.expand(*added, *x.shape).contiguous())


def _broadcast(sample: Sample, traits: Traits, position: int) -> Iterator[Sample]:
    tensors = operands(sample) if traits.is_elementwise else data(sample, traits)
    if len(tensors) < 2 or tensors[position].dim() == 0 or len(tensors[position]) < 2:
        return
    for shrunk in changed(sample, "broadcast", [tensors[position]], lambda x: x[:1].clone()):
        # If the result shrinks too, as for a matrix product of one row, nothing was broadcast.
        if _result_shapes(shrunk, traits) == _result_shapes(sample, traits):
            yield shrunk


def _result_shapes(sample: Sample, traits: Traits) -> list[torch.Size] | None:
    reference = on_cpu(sample, traits)
    return [part.shape for part in tensors_in(reference.parts)] if reference else None
