"""Seeing a kernel copy a tensor from the NPU to the host. Why private: torch has no hook below an operator.

In C++, `.cpu()` is aten::to.dtype_layout. Called by a test, that operator is resolved at the autograd key, and never
reaches a lower one. Within a kernel autograd is off, so it reaches BackendSelect, where our kernel stands.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from sys import _getframe
from types import FrameType
from typing import Any

from ..observing.shielded import IgnoringErrors, shield
from .of_torch import Internals

shield(globals())

Notice = Callable[[Any, "FrameType | None"], None]


class CopiesInKernels:
    """Calls `notice` with each tensor that is copied to the host below autograd, and the innermost Python frame."""

    def __init__(self, torch: Any, internals: Internals, notice: Notice, wrap: Callable[[Any], Any]) -> None:
        """`wrap` turns a number back into the tensor that C++ had made of it."""
        self._internals = internals
        self._notice = notice
        self._wrap = wrap
        self._tensor_class = torch._C.TensorBase
        self._keys = keys = torch._C.DispatchKey
        self._key_set = torch._C.DispatchKeySet
        self._key_name_of = torch._C._dispatch_key_for_device
        self._lower_keys = torch._C._dispatch_keyset_full_after(keys.BackendSelect)
        self._is_excluded = torch._C._dispatch_tls_is_dispatch_key_excluded
        self._get_schema = torch._C._get_schema
        self._redispatch = torch.ops.aten.to.dtype_layout._handle.redispatch_boxed
        internals.hide_from_dynamo(CopiesInKernels._to.__code__)
        self._library = torch.library.Library("aten", "IMPL")  # Its kernels last only as long as it does.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that it replaces a kernel
            self._library.impl("to.dtype_layout", self._to, "BackendSelect", with_keyset=True)

    def is_in_mode_handler(self) -> bool:
        """Whether a `__torch_dispatch__` is running, for which torch turns off all the keys above Python's."""
        return bool(self._is_excluded(self._keys.Negative))

    def schema_of(self, operator: str) -> str:
        name, _, overload = operator.partition(".")
        return str(self._get_schema(name, overload))

    def _to(self, keys: Any, tensor: Any, **options: Any) -> Any:
        """Do what the replaced kernel does: add the key of the device that is asked for, and go on."""
        __tracebackhide__ = True
        if device := options.get("device"):
            with IgnoringErrors():  # The copy must go on, whatever becomes of the report.
                keys |= self._key_set(getattr(self._keys, self._key_name_of(device.type)))
                if device.type == "cpu" and self._is_in_kernel_with(tensor):
                    self._notice(tensor, _getframe().f_back)
        result = self._redispatch(keys & self._lower_keys, self._as_tensor(tensor), **options)
        return self._as_tensor(result)

    def _is_in_kernel_with(self, tensor: Any) -> bool:
        if not self._is_excluded(self._keys.AutogradOther):
            return False
        return bool(self._internals.device_of(tensor).type == "npu")

    def _as_tensor(self, value: Any) -> Any:
        if value is None or isinstance(value, self._tensor_class):
            return value
        with self._internals.without_torch_function():
            return self._wrap(value)
