"""Functions and tensor methods give the CPU's values."""

import torch

from .apis import extras, operators
from .base.cases import Case
from .reporting.outcomes import RecordProperty, check, for_each


@for_each([*operators.forward_cases(), *extras.cases()])
def test_forward(case: Case, device: torch.device, record_property: RecordProperty) -> None:
    check(case, device, record_property)
