"""What the observer needs from torch: to stay hidden from Dynamo, and to see a C function's arguments."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

Witness = Callable[[Iterable[Any]], None]


def hide_from_dynamo(*functions: Callable[..., Any]) -> None:
    """Dynamo would otherwise compile these, and all they call, when they run during a compiled function."""
    frames = sys.modules.get("torch._C._dynamo.eval_frame")
    if frames and hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        for function in functions:
            frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def is_dynamo_compiling(code: types.CodeType) -> bool:
    return code.co_filename.endswith("torch/_dynamo/convert_frame.py")


def is_assertion(code: types.CodeType) -> bool:
    """assertEqual calls operators such as Tensor.to for every test, which proves nothing about them."""
    return code.co_filename.endswith("torch/testing/_comparison.py")


def argument_spy(function: Any, witness: Witness) -> Any:
    """A mode to push for the length of one operator call, or None if the function is not an operator."""
    torch = sys.modules.get("torch")
    if not torch or not hasattr(torch, "overrides"):
        return None
    name, module = function.__qualname__, function.__module__ or ""
    if name.startswith("_VariableFunctionsClass.") or module.startswith("torch._C._"):
        return _spy_class()(witness)
    return _spy_class()(witness) if issubclass(type(function.__self__), torch.Tensor) else None


@functools.cache
def _spy_class() -> type:
    class ArgumentSpy(sys.modules["torch"].overrides.TorchFunctionMode):  # type: ignore[misc]
        def __init__(self, witness: Witness) -> None:
            self.witness = witness

        def __torch_function__(self, func: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
            self.witness([args, kwargs])
            result = func(*args, **(kwargs or {}))
            self.witness([result])
            return result

    hide_from_dynamo(ArgumentSpy.__torch_function__)
    return ArgumentSpy


class AttributeSpy:
    """Stands in front of a C property such as Tensor.H, which no profile event reveals."""

    def __init__(self, descriptor: Any, witness: Witness) -> None:
        self._descriptor = descriptor
        self._witness = witness

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        # torch's override tables are keyed by the real descriptor.
        if instance is None:
            return self._descriptor
        self._witness([instance])
        return self._descriptor.__get__(instance, owner)

    def __set__(self, instance: Any, value: Any) -> None:
        self._descriptor.__set__(instance, value)

    def __delete__(self, instance: Any) -> None:
        self._descriptor.__delete__(instance)
