"""Notices every operator that torch_npu computes on the CPU.

torch_npu warns of each such operator only once, and not at all if told to be quiet. But every fallback begins by
copying the operator's tensors with aten::_to_cpu, which nothing else uses. A Python kernel for that operator is
therefore called for each fallback, on whatever thread it happens, and costs nothing at any other time. The operator's
name is read from the C++ stack, where torch's exported function for it is still running.

Some of torch_npu's own kernels also compute on the CPU, after a plain `.cpu()`. Those copies are seen in the same way:
see `private/of_dispatcher.py`.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from sys import _getframe
from types import FrameType
from typing import Any, NamedTuple

from ..private import report_missing
from ..private.of_dispatcher import CopiesInKernels
from ..private.of_torch import Internals
from .framework import Torch
from .native_stack import NativeStack
from .shielded import IgnoringErrors, shield

shield(globals())

_UNNAMED = "an unnamed operator"
# Operators whose very job is to bring values to the host.
_MOVERS = frozenset(
    {"to", "_to_copy", "_to_cpu", "copy_", "_copy_from", "_copy_from_and_resize", "_local_scalar_dense"}
)
# The schemas of operators that read a vector of integers on the host to know how to compute: sizes, or a status.
_READS_INTEGERS = re.compile(r"Tensor\S* \w*(size|shape|length|len|offset|repeat|split|count)s?\b|linalg|svd")


class Fallback(NamedTuple):
    # As torch_npu's warning names it, such as "aten::lgamma.out".
    operator: str
    # The operator that Python called, such as "mvlgamma", or "" in a backward pass.
    called: str
    # The innermost Python frame of the thread.
    frame: FrameType | None
    # The number and name of the autograd node that was running, in a backward pass.
    node: tuple[int, str] | None


class FallbackDetector:
    """Calls `notify` at the start of each fallback, from its creation until the process ends."""

    def __init__(self, torch: Torch, internals: Internals, notify: Callable[[Fallback], None]) -> None:
        self._torch = torch
        self._internals = internals
        self._notify = notify
        self._stack = NativeStack()
        self._operators: dict[str, str] = {}
        self._multiply = internals.multiply
        try:
            internals.hide_from_dynamo(FallbackDetector._copy_all_to_cpu.__code__)
            internals.intercept_fallbacks(self._copy_all_to_cpu)
            self._copies = CopiesInKernels(torch.module, internals, self._note_copy, self._wrap)
        except Exception as error:
            report_missing(f"a way to see fallbacks ({error!r})", "calls are not watched, and no API is proven")
            torch.internals = None

    def _copy_all_to_cpu(self, tensors: list[Any]) -> list[Any]:
        copies = []
        with self._torch.quietly():
            # The test's operator must go on, whatever becomes of the report.
            with IgnoringErrors():
                if self._is_from_the_device(tensors):
                    self._notify(self._describe(self._named(self._stack.behind_fallback()), _getframe().f_back))
            for tensor in tensors:
                if isinstance(tensor, self._torch.tensor_class):
                    copies.append(self._internals.copy_to_cpu(tensor))
                else:
                    copies.append(self._wrap(tensor))
        return copies

    def _is_from_the_device(self, tensors: list[Any]) -> bool:
        """Return whether an operator was meant for the NPU. A factory such as torch.hann_window has no tensors."""
        for tensor in tensors:
            if isinstance(tensor, self._torch.tensor_class) and self._torch.device_type(tensor) == "npu":
                return True
        return not tensors

    def _wrap(self, number: complex) -> Any:
        """Return the tensor that C++ had made of a number, which reaches Python as the number again.

        It takes no part in type promotion, unlike any tensor that Python can make. The only way to get hold of one is
        to pass a number as the `out` of an operator that accepts numbers for tensors.
        """
        return self._multiply(False, False, out=number).fill_(number)

    def _note_copy(self, tensor: Any, frame: FrameType | None) -> None:
        """Report a copy to the host if a kernel makes it in order to compute there."""
        if frame and frame.f_code is FallbackDetector._copy_all_to_cpu.__code__:
            return
        with self._torch.quietly():
            if tensor.numel() < 2:
                return
            may_be_sizes = tensor.dim() == 1 and self._torch.dtype_name(tensor) in ("torch.int64", "torch.int32")
        # A mode's handler runs within an operator as a Python kernel does, but is the test's own code.
        symbols = self._stack.behind_copy(python_is_kernel=not self._copies.is_in_mode_handler())
        if symbols is None:
            return
        fallback = self._describe(self._named(symbols), frame)
        if fallback.operator == _UNNAMED or _short_name(fallback.operator) in _MOVERS:
            return
        if not (may_be_sizes and _READS_INTEGERS.search(self._copies.schema_of(fallback.operator))):
            self._notify(fallback)

    def _named(self, symbols: list[str]) -> list[str]:
        """Return the dispatcher's names for operators that the C++ stack has named."""
        if not self._operators:
            for name in self._internals.operator_names():
                if name.startswith("aten::"):
                    self._operators[name.removeprefix("aten::").replace(".", "_")] = name
        return [self._operators[symbol] for symbol in symbols if symbol in self._operators]

    def _describe(self, running: list[str], frame: FrameType | None) -> Fallback:
        node = self._internals.running_node()
        if not running:
            return Fallback(_operator_called_in(frame), "", frame, node)
        return Fallback(running[0], _short_name(running[-1]), frame, node)


def _short_name(operator: str) -> str:
    return operator.removeprefix("aten::").partition(".")[0]


def _operator_called_in(frame: FrameType | None) -> str:
    """Return the name of an operator that was called through torch.ops, as another library's is."""
    if frame is None or not frame.f_code.co_filename.endswith("torch/_ops.py"):
        return _UNNAMED
    namespace, _, name = str(frame.f_locals.get("self")).partition(".")
    if not name:
        return _UNNAMED
    return f"{namespace}::{name.removesuffix('.default')}"
