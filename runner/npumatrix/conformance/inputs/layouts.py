"""Variations in how a tensor lies in memory. The gaps hold other values of its own, which are valid as indices too."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from ..base.cases import Sample
from .editing import Traits, changed, data, operands

# It is odd, so that the data is not aligned.
_OFFSET = 3


def with_gaps(sample: Sample, _: Traits) -> Iterator[Sample]:
    yield from changed(sample, "non-contiguous", [x for x in operands(sample) if x.numel() > 1], spaced)


def transposed(sample: Sample, _: Traits) -> Iterator[Sample]:
    yield from changed(sample, "non-contiguous", filter(is_matrix, operands(sample)), column_major)


def last_transposed(sample: Sample, _: Traits) -> Iterator[Sample]:
    """Kernels that keep their inputs' strides tend to assume that all have the same."""
    matrices = list(filter(is_matrix, operands(sample)))
    if len(matrices) > 1:
        yield from changed(sample, "non-contiguous", matrices[-1:], column_major)


def with_offset(sample: Sample, _: Traits) -> Iterator[Sample]:
    yield from changed(sample, "offset", [x for x in operands(sample) if x.numel() > 0], shifted)


def expanded(sample: Sample, traits: Traits) -> Iterator[Sample]:
    # Writing to such a tensor has no defined result, and nor has a scatter whose indices repeat.
    if sample.variables.get("inplace") or sample.variables.get("max_norm"):
        return
    readable = data(sample, traits)[traits.in_place :]
    tensors = [x for x in readable if x.dim() > 0 and len(x) > 1]
    yield from changed(sample, "expanded", tensors, lambda x: x[:1].clone().expand(x.shape))


def batch_expanded(sample: Sample, traits: Traits) -> Iterator[Sample]:
    """For APIs to which a matrix of equal rows would be singular."""
    batches = [x for x in data(sample, traits)[traits.in_place :] if x.dim() > 2 and len(x) > 1]
    yield from changed(sample, "expanded", batches, lambda x: x[:1].clone().expand(x.shape))


def channels_last(sample: Sample, _: Traits) -> Iterator[Sample]:
    yield from changed(sample, "channels_last", filter(is_image, operands(sample)), in_channels_last)


def spaced(tensor: torch.Tensor) -> torch.Tensor:
    return torch.stack([tensor, tensor.flip(-1)], dim=-1)[..., 0]


def column_major(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.mT.contiguous().mT


def shifted(tensor: torch.Tensor) -> torch.Tensor:
    flat = tensor.flatten()
    storage = torch.cat([flat[-1:].expand(_OFFSET), flat, flat[:1]])
    return storage[_OFFSET:-1].view(tensor.shape)


def in_channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def is_image(tensor: torch.Tensor) -> bool:
    """Return whether channels_last would lay a tensor out differently."""
    return tensor.dim() in (4, 5) and len(tensor) > 0 and tensor.shape[1] > 1 and tensor.shape[2:].numel() > 1


def is_matrix(tensor: torch.Tensor) -> bool:
    return tensor.dim() > 1 and tensor.numel() > 0 and min(tensor.shape[-2:]) > 1
