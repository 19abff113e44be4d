"""Finding a test's tensors, and giving them wrong values. All of it is to be done where the test cannot see it."""

from __future__ import annotations

import types
import unittest
from collections.abc import Iterable, Sequence
from gc import get_referents
from typing import Any

from ..observing.framework import Torch
from ..private.of_torch import FAKE_TENSOR_CLASSES

_MOST_OBJECTS = 5000
# Values that hold nothing, and code, which leads to every object of the test.
_DEAD_ENDS = (
    *(str, bytes, int, float, type(None)),
    *(type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.FrameType, unittest.TestCase),
)


class Tensors:
    def __init__(self, torch: Torch) -> None:
        self._torch = torch

    def among(self, values: Iterable[Any]) -> list[Any]:
        """Return the tensors that hold data among an operator's arguments or results."""
        found = []
        for value in values:
            if isinstance(value, (list, tuple)):
                found += self.among(value)
            elif self._holds_data(value):
                found.append(value)
        return found

    def reachable_from(self, values: Iterable[Any]) -> list[Any]:
        """Return the tensors that some objects hold, the nearest first. None of the objects' own code runs."""
        found: list[Any] = []
        level = list(values)
        seen: dict[int, Any] = {}
        while level and len(seen) < _MOST_OBJECTS:
            fresh = {id(value): value for value in level if not issubclass(type(value), _DEAD_ENDS)}
            level = [value for key, value in fresh.items() if key not in seen]
            seen.update(fresh)
            # Inside torch.vmap and its like, the API is handed wrappers of the tensors that its operators work on.
            found += map(self._torch.module.func.debug_unwrap, filter(self._is_tensor, level))
            level = get_referents(*level)
        return list(filter(self._holds_data, found))

    def takes_operators_over(self, kind: Any) -> bool:
        """Whether a class of tensors runs operators by itself, on other tensors. Parameter does not."""
        return kind.__torch_dispatch__ is not self._torch.module.Tensor.__torch_dispatch__

    def is_on_device(self, tensor: Any) -> bool:
        return self._torch.device_type(tensor) == "npu"

    def memory_of(self, tensor: Any) -> int:
        """Return a number that a tensor shares with its views."""
        address: int = self._numbers_of(tensor).untyped_storage().data_ptr()
        return address

    def overwrite(self, tensors: Sequence[Any], *, wrongly: bool) -> None:
        """Change the memory of some tensors behind autograd's back, as a wrong kernel would.

        Without `wrongly`, the same steps put the same values back.
        """
        # All are read before any is written, since some may overlap.
        places = [_without_repeats(self._numbers_of(tensor).data) for tensor in tensors]
        contents = [place.to("cpu", copy=True) for place in places]
        for place, right in zip(places, contents):
            with self._torch.module.inference_mode(place.is_inference()):
                place.copy_(self._wrong(right) if wrongly else right)

    def replace(self, views: Iterable[Any]) -> None:
        """Give each view wrong values in memory of its own, since the input that it shows must stay right."""
        for view in views:
            with self._torch.module.inference_mode(view.is_inference()):
                copy = view.data.clone()
                self.overwrite([copy], wrongly=True)
                view.data = copy

    def wrong_number(self, right: complex) -> complex:
        wrong = self._wrong(self._torch.module.tensor(right, device="cpu")).item()
        return type(right)(wrong)

    def _wrong(self, right: Any) -> Any:
        """Return values that no tolerance takes for these. The CPU computes them, whatever the device can do."""
        torch = self._torch.module
        if not (right.is_floating_point() or right.is_complex()):
            # Zeros and ones, because a wrong index must still be in range.
            return right.to(torch.bool).logical_not()
        wide = right.to(torch.complex128 if right.is_complex() else torch.float32)
        # A result may have gigabytes, so this makes few others of its size.
        is_zero_or_not_finite = wide.div(wide).isnan()
        return wide.sgn().add_(wide, alpha=2).masked_fill_(is_zero_or_not_finite, 1)

    def _is_tensor(self, value: Any) -> bool:
        return issubclass(type(value), self._torch.tensor_class)

    def _holds_data(self, value: Any) -> bool:
        kind: Any = type(value)
        if not self._is_tensor(value) or kind.__name__ in FAKE_TENSOR_CLASSES:
            return False
        return not self.takes_operators_over(kind) and self._torch.device_type(value) != "meta" and value.numel() > 0

    def _numbers_of(self, tensor: Any) -> Any:
        """Return the dense tensor in which a sparse or nested one keeps its numbers."""
        if tensor.is_sparse:
            return tensor._values()
        if tensor.is_nested or tensor.layout != self._torch.module.strided:
            return tensor.values()
        return tensor


def _without_repeats(tensor: Any) -> Any:
    """Undo `expand`, whose result cannot be written to."""
    for dimension, stride in enumerate(tensor.stride()):
        if stride == 0:
            tensor = tensor.narrow(dimension, 0, 1)
    return tensor
