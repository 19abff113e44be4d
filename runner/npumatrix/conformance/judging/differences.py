"""Compares two results, each a list of parts as `tensors.fetch` returns them, and describes how they differ."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ..base import dtypes
from .tolerances import Tolerance

Parts = Sequence[Any]


def is_downcast(actual: Parts, expected: Parts) -> bool:
    """Return whether some part has single precision in place of double."""
    for got, wanted in zip(actual, expected):
        if torch.is_tensor(got) and torch.is_tensor(wanted) and dtypes.DOWNCAST.get(wanted.dtype) == got.dtype:
            return True
    return False


def form_difference(actual: Parts, expected: Parts) -> str | None:
    """Describe the first difference in number of parts, shape or dtype. A downcast is none."""
    if len(actual) != len(expected):
        return f"it has {len(actual)} parts, and the CPU's has {len(expected)}"
    for position, (got, wanted) in enumerate(zip(actual, expected)):
        if _form(got) != _form(wanted) and _form(got) != _form(wanted, downcast=True):
            return f"{_name(position, actual)} is {_form(got)}, and the CPU's is {_form(wanted)}"
    return None


def value_difference(actual: Parts, references: Sequence[Parts], tolerance: Tolerance) -> str | None:
    """Describe the largest error of the first part that has one. An element may match any of the references."""
    for position, got in enumerate(actual):
        wanted = [reference[position] for reference in references]
        if torch.is_tensor(got):
            difference = _tensor_difference(got, wanted, tolerance)
        else:
            difference = None if got in wanted else f"is {got!r}, and the CPU's is {wanted[0]!r}"
        if difference:
            return f"{_name(position, actual)} {difference}"
    return None


def _tensor_difference(got: torch.Tensor, references: list[torch.Tensor], tolerance: Tolerance) -> str | None:
    if got.dtype != torch.complex32 and torch.equal(got, references[0].to(got.dtype)):
        return None
    # A wider reference is rounded as the result was, so that both overflow alike.
    references = [reference.to(got.dtype) for reference in references]
    rtol, atol = tolerance.limits(references[0])
    is_right = torch.zeros(got.shape, dtype=torch.bool)
    for reference in references:
        if rtol or atol:
            is_right |= torch.isclose(_exact(got), _exact(reference), rtol=rtol, atol=atol, equal_nan=True)
        else:
            is_right |= (got == reference) | (got.isnan() & reference.isnan())
    if is_right.all():
        return None
    errors = (_exact(got) - _exact(references[0])).abs().nan_to_num(nan=torch.inf, posinf=torch.inf)
    worst = errors.masked_fill(is_right, -1).argmax()
    index = tuple(int(coordinate) for coordinate in torch.unravel_index(worst, got.shape))
    where = f"at {list(index)} " if index else ""
    return (
        f"is off by up to {errors[index].item():.4g}: {where}it is {_number(got[index])}, "
        f"and the CPU's is {_number(references[0][index])} "
        f"({int((~is_right).sum())} of {got.numel()} elements differ; rtol {rtol:.3g}, atol {atol:.3g})"
    )


def _exact(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def _number(element: torch.Tensor) -> str:
    return format(element.item(), ".7g" if dtypes.is_inexact(element.dtype) else "")


def _form(part: object, *, downcast: bool = False) -> str:
    if not isinstance(part, torch.Tensor):
        return f"of type {type(part).__name__}"
    dtype = dtypes.DOWNCAST.get(part.dtype, part.dtype) if downcast else part.dtype
    return f"{dtypes.name_of(dtype)}{list(part.shape)}"


def _name(position: int, parts: Parts) -> str:
    return "the result" if len(parts) == 1 else f"part {position} of the result"
