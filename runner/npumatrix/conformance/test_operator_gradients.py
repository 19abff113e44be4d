"""Functions and tensor methods have the CPU's gradients."""

import torch

from .apis import operators
from .base.cases import Case
from .reporting.outcomes import RecordProperty, check, for_each


@for_each(operators.gradient_cases())
def test_gradient(case: Case, device: torch.device, record_property: RecordProperty) -> None:
    check(case, device, record_property)
