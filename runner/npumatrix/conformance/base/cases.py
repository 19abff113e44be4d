"""What a test runs: an API and a dtype, with some samples."""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import CodeType
from typing import Any, Literal

import numpy  # type: ignore[import-not-found, unused-ignore]
import torch

from . import dtypes
from .tensors import Casts, copy_to, tensors_in
from .unobserved import unobserved

Aspect = Literal["forward", "gradient"]

_GRADIENT_SETUP = """\
outputs = [x for x in torch.utils._pytree.tree_leaves({call}) if torch.is_tensor(x) and x.requires_grad]
inputs = [x for x in torch.utils._pytree.tree_leaves([{inputs}]) if torch.is_tensor(x) and x.requires_grad]
weights = [torch.linspace(2, -1, x.numel()).view(x.shape).to(x.dtype) for x in outputs]
weights = [{weight} for x in weights]"""
_GRADIENT_CALL = "torch.autograd.grad(outputs, inputs, weights, materialize_grads=True)"
# A backward kernel has one more input, the incoming gradient. It gets the layout of the sample's own tensors.
_WEIGHTS = {
    "non-contiguous": "torch.stack([x, -x], -1).to(device)[..., 0]",
    "offset": "torch.stack([-x, x]).to(device)[1]",
    "expanded": "x.new_full((), 1.5).to(device).expand(x.shape)",
}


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
    # The kinds of input that it has, as `npumatrix_inside.input_kinds` names them.
    kinds: frozenset[str] = frozenset()

    def prepare(self, device: torch.device, casts: Casts) -> ReadyCall:
        """Copy the variables to a device and run the setup."""
        with unobserved():
            namespace = {"torch": torch, "device": device, **copy_to(self.variables, device, casts)}
        if self.setup:
            exec(_compile(self.setup, "exec"), namespace)
        return ReadyCall(self.call, namespace)

    def gradient(self) -> Sample:
        """Return a sample whose call is the backward pass of this one's."""
        inputs = [name for name, value in self.variables.items() if tensors_in(value)]
        if self.parameters:
            inputs.append(self.parameters)
        weight = next((source for kind, source in _WEIGHTS.items() if kind in self.kinds), "x.to(device)")
        forward = _GRADIENT_SETUP.format(call=self.call, inputs=", ".join(inputs), weight=weight)
        return replace(self, setup=f"{self.setup}\n{forward}".lstrip(), call=_GRADIENT_CALL)


@dataclass(frozen=True)
class ReadyCall:
    """A sample whose variables are on a device."""

    source: str
    namespace: dict[str, Any]

    def __call__(self) -> object:
        return eval(_compile(self.source, "eval"), self.namespace)


@dataclass(frozen=True)
class Case:
    """One test."""

    apis: tuple[str, ...]
    dtype: torch.dtype
    # Samples are made only when the test runs.
    make_samples: Callable[[], Sequence[Sample]] = field(repr=False)
    # Tells apart the tests of one API and dtype.
    variant: str = ""
    aspect: Aspect = "forward"
    # Derives further kinds of input from those samples. It is called only once they have shown that the dtype works.
    vary: Callable[[Sequence[Sample]], Iterable[Sample]] | None = field(default=None, repr=False)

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


@functools.cache
def _compile(source: str, mode: str) -> CodeType:
    return compile(source, str(Path(__file__).with_name("<sample>")), mode)
