"""Optimizers take the same steps as on the CPU."""

import torch

from .apis import optimizers
from .base.cases import Case
from .reporting.outcomes import RecordProperty, check, for_each


@for_each(optimizers.cases())
def test_forward(case: Case, device: torch.device, record_property: RecordProperty) -> None:
    check(case, device, record_property)
