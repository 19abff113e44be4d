"""Functions and tensor methods have the CPU's gradients."""

import torch

from . import operators
from .cases import Case
from .reporting import RecordProperty, check, for_each


@for_each(operators.gradient_cases())
def test_gradient(case: Case, device: torch.device, record_property: RecordProperty) -> None:
    check(case, device, record_property)
