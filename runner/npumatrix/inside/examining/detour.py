"""Having the CPU compute the operators of tensors that stay on the device.

The test sees the same devices as ever. Each operator's inputs are copied to the CPU, and its results back, so all that
is asked of the device is to hold memory and to copy it. Nothing here knows whether the device is real.
"""

from __future__ import annotations

import os
import sys
import threading
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from ..checking.effects import Operator
from ..checking.tensors import Tensors
from ..device import chip
from ..observing.framework import Torch
from ..private import of_dispatch
from ..private.of_dispatch import Dispatch

# These compute nothing. Views, which their schema marks, do not either.
_ABOUT_MEMORY = ("empty", "new_empty", "resize", "_resize_output", "record_stream", "is_", "_has_", "sym_", "lift")
_ABOUT_MEMORY_TOO = ("set", "_pin_memory")
_TRANSPORT = ("copy", "_to_copy", "_copy_from")
# They take indices or lengths from the CPU beside tensors of the device.
_MAY_MIX_DEVICES = ("index", "index_put", "_index_put_impl", "_ctc_loss", "_ctc_loss_backward")
# torch_npu changes dtypes with these.
_CASTS = ("npu::npu_dtype_cast", "npu::_npu_dtype_cast")
# Batch norm changes these, although most of its schemas do not say so.
_WRITTEN_IN_SECRET = ("running_mean", "running_var")
_COPY = "aten::copy"


class _NotOnTheCpuError(Exception):
    """An operator, or one of its tensors, exists only on the device."""


class Detour:
    """A context manager for one run of a test. Afterwards, its attributes say what happened."""

    def __init__(
        self,
        torch: Torch,
        dispatch: Dispatch,
        only: Collection[str] | None = None,
        announce: Callable[[str], None] | None = None,
    ) -> None:
        """The CPU computes every operator, or `only` some.

        `announce` is told of each operator that the device begins, and of "" once the device has finished it.
        """
        self._torch = torch.module
        self._dispatch = dispatch
        self._tensors = Tensors(torch)
        self._only = only
        self._announce = announce
        self._contexts = ExitStack()
        self._copied_dtypes: set[Any] = set()
        self._synchronize = self._torch.npu.synchronize

        # The operators that the test gave the device, in the order of their first use, and those of two kinds.
        self.used: dict[str, None] = {}
        self.random: set[str] = set()
        self.composite: set[str] = set()
        # What the device may have computed all the same: operators, "a thread" or "another process".
        self.out_of_reach: set[str] = set()

    def __enter__(self) -> Detour:
        self._contexts.enter_context(self._watching_for_helpers())
        self._contexts.enter_context(self._taking_composites_apart())
        self._contexts.enter_context(self._dispatch.quiet_mode(self._run_operator))
        return self

    def __exit__(self, *_: object) -> None:
        self._contexts.close()

    @contextmanager
    def _watching_for_helpers(self) -> Iterator[None]:
        """A dispatch mode holds in one thread only."""

        def note_thread(*_: object) -> None:
            self.out_of_reach.add("a thread")
            sys.setprofile(None)

        threading.setprofile(note_thread)
        before = os.times()
        try:
            yield
        finally:
            threading.setprofile(None)
            after = os.times()
            if (after.children_user, after.children_system) != (before.children_user, before.children_system):
                self.out_of_reach.add("another process")

    @contextmanager
    def _taking_composites_apart(self) -> Iterator[None]:
        """Put PyTorch's own definition in the place of each kernel that the device has above a mode, as for dropout."""
        library = self._torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a kernel is overridden
            for overload in of_dispatch.composites_of_the_device(self._torch):
                if not overload.is_view and self._is_chosen(_name_of(overload)):
                    library.impl(overload, self._definition_of(overload), of_dispatch.DEVICE_AUTOGRAD)
        try:
            yield
        finally:
            of_dispatch.withdraw(library)

    def _definition_of(self, overload: Any) -> Callable[..., Any]:
        def kernel(*args: Any, **kwargs: Any) -> Any:
            self.used[_name_of(overload)] = None
            self.composite.add(_name_of(overload))
            return of_dispatch.decompose(self._torch, overload, args, kwargs)

        return kernel

    def _is_chosen(self, name: str) -> bool:
        return self._only is None or name in self._only

    def _run_operator(self, overload: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        if self._dispatch.is_tracing():
            result = overload(*args, **kwargs)
            if any(map(self._tensors.is_on_device, self._tensors.among([result]))) and not overload.is_view:
                self.out_of_reach.add(_name_of(overload))
            return result
        if any(map(self._tensors.takes_operators_over, types)):
            return NotImplemented  # The subclass goes first, and its own operators come back here.

        devices = self._devices_of([*args, *kwargs.values()])
        if not any(device.type == "npu" for device in devices):
            return overload(*args, **kwargs)
        operator, name = Operator.of(overload), _name_of(overload)
        if overload.is_view:
            return self._view(overload, args, kwargs)
        if _computes_nothing(operator):
            return overload(*args, **kwargs)
        if len(devices) > 1 and not (operator.name in _MAY_MIX_DEVICES and devices[0].type == "npu"):
            # If the device refuses the mixture, that is the test's mistake, which the CPU would hide.
            result = overload(*args, **kwargs)
            if operator.name not in _TRANSPORT and not operator.name.endswith("_like"):
                self.out_of_reach.add(name)
            return result

        self.used[name] = None
        if "nondeterministic_seeded" in operator.tags:
            self.random.add(name)
        if self._is_chosen(name):
            with suppress(_NotOnTheCpuError):
                return self._on_cpu(overload, operator, devices[0], args, kwargs)
            self.out_of_reach.add(name)
        return self._on_device(overload, args, kwargs)

    def _devices_of(self, values: list[Any]) -> list[Any]:
        """Return the devices that some arguments name or are on. A number in a tensor of the CPU goes with any."""
        devices = []
        for value in values:
            if isinstance(value, (list, tuple)):
                devices += self._devices_of(list(value))
            elif isinstance(value, self._torch.Tensor) and (value.dim() or value.device.type != "cpu"):
                devices.append(value.device)
            elif type(value).__name__ == "device":
                # "npu" with no index is the current chip, which is most likely that of the tensors.
                is_same = value.index is None and devices and devices[0].type == value.type
                devices.append(devices[0] if is_same else value)
        return list(dict.fromkeys(devices))

    def _view(self, overload: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """A view must stay with its memory. One that has other memory was computed after all."""
        result = overload(*args, **kwargs)
        with suppress(Exception):
            memory = set(map(self._tensors.memory_of, self._tensors.among([args[0], result])))
            if len(memory) > 1:
                self.out_of_reach.add(_name_of(overload))
        return result

    def _on_device(self, overload: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        if self._announce is None:
            return overload(*args, **kwargs)
        self._wait_for_device()
        self._tell(_name_of(overload))
        try:
            result = overload(*args, **kwargs)
        except Exception as error:
            if chip.is_device_error(str(error)):
                self._announce = None
            self._tell("")
            raise
        self._wait_for_device()
        self._tell("")
        return result

    def _wait_for_device(self) -> None:
        try:
            self._synchronize()
        except Exception:
            self._announce = None  # Whatever fails from now on is the aftermath.
            raise

    def _tell(self, operator: str) -> None:
        if self._announce:
            self._announce(operator)

    def _on_cpu(self, overload: Any, operator: Operator, device: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        if _name_of(overload) in _CASTS:
            return self._to(self._to(self._fetch(args[0], {}), dtype=args[1]), device=device)
        if overload.namespace != "aten":
            raise _NotOnTheCpuError
        copies: dict[int, Any] = {}
        cpu_args = self._fetch(args, copies)
        cpu_kwargs = {name: self._fetch(value, copies) for name, value in kwargs.items()}
        try:
            result = overload(*cpu_args, **cpu_kwargs)
        except RuntimeError as error:
            if isinstance(error, NotImplementedError) or "not implemented for" in str(error):
                raise _NotOnTheCpuError from None
            raise

        originals = {}
        for tensor in self._written(operator, args, kwargs):
            if (copy := copies.get(id(tensor))) is not None:
                originals[id(copy)] = tensor
                if tensor.shape != copy.shape:
                    tensor.resize_(copy.shape)
                tensor.copy_(copy)
        return self._send_back(result, originals, device)

    def _written(self, operator: Operator, args: Any, kwargs: dict[str, Any]) -> list[Any]:
        values = operator.bind(args, kwargs)
        written: list[Any] = []
        for argument in operator.arguments:
            if (argument.alias_info and argument.alias_info.is_write) or argument.name in _WRITTEN_IN_SECRET:
                value = values[argument.name]
                written += value if isinstance(value, (list, tuple)) else [value]
        return written

    def _fetch(self, value: Any, copies: dict[int, Any]) -> Any:
        """Return an argument as the CPU's kernel takes it. A tensor that is given twice stays one tensor."""
        if isinstance(value, (list, tuple)):
            return [self._fetch(item, copies) for item in value]
        if type(value).__name__ == "device":
            return self._torch.device("cpu")
        if type(value).__name__ == "Generator":
            raise _NotOnTheCpuError
        if not isinstance(value, self._torch.Tensor) or value.device.type != "npu":
            return value
        if id(value) not in copies:
            if value.layout != self._torch.strided or value.is_nested or value.is_quantized:
                raise _NotOnTheCpuError
            self._check_copying(value.dtype, value.device)
            copies[id(value)] = self._to(value, device=self._torch.device("cpu"))
        return copies[id(value)]

    def _send_back(self, result: Any, originals: dict[int, Any], device: Any) -> Any:
        if isinstance(result, (list, tuple)):
            return type(result)(self._send_back(item, originals, device) for item in result)
        if not isinstance(result, self._torch.Tensor):
            return result
        if id(result) in originals:
            return originals[id(result)]
        if result.layout != self._torch.strided or result.is_nested or result.is_quantized:
            raise _NotOnTheCpuError
        return self._to(result, device=device)

    def _check_copying(self, dtype: Any, device: Any) -> None:
        """If the device spoils what is copied, the CPU is given wrong inputs, and its failure shows nothing."""
        if dtype not in self._copied_dtypes:
            self._copied_dtypes.add(dtype)
            with suppress(Exception):
                sent = self._torch.ops.aten.ones([2], dtype=dtype, device=self._torch.device("cpu"))
                there = self._to(sent, device=device)
                if [there[0].item(), self._to(there, device=sent.device)[0].item()] != [1, 1]:
                    self.out_of_reach.add(_COPY)

    def _to(self, tensor: Any, **changes: Any) -> Any:
        """`Tensor.to` may have been replaced, by transfer_to_npu or by the test."""
        return self._torch.ops.aten._to_copy.default(tensor, **changes)


def _computes_nothing(operator: Operator) -> bool:
    if "inplace_view" in operator.tags or operator.name in _ABOUT_MEMORY_TOO:
        return True
    return operator.name.startswith(_ABOUT_MEMORY)


def _name_of(overload: Any) -> str:
    """Return one name for all of an operator's overloads and its in-place form, such as "aten::add"."""
    name: str = overload.name().partition(".")[0]
    return name if name.endswith("__") else name.removesuffix("_")
