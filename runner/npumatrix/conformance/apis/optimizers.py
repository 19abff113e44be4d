"""Cases for the entries of torch's `optim_db`."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch.testing._internal.common_optimizers import OptimizerInfo, optim_db

from ..base import dtypes
from ..base.cases import Case, Sample, name_arguments, seed_samples

_SHAPES = ((3, 4), (5,))
_STEPS = 3
# At the usual rates, a missing update would be within half precision's tolerance.
_LEARNING_RATE = 0.25
# These need a particular device, or parameters of another kind.
_SKIPPED_OPTIONS = ("capturable", "differentiable", "fused")

_CREATE = "optimizer = {optimizer}({options})"
# Gradients are given rather than computed, so that no other API takes part. The closure is for LBFGS.
_DEFINE_STEP = """\
def step(gradients):
    for parameter, gradient in zip(params, gradients):
        parameter.grad = gradient
    optimizer.step(lambda: 1.0)"""
_RUN_STEPS = "for gradients in steps:\n    step(gradients)"
_STATE = 'optimizer.state_dict()["state"]'
# Method -> what runs before it, and the call.
_USES = {
    "step": ("", f"([step(gradients) for gradients in steps], params, {_STATE})"),
    "state_dict": (_RUN_STEPS, _STATE),
    "load_state_dict": (
        f"{_RUN_STEPS}\nsaved = optimizer.state_dict()\noptimizer.state.clear()",
        f"(optimizer.load_state_dict(saved), {_STATE})",
    ),
    "zero_grad": (_RUN_STEPS, "(optimizer.zero_grad(set_to_none=False), [parameter.grad for parameter in params])"),
    "add_param_group": (
        'added = optimizer.param_groups[0]["params"].pop()',
        '(optimizer.add_param_group({"params": [added]}), optimizer.param_groups[-1]["params"])',
    ),
}


def cases() -> Iterator[Case]:
    for entry in optim_db:
        optimizer = f"torch.optim.{entry.name}"
        for dtype in (*dtypes.FLOATING, *(dtypes.COMPLEX if entry.supports_complex else ())):
            for method in _USES if dtype in dtypes.TRAINING else ("step",):
                apis = (f"{optimizer}.{method}", optimizer) if method == "step" else (f"{optimizer}.{method}",)
                yield Case(apis, dtype, functools.partial(_samples, entry, method, dtype))


def _samples(entry: OptimizerInfo, method: str, dtype: torch.dtype) -> list[Sample]:
    seed_samples()
    samples: list[Sample] = []
    for found in entry.optim_inputs_func(device="cpu", dtype=dtype):
        options = dict(found.kwargs)
        if any(options.get(option) for option in _SKIPPED_OPTIONS):
            continue
        if entry.name == "LBFGS":
            options["max_iter"] = 2
        # Left to themselves, the NPU and the CPU would choose different implementations.
        if "foreach" in entry.supported_impls:
            options["foreach"] = len(samples) % 2 == 0
        samples.append(_sample(entry, method, dtype, options))
    # The options bear only on the step.
    if method != "step":
        return samples[-1:]
    return samples if dtype == torch.float32 else samples[:2]


def _sample(entry: OptimizerInfo, method: str, dtype: torch.dtype, kwargs: dict[str, Any]) -> Sample:
    params = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in _SHAPES]
    steps = [_gradients(entry, dtype) for _ in range(_STEPS)]
    # A tensor among the options would have to stay on the CPU.
    numbers = {name: _as_number(value) for name, value in kwargs.items()}
    options, variables = name_arguments((), {"params": params, **numbers, "lr": _LEARNING_RATE})
    before, call = _USES[method]
    create = _CREATE.format(optimizer=f"torch.optim.{entry.name}", options=options)
    return Sample(call, {**variables, "steps": steps}, f"{create}\n{_DEFINE_STEP}\n{before}".rstrip())


def _gradients(entry: OptimizerInfo, dtype: torch.dtype) -> list[torch.Tensor]:
    gradients = [torch.randn(shape, dtype=dtype) for shape in _SHAPES]
    if entry.only_supports_sparse_grads:
        return [gradient.to_sparse() for gradient in gradients]
    return gradients


def _as_number(option: Any) -> Any:
    if isinstance(option, tuple):
        return tuple(map(_as_number, option))
    return option.item() if torch.is_tensor(option) else option
