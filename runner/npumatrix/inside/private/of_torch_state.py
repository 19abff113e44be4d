"""torch's global settings, and how to read and write each. Why private: several have no public getter or setter.

A setting that this torch lacks is left out. Reading one never initialises the device.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from sys import modules
from typing import Any, NamedTuple

_ABSENT = object()
# An entered mode sets these variables of torch.utils._python_dispatch, and only leaving it clears them.
_DISPATCH_MODE_FLAGS = (
    "_is_in_torch_dispatch_mode",
    "_is_in_non_infra_torch_dispatch_mode",
    "_is_in_any_mode_without_ignore_compile_internals",
)
# Setting -> its getter and its setter in torch._C, and its value when torch has just been imported.
_SWITCHES = {
    "grad mode": ("is_grad_enabled", "_set_grad_enabled", True),
    "forward grad mode": ("_is_fwd_grad_enabled", "_set_fwd_grad_enabled", True),
    "anomaly detection": ("is_anomaly_enabled", "set_anomaly_enabled", False),
    "autocast's cache": ("is_autocast_cache_enabled", "set_autocast_cache_enabled", True),
    "float32 matmul precision": ("_get_float32_matmul_precision", "_set_float32_matmul_precision", "highest"),
    "warn always": ("_get_warnAlways", "_set_warnAlways", False),
    "flash attention": ("_get_flash_sdp_enabled", "_set_sdp_use_flash", True),
    "memory-efficient attention": ("_get_mem_efficient_sdp_enabled", "_set_sdp_use_mem_efficient", True),
    "math attention": ("_get_math_sdp_enabled", "_set_sdp_use_math", True),
    "filling uninitialised memory": (
        "_get_deterministic_fill_uninitialized_memory",
        "_set_deterministic_fill_uninitialized_memory",
        True,
    ),
}


class GlobalSetting(NamedTuple):
    name: str
    read: Callable[[], Any]
    write: Callable[[Any], object]
    # Its value in a process that has only imported torch.
    initial: Any


def settings_of(torch: Any, torch_npu: Any) -> list[GlobalSetting]:
    """Return the settings in the order in which to write them: some of the first also change later ones."""
    makers = [_dispatch_modes, _function_modes, _default_device, _inference_mode, _tensor_type, _default_dtype]
    makers += [_deterministic_algorithms, _autocast_depth, partial(_autocast, "cpu")]
    makers += [partial(_switch, name) for name in _SWITCHES]
    if torch_npu is not None:
        makers += [partial(_autocast, "npu"), partial(_current_chip, torch_npu), partial(_current_stream, torch_npu)]
    settings = []
    for make in makers:
        with suppress(AttributeError):
            settings.append(make(torch))
    return settings


def guards_against_modes(torch: Any) -> list[Callable[[], Any]]:
    """Return the context managers within which no function mode or dispatch mode sees an operator."""
    guards = [getattr(torch._C, name, None) for name in ("DisableTorchFunction", "_DisableTorchDispatch")]
    return list(filter(None, guards))


def _switch(name: str, torch: Any) -> GlobalSetting:
    getter, setter, initial = _SWITCHES[name]
    return GlobalSetting(name, getattr(torch._C, getter), getattr(torch._C, setter), initial)


def _stack(name: str, count: Any, mode_at: Any, pop: Any, push: Any) -> GlobalSetting:
    def write(modes: tuple[Any, ...]) -> None:
        for _ in range(count()):
            pop()
        for mode in modes:
            push(mode)

    return GlobalSetting(name, lambda: tuple(map(mode_at, range(count()))), write, ())


def _function_modes(torch: Any) -> GlobalSetting:
    c = torch._C
    changes = (c._pop_torch_function_stack, c._push_on_torch_function_stack)
    return _stack("function modes", c._len_torch_function_stack, c._get_function_stack_at, *changes)


def _dispatch_modes(torch: Any) -> GlobalSetting:
    c = torch._C
    changes = (partial(c._pop_torch_dispatch_stack, None), c._push_on_torch_dispatch_stack)
    stack = _stack("dispatch modes", c._len_torch_dispatch_stack, c._get_dispatch_stack_at, *changes)
    variables = vars(torch.utils._python_dispatch)
    flags = [flag for flag in _DISPATCH_MODE_FLAGS if flag in variables]

    def write(value: tuple[Any, ...]) -> None:
        modes, raised = value
        stack.write(modes)
        variables.update({flag: flag in raised for flag in flags})

    return GlobalSetting(stack.name, lambda: (stack.read(), list(filter(variables.get, flags))), write, ((), []))


def _default_device(torch: Any) -> GlobalSetting:
    """The default device works through a function mode. These are the two other places in which torch notes it."""
    per_thread = vars(torch._GLOBAL_DEVICE_CONTEXT)

    def variables() -> dict[str, Any]:
        return getattr(modules.get("torch.utils._device"), "__dict__", {})

    def read() -> tuple[Any, Any]:
        return per_thread.get("device_context", _ABSENT), variables().get("CURRENT_DEVICE")

    def write(value: tuple[Any, Any]) -> None:
        per_thread["device_context"], variables()["CURRENT_DEVICE"] = value
        if value[0] is _ABSENT:
            del per_thread["device_context"]

    return GlobalSetting("default device", read, write, (_ABSENT, None))


def _inference_mode(torch: Any) -> GlobalSetting:
    """It has no setter, but only a guard, which undoes its work when it is freed."""
    make_guard, guards = torch._C._InferenceMode, []

    def write(enabled: bool) -> None:
        guards.append(make_guard(enabled))
        guards[-1].__enter__()

    return GlobalSetting("inference mode", torch._C.is_inference_mode_enabled, write, False)


def _tensor_type(torch: Any) -> GlobalSetting:
    """The device of the default tensor type. Its other half is the default dtype."""
    set_type = torch._C._set_default_tensor_type

    def write(device: str) -> None:
        set_type((torch if device == "cpu" else getattr(torch, device)).FloatTensor)

    return GlobalSetting("default tensor type", torch._C._get_default_device, write, "cpu")


def _default_dtype(torch: Any) -> GlobalSetting:
    return GlobalSetting("default dtype", torch._C.get_default_dtype, torch._C._set_default_dtype, torch.float32)


def _deterministic_algorithms(torch: Any) -> GlobalSetting:
    is_on, only_warns = torch._C._get_deterministic_algorithms, torch._C._get_deterministic_algorithms_warn_only
    use = torch.use_deterministic_algorithms
    return GlobalSetting(
        "deterministic algorithms",
        lambda: (is_on(), only_warns()),
        lambda value: use(value[0], warn_only=value[1]),
        (False, False),
    )


def _autocast(device: str, torch: Any) -> GlobalSetting:
    c = torch._C
    is_on, get_dtype = c.is_autocast_enabled, c.get_autocast_dtype
    switch, set_dtype = c.set_autocast_enabled, c.set_autocast_dtype

    def write(value: tuple[bool, Any]) -> None:
        switch(device, value[0])
        set_dtype(device, value[1])

    initial = (False, torch.bfloat16 if device == "cpu" else torch.float16)
    return GlobalSetting(f"autocast on {device}", lambda: (is_on(device), get_dtype(device)), write, initial)


def _autocast_depth(torch: Any) -> GlobalSetting:
    """While it is above 0, autocast keeps its casts of weights, however much they change."""
    c = torch._C
    deeper, shallower, clear = c.autocast_increment_nesting, c.autocast_decrement_nesting, c.clear_autocast_cache

    def read() -> int:
        deeper()
        return int(shallower())

    def write(depth: int) -> None:
        step = shallower if read() > depth else deeper
        while read() != depth:
            step()
        clear()

    return GlobalSetting("autocast's depth", read, write, 0)


def _current_chip(torch_npu: Any, torch: Any) -> GlobalSetting:
    c, is_started = torch_npu._C, torch_npu.npu.is_initialized
    # Unlike `current_device`, neither of the first two sets a chip up. They give -1 until one has been chosen.
    in_use, chosen, choose = c._npu_getLocalDevice, c._npu_getDeviceWithoutSet, c._npu_setDevice
    stream = _current_stream(torch_npu, torch)

    def read() -> int:
        return max(0, chosen()) if is_started() or in_use() >= 0 else 0

    def write(chip: int) -> None:
        if stream.read():  # each chip has a current stream of its own
            stream.write(None)
        choose(chip)

    return GlobalSetting("current chip", read, write, 0)


def _current_stream(torch_npu: Any, torch: Any) -> GlobalSetting:
    """Its value is None for the current chip's default stream."""
    c, is_started = torch_npu._C, torch_npu.npu.is_initialized
    in_use, chosen = c._npu_getLocalDevice, c._npu_getDeviceWithoutSet
    current, default, set_stream = c._npu_getCurrentStream, c._npu_getDefaultStream, c._npu_setStream

    def read() -> tuple[int, int, int] | None:
        if not is_started() or in_use() < 0 or in_use() != chosen():
            return None
        stream = current(chosen())
        return None if stream == default(chosen()) else stream

    def write(stream: tuple[int, int, int] | None) -> None:
        number, chip, device_type = stream or default(chosen())
        set_stream(stream_id=number, device_index=chip, device_type=device_type)

    return GlobalSetting("current stream", read, write, None)
