"""Sees the arguments and the result of one of torch's operators, which the profile hook is not shown."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from ..private.of_torch import Internals, is_operator
from .framework import Torch
from .shielded import shield

shield(globals())

# The methods through which torch_npu turns float64 into float32.
CASTS = frozenset({"double", "to", "type"})


class OperatorSpy:
    """A torch function mode that is on torch's stack for the length of one operator's call.

    A mode that stayed there would turn off torch's fast paths, and change what Dynamo compiles.
    """

    def __init__(self, internals: Internals) -> None:
        # None until torch has shown them. It does not if they are invalid, or if the test has turned modes off.
        self.arguments: list[Any] | None = None
        self.result: Any = None
        self._internals = internals
        internals.push_mode(self)

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        kwargs = kwargs or {}
        self.arguments = [*args, *kwargs.values()]
        self.result = function(*args, **kwargs)
        return self.result

    def remove(self) -> None:
        depth = self._internals.count_modes()
        if depth and self._internals.mode_at(depth - 1) is self:
            self._internals.pop_mode()


def obeys_modes(torch: Torch, function: Any) -> bool:
    receiver = function.__self__
    if receiver is None or isinstance(receiver, ModuleType):
        return is_operator(function)
    return issubclass(type(receiver), torch.tensor_class)


def was_downcast(torch: Torch, name: str, arguments: list[Any], result: Any) -> bool:
    """Return whether an operator that was asked for float64 gave float32 on the device."""
    if not issubclass(type(result), torch.tensor_class):
        return False
    with torch.quietly():
        if torch.device_type(result) != "npu" or torch.dtype_name(result) != "torch.float32":
            return False
        return name == "double" or _ask_for_float64(torch, name, arguments)


def _ask_for_float64(torch: Torch, name: str, arguments: list[Any]) -> bool:
    dtypes = set()
    for argument in arguments:
        if argument is float:
            return True
        if type(argument).__name__ == "dtype":
            return str(argument) == "torch.float64"
        # A tensor with no dimensions may stand for a number, such as the value that torch.full fills in.
        if issubclass(type(argument), torch.tensor_class) and argument.dim():
            dtypes.add(torch.dtype_name(argument))
    # With no dtype named, float64 tensors give float64, except from the methods that exist to change it.
    return dtypes == {"torch.float64"} and name not in ("float", "type")
