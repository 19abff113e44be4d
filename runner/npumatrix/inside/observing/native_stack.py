"""Reads from the calling thread's C++ stack which operators are running. torch exports a function for each."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterator
from itertools import dropwhile, takewhile
from typing import NamedTuple

from .shielded import shield

shield(globals())

_MOST_FRAMES = 128
# at::_ops::add_out::call, as the linker spells it: each name follows its length.
_OPERATOR_SYMBOL = re.compile(r"_ZN2at4_ops(\d+)(\w+)")
_INTERPRETER = "_PyEval_EvalFrameDefault"
_COPY = "to_dtype_layout"


class _NativeFrame(NamedTuple):
    symbol: str
    # As in "add_out", or "" if the function is no operator's.
    operator: str
    is_in_torch_npu: bool


class _SymbolInfo(ctypes.Structure):
    """Dl_info of <dlfcn.h>."""

    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


class NativeStack:
    """Each method returns operators innermost first."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        # Naming an address means searching all of libtorch's symbols, which takes a millisecond.
        self._frames: dict[int, _NativeFrame] = {}

    def behind_fallback(self) -> list[str]:
        """Return the operators that led to aten::_to_cpu since Python last ran."""
        callers = dropwhile(lambda frame: not frame.operator and "cpu_fallback" not in frame.symbol, self._walk())
        in_torch = takewhile(lambda frame: frame.symbol != _INTERPRETER, callers)
        return [frame.operator for frame in in_torch if frame.operator not in ("", "_to_cpu")]

    def behind_copy(self, *, python_is_kernel: bool) -> list[str] | None:
        """Return the operators that led to aten::to, or None unless it was the NPU's kernel that called it.

        torch's own kernels serve every device, and copy only what they must know on the host.
        """
        operators: list[str] = []
        is_from_npu_kernel = False
        for frame in dropwhile(lambda frame: frame.operator != _COPY, self._walk()):
            if frame.operator not in ("", _COPY):
                operators.append(frame.operator)
            elif frame.symbol == _INTERPRETER:
                if operators or not python_is_kernel:
                    break
                is_from_npu_kernel = True
            elif not operators:
                is_from_npu_kernel |= frame.is_in_torch_npu
        return operators if is_from_npu_kernel else None

    def _walk(self) -> Iterator[_NativeFrame]:
        addresses = (ctypes.c_void_p * _MOST_FRAMES)()
        count = self._libc.backtrace(addresses, _MOST_FRAMES)
        return map(self._frame_at, filter(None, addresses[:count]))

    def _frame_at(self, address: int) -> _NativeFrame:
        if address not in self._frames:
            info = _SymbolInfo()
            # A return address may lie just past the end of its function.
            self._libc.dladdr(ctypes.c_void_p(address - 1), ctypes.byref(info))
            symbol = (info.name or b"").decode()
            match = _OPERATOR_SYMBOL.match(symbol)
            operator = match[2][: int(match[1])] if match else ""
            self._frames[address] = _NativeFrame(symbol, operator, b"/torch_npu/lib/" in (info.file or b""))
        return self._frames[address]
