"""Distributions give the CPU's values."""

import torch

from .apis import distributions
from .base.cases import Case
from .reporting.outcomes import RecordProperty, check, for_each


@for_each(distributions.cases())
def test_forward(case: Case, device: torch.device, record_property: RecordProperty) -> None:
    check(case, device, record_property)
