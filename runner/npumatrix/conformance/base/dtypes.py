"""The dtypes that are measured, and how they relate."""

from __future__ import annotations

import torch

HALF = (torch.float16, torch.bfloat16)
FLOATING = (torch.float32, *HALF, torch.float64)
COMPLEX = (torch.complex64, torch.complex128)
INTEGRAL = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.bool)
# The twelve that the support docs list.
ALL = (*FLOATING, *COMPLEX, *INTEGRAL)
# The ones that models are trained in.
TRAINING = (torch.float32, *HALF)

# The dtype in which the CPU computes a more exact reference.
WIDER = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}
# What torch_npu gives in place of double precision.
DOWNCAST = {torch.float64: torch.float32, torch.complex128: torch.complex64}


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex
