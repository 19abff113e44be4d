"""What a test runs: an API and a dtype, with some samples."""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import CodeType
from typing import Any, Literal, TypeVar

import numpy  # type: ignore[import-not-found, unused-ignore]
import torch

from . import dtypes
from .unobserved import unobserved
from .values import Casts, copy_to, dtypes_in, size_of, tensors_in

_Arguments = TypeVar("_Arguments")

_GRADIENT_SETUP = """\
outputs = [x for x in torch.utils._pytree.tree_leaves({call}) if torch.is_tensor(x) and x.requires_grad]
inputs = [x for x in torch.utils._pytree.tree_leaves([{inputs}]) if torch.is_tensor(x) and x.requires_grad]
weights = [torch.linspace(2, -1, x.numel()).view(x.shape).to(x.dtype).to(device) for x in outputs]"""
_GRADIENT_CALL = "torch.autograd.grad(outputs, inputs, weights, materialize_grads=True)"


@dataclass(frozen=True)
class Sample:
    """One use of an API.

    It is kept as source code, so that the reproduction in a failure's message is the very code that ran.
    """

    # An expression that uses the API. It can name `torch`, `device` and the variables.
    call: str
    # Their tensors are on the CPU, and each run gets its own copy.
    variables: Mapping[str, Any]
    # Statements that run before the call. An error in them is not held against the API.
    setup: str = ""
    # An expression for further tensors that have a gradient, beside the variables.
    parameters: str = ""

    def prepare(self, device: torch.device, casts: Casts) -> Callable[[], object]:
        """Copy the variables to a device and run the setup. Return a function that makes the call."""
        with unobserved():
            namespace = {"torch": torch, "device": device, **copy_to(self.variables, device, casts)}
        if self.setup:
            exec(_compile(self.setup, "exec"), namespace)
        return lambda: eval(_compile(self.call, "eval"), namespace)

    def gradient(self) -> Sample:
        """Return a sample whose call is the backward pass of this one's."""
        inputs = [name for name, value in self.variables.items() if tensors_in(value)]
        if self.parameters:
            inputs.append(self.parameters)
        forward = _GRADIENT_SETUP.format(call=self.call, inputs=", ".join(inputs))
        return replace(self, setup=f"{self.setup}\n{forward}".lstrip(), call=_GRADIENT_CALL)


@dataclass(frozen=True)
class Case:
    """One test."""

    apis: tuple[str, ...]
    dtype: torch.dtype
    # Samples are made only when the test runs.
    make_samples: Callable[[], Sequence[Sample]] = field(repr=False)
    # Tells apart the tests of one API and dtype.
    variant: str = ""
    aspect: Literal["forward", "gradient"] = "forward"

    @property
    def api(self) -> str:
        return self.apis[0]

    @property
    def id(self) -> str:
        return "-".join(filter(None, (self.api, self.variant, dtypes.name_of(self.dtype))))


def name_arguments(args: Sequence[Any], kwargs: Mapping[str, Any], prefix: str = "arg") -> tuple[str, dict[str, Any]]:
    """Give each argument a variable. Return the source code of the argument list, and the variables."""
    variables = {f"{prefix}{position}": value for position, value in enumerate(args)}
    source = list(variables)
    for keyword, value in kwargs.items():
        variables[keyword] = value
        source.append(f"{keyword}={keyword}")
    return ", ".join(source), variables


def seed_samples() -> None:
    """Make the next samples the same in every process. torch's databases draw from three generators."""
    torch.default_generator.manual_seed(0)
    numpy.random.seed(0)
    random.seed(0)


def shortlist(candidates: Iterable[_Arguments], dtype: torch.dtype) -> list[_Arguments]:
    """Return the arguments that say something about a dtype: the largest first, and the rest shuffled.

    The databases loop over options, so their first few samples, or every tenth, would all be alike.
    """
    relevant, pure = [], []
    for arguments in candidates:
        used = dtypes_in(arguments)
        if dtype not in used:
            continue
        relevant.append(arguments)
        # Mixing in another dtype would blame that one's faults on this one. Indices and masks cannot be avoided.
        if used <= {dtype, torch.int64, torch.bool}:
            pure.append(arguments)
    chosen = pure or relevant
    random.Random(0).shuffle(chosen)
    if chosen:
        sizes = list(map(size_of, chosen))
        chosen.insert(0, chosen.pop(sizes.index(max(sizes))))
    return chosen


@functools.cache
def _compile(source: str, mode: str) -> CodeType:
    return compile(source, str(Path(__file__).with_name("<sample>")), mode)
