"""Finds the aten operators behind a failure, by running its sample again and checking each one against the CPU."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..base.cases import Sample
from ..base.tensors import CPU, copy_to, fetch, tensors_in
from ..base.unobserved import unobserved
from ..judging import ambiguous
from ..judging.differences import form_difference, value_difference
from ..judging.tolerances import Tolerance

_COPY = "aten::copy"
# How many levels of operators that call operators are opened.
_MAX_DEPTH = 5


@unobserved()
def operators_at_fault(sample: Sample, device: torch.device, dtype: torch.dtype) -> list[str]:
    """Return the operators that disagree with the CPU. If none can be shown to, return all that the sample uses."""
    tolerance = Tolerance(dtype)
    # The failure may have left the device unusable.
    with contextlib.suppress(Exception):
        if not _survives_copying(sample, device, tolerance):
            return [_COPY]
        # Autograd takes composite operators apart before a dispatch mode can see them. Inference mode keeps them whole.
        for grad_mode in (torch.inference_mode, contextlib.nullcontext):
            call = sample.prepare(device, {})
            with grad_mode():
                replay = _Replay(device, tolerance).watch(call)
            if replay.disagreeing:
                return list(replay.disagreeing)
    with contextlib.suppress(Exception):
        return list(_Replay(CPU, tolerance).watch(sample.prepare(CPU, {})).used)
    return []


def _survives_copying(sample: Sample, device: torch.device, tolerance: Tolerance) -> bool:
    tensors = tensors_in(sample.variables)
    return value_difference(fetch(copy_to(tensors, device, {})), [fetch(tensors)], tolerance) is None


class _Replay(TorchDispatchMode):
    """Gives each operator's actual inputs to the CPU too, so that one wrong result does not spread to the next."""

    def __init__(self, device: torch.device, tolerance: Tolerance, depth: int = 0) -> None:
        super().__init__()
        self._device = device
        self._tolerance = tolerance
        self._depth = depth
        # Dicts keep the order of first use.
        self.used: dict[str, None] = {}
        self.disagreeing: dict[str, None] = {}

    def watch(self, call: Callable[[], object]) -> _Replay:
        with contextlib.suppress(Exception), self:
            call()
        return self

    def __torch_dispatch__(self, operator: Any, types: object, args: Any = (), kwargs: Any = None) -> object:
        kwargs = kwargs or {}
        name = _name_of(operator)
        if operator.namespace == "profiler" or ambiguous.is_uninitialised(name.replace("::", ".")):
            return operator(*args, **kwargs)
        if not operator.is_view:
            self.used[name] = None
        if self._device == CPU:
            return operator(*args, **kwargs)

        inputs = copy_to((args, kwargs), CPU, {})
        try:
            result = operator(*args, **kwargs)
            actual = fetch(_outputs(result, args))
        except Exception:
            self.disagreeing.update(self._inner_culprits(operator, inputs) or {name: None})
            raise
        if not self._agrees_with_cpu(operator, inputs, actual):
            self.disagreeing.update(self._inner_culprits(operator, inputs) or {name: None})
        return result

    def _agrees_with_cpu(self, operator: Any, inputs: Any, actual: list[Any]) -> bool:
        args, kwargs = copy_to(inputs, CPU, {})
        state = torch.get_rng_state()
        try:
            expected = fetch(_outputs(operator(*args, **kwargs), args))
        except Exception:
            # The CPU lacks this operator, so nothing can be held against it.
            return True
        if form_difference(actual, expected):
            return False
        is_random = not torch.equal(state, torch.get_rng_state())
        return is_random or value_difference(actual, [expected], self._tolerance) is None

    def _inner_culprits(self, operator: Any, inputs: Any) -> dict[str, None]:
        """Replay the operators that this one's kernel calls. A dispatch mode does not see them by itself."""
        if self._depth == _MAX_DEPTH:
            return {}
        args, kwargs = copy_to(inputs, self._device, {})
        backend = torch._C.DispatchKeySet(torch._C.DispatchKey.PrivateUse1)
        inner = _Replay(self._device, self._tolerance, self._depth + 1)
        return inner.watch(lambda: operator.redispatch(backend, *args, **kwargs)).disagreeing


def _outputs(result: object, args: Any) -> object:
    """Return an operator's result or, if it has none, the first argument, which it wrote to."""
    return args[:1] if result is None else result


def _name_of(operator: Any) -> str:
    """Return one name for all of an operator's overloads and its in-place form."""
    name: str = operator.name().partition(".")[0]
    return name if name.endswith("__") else name.removesuffix("_")
