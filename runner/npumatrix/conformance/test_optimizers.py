"""Optimizers take the same steps as on the CPU."""

import torch

from . import optimizers
from .cases import Case
from .reporting import RecordProperty, check, for_each


@for_each(optimizers.cases())
def test_forward(case: Case, device: torch.device, record_property: RecordProperty) -> None:
    check(case, device, record_property)
