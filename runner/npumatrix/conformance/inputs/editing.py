"""What a variation knows of its API, and how it changes a sample.

A variation takes a sample, and yields others that have a further kind of input, the most wanted first. It need not know
whether the API takes them: the first one that the CPU computes is used.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..base.cases import Aspect, Sample
from ..base.tensors import tensors_in
from ..judging.references import Reference, reference_for


@dataclass(frozen=True)
class Traits:
    """What decides the kinds of input that a case gets."""

    api: str
    dtype: torch.dtype
    aspect: Aspect = "forward"
    # The API's first dtype gets every kind. Its main form gets them for each overload, and in pairs.
    is_main_dtype: bool = True
    is_main_form: bool = False
    is_elementwise: bool = False
    in_place: bool = False
    takes_out: bool = False


Variation = Callable[[Sample, Traits], Iterator[Sample]]


def operands(sample: Sample) -> list[torch.Tensor]:
    """Return the tensors that a variation may change."""
    return tensors_in([value for name, value in sample.variables.items() if _is_operand(name)])


def data(sample: Sample, traits: Traits) -> list[torch.Tensor]:
    """Return the operands that are in the test's dtype, unlike most indices and masks."""
    return [tensor for tensor in operands(sample) if tensor.dtype == traits.dtype]


def changed(
    sample: Sample, kind: str, tensors: Iterable[torch.Tensor], change: Callable[[torch.Tensor], torch.Tensor]
) -> Iterator[Sample]:
    """Yield the sample with these tensors changed, unless there are none."""
    replacements = {}
    for tensor in tensors:
        new = change(tensor.detach())
        replacements[id(tensor)] = new.requires_grad_(tensor.requires_grad and new.is_floating_point())
    if replacements:
        variables = {name: _replaced(value, replacements) for name, value in sample.variables.items()}
        yield replace(sample, variables=variables, kinds=sample.kinds | {kind})


def on_cpu(sample: Sample, traits: Traits) -> Reference | None:
    """Return what the CPU computes, or None if it rejects the sample."""
    try:
        return reference_for(sample, traits.dtype)
    except Exception:
        return None


def _is_operand(name: str) -> bool:
    # A module's state and options, and private arguments such as `_random_samples`, are no input.
    return name != "state" and not name.startswith(("option", "_"))


def _replaced(value: Any, replacements: dict[int, torch.Tensor]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_replaced(item, replacements) for item in value)
    return replacements.get(id(value), value)
