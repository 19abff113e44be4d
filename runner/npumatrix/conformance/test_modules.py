"""Modules give the CPU's values and gradients."""

import torch

from .apis import modules
from .base.cases import Case
from .reporting.outcomes import RecordProperty, check, for_each


@for_each(modules.forward_cases())
def test_forward(case: Case, device: torch.device, record_property: RecordProperty) -> None:
    check(case, device, record_property)


@for_each(modules.gradient_cases())
def test_gradient(case: Case, device: torch.device, record_property: RecordProperty) -> None:
    check(case, device, record_property)
