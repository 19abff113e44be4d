"""Computes on the CPU what the device's result is compared with."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from ..base import dtypes
from ..base.cases import ReadyCall, Sample
from ..base.tensors import CPU, Casts, fetch
from .differences import Parts
from .refusals import is_refusal


@dataclass(frozen=True)
class Reference:
    parts: Parts
    is_random: bool
    casts: Casts
    # It holds the variables as the call left them.
    call: ReadyCall


def reference_for(sample: Sample, dtype: torch.dtype) -> Reference:
    """Run a sample in its own dtype or, where the CPU has no half-precision kernel, in a wider one."""
    try:
        return run_on_cpu(sample, {})
    except Exception as error:
        if dtype not in dtypes.HALF or not is_refusal(error):
            raise
    return run_on_cpu(sample, {dtype: dtypes.WIDER[dtype]})


def run_on_cpu(sample: Sample, casts: Casts) -> Reference:
    call = sample.prepare(CPU, casts)
    state = torch.get_rng_state()
    parts = fetch(call())
    return Reference(parts, not torch.equal(state, torch.get_rng_state()), casts, call)
