"""Notices every operator that torch_npu computes on the CPU.

torch_npu warns of each such operator only once, and not at all if told to be quiet. But every fallback begins by
copying the operator's tensors with aten::_to_cpu, which nothing else uses. A Python kernel for that operator is
therefore called for each fallback, on whatever thread it happens, and costs nothing at any other time. The operator's
name is read from the C++ stack, where torch's exported function for it is still running.
"""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable
from sys import _getframe
from types import FrameType
from typing import Any, NamedTuple

from ..private.of_torch import Internals
from .framework import Torch
from .shielded import IgnoringErrors, shield

shield(globals())

_MOST_FRAMES = 96
# at::_ops::add_out::call, as the linker spells it: each name follows its length.
_OPERATOR_SYMBOL = re.compile(r"_ZN2at4_ops(\d+)(\w+)")
_INTERPRETER = "_PyEval_EvalFrameDefault"
_UNNAMED = "an unnamed operator"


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
        self._stack = _NativeStack()
        self._operators: dict[str, str] = {}
        self._multiply = internals.multiply
        internals.hide_from_dynamo(FallbackDetector._copy_all_to_cpu.__code__)
        internals.intercept_fallbacks(self._copy_all_to_cpu)

    def _copy_all_to_cpu(self, tensors: list[Any]) -> list[Any]:
        copies = []
        with self._torch.quietly():
            # The test's operator must go on, whatever becomes of the report.
            with IgnoringErrors():
                if self._is_from_the_device(tensors):
                    self._notify(self._describe(_getframe().f_back))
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

    def _describe(self, frame: FrameType | None) -> Fallback:
        if not self._operators:
            for name in self._internals.operator_names():
                if name.startswith("aten::"):
                    self._operators[name.removeprefix("aten::").replace(".", "_")] = name
        running = [self._operators[name] for name in self._stack.operators() if name in self._operators]
        node = self._internals.running_node()
        if not running:
            return Fallback(_operator_called_in(frame), "", frame, node)
        called = running[-1].removeprefix("aten::").partition(".")[0]
        return Fallback(running[0], called, frame, node)


def _operator_called_in(frame: FrameType | None) -> str:
    """Return the name of an operator that was called through torch.ops, as another library's is."""
    if frame is None or not frame.f_code.co_filename.endswith("torch/_ops.py"):
        return _UNNAMED
    namespace, _, name = str(frame.f_locals.get("self")).partition(".")
    if not name:
        return _UNNAMED
    return f"{namespace}::{name.removesuffix('.default')}"


class _SymbolInfo(ctypes.Structure):
    """Dl_info of <dlfcn.h>."""

    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


class _NativeStack:
    """Reads the calling thread's C++ stack through the C library."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        # Naming an address means searching all of libtorch's symbols, which takes a millisecond.
        self._names: dict[int, str] = {}

    def operators(self) -> list[str]:
        """Return the operators that led to aten::_to_cpu since Python last ran, innermost first."""
        addresses = (ctypes.c_void_p * _MOST_FRAMES)()
        count = self._libc.backtrace(addresses, _MOST_FRAMES)
        operators: list[str] = []
        left_python = False
        for address in addresses[:count]:
            symbol = self._name_of(address or 0)
            if symbol == _INTERPRETER and left_python:
                break
            match = _OPERATOR_SYMBOL.match(symbol)
            if match or "cpu_fallback" in symbol:
                left_python = True
            if match and (name := match[2][: int(match[1])]) != "_to_cpu":
                operators.append(name)
        return operators

    def _name_of(self, address: int) -> str:
        if address not in self._names:
            info = _SymbolInfo()
            # A return address may lie just past the end of its function.
            self._libc.dladdr(ctypes.c_void_p(address - 1), ctypes.byref(info))
            self._names[address] = (info.name or b"").decode()
        return self._names[address]
