"""Distributions give the CPU's values."""

import torch

from . import distributions
from .cases import Case
from .reporting import RecordProperty, check, for_each


@for_each(distributions.cases())
def test_forward(case: Case, device: torch.device, record_property: RecordProperty) -> None:
    check(case, device, record_property)
