"""Cases for the entries of torch's `module_db`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils.rnn import PackedSequence
from torch.testing._internal.common_modules import ModuleInfo, module_db

from ..base import dtypes
from ..base.cases import Aspect, Case, Sample, name_arguments, seed_samples
from ..base.tensors import CPU, copy_to, dtypes_in
from ..inputs import choosing, plan
from ..inputs.editing import Traits

_MAX_RUN = {torch.float32: 6}
_DEFAULT_MAX_RUN = 2
_ENTRIES = {entry.name: entry for entry in module_db}
# module_db gives this one a ready-made layer, which a reproduction could not spell out. It takes the layer's samples.
_ENCODER, _LAYER = "nn.TransformerEncoder", "nn.TransformerEncoderLayer"


class _Inputs(NamedTuple):
    """The arguments of a module's constructor, and of its call."""

    options: tuple[Any, ...]
    named_options: dict[str, Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def forward_cases() -> Iterator[Case]:
    for entry in module_db:
        for dtype in _forward_dtypes(entry):
            yield _case(entry, dtype, "forward")


def gradient_cases() -> Iterator[Case]:
    for entry in module_db:
        for dtype in dtypes.TRAINING:
            yield _case(entry, dtype, "gradient")


def _case(entry: ModuleInfo, dtype: torch.dtype, aspect: Aspect) -> Case:
    traits = Traits(f"torch.{entry.name}", dtype, aspect, is_main_dtype=dtype == torch.float32)
    make_samples = functools.partial(_samples, entry, dtype, aspect == "gradient")
    return Case((traits.api,), dtype, make_samples, aspect=aspect, vary=functools.partial(plan.vary, traits))


def _forward_dtypes(entry: ModuleInfo) -> list[torch.dtype]:
    """Return the dtypes to try. module_db lists only floating ones, but a module with no weights may take any."""
    parameters = inspect.signature(entry.module_cls.__init__).parameters
    has_weights = "dtype" in parameters or issubclass(entry.module_cls, torch.nn.RNNBase) or entry.name == _ENCODER
    if has_weights:
        return [dtype for dtype in dtypes.ALL if dtype in dtypes.FLOATING or dtype in entry.dtypes]
    return list(dtypes.ALL)


def _samples(entry: ModuleInfo, dtype: torch.dtype, requires_grad: bool) -> list[Sample]:
    modes = (False, True) if entry.train_and_eval_differ else (False,)
    count = _MAX_RUN.get(dtype, _DEFAULT_MAX_RUN)
    samples = []
    for training in modes:
        stock = [
            _sample(entry, found, dtype, training) for found in _stock_inputs(entry, dtype, requires_grad, training)
        ]
        # An embedding's inputs are only indices, so its dtype shows only once it has its state.
        for chosen in choosing.choose(stock, dtype, count) or stock[:count]:
            sample = _with_state(entry, chosen, dtype)
            if sample and dtype in dtypes_in(sample.variables):
                samples.append(sample)
    return samples


def _stock_inputs(entry: ModuleInfo, dtype: torch.dtype, requires_grad: bool, training: bool) -> list[_Inputs]:
    source = _ENTRIES[_LAYER] if entry.name == _ENCODER else entry
    seed_samples()
    try:
        inputs = source.module_inputs_func(source, "cpu", dtype, requires_grad, training)
    except (RuntimeError, TypeError, ValueError):
        if dtype in entry.dtypes:
            raise
        return []
    usable = []
    for found in inputs:
        constructor, forward = found.constructor_input, found.forward_input
        # Part of a packed sequence has to stay on the CPU.
        if forward is None or any(isinstance(arg, PackedSequence) for arg in forward.args):
            continue
        # Some options are tensors that module_db always makes in float64.
        options, named_options = copy_to((constructor.args, constructor.kwargs), CPU, {torch.float64: dtype})
        usable.append(_Inputs(options, named_options, forward.args, forward.kwargs))
    return usable


def _sample(entry: ModuleInfo, found: _Inputs, dtype: torch.dtype, training: bool) -> Sample:
    options, option_values = name_arguments(found.options, found.named_options, "option")
    if entry.name == _ENCODER:
        options = f"torch.{_LAYER}({options}), num_layers=2, enable_nested_tensor=False"
    # A lazy module turns into another class at its first call, so only its constructor can be seen on the device.
    # It needs its dtype then too, since a later cast on the device would turn float64 into float32.
    if issubclass(entry.module_cls, LazyModuleMixin):
        options += ", device=device, dtype=dtype"
        option_values["dtype"] = dtype
    args = found.args
    # These samples have no batch dimension. torch_npu replaces LSTM.forward with one that needs it, on the CPU too.
    if entry.name == "nn.LSTM":
        args = _with_batch_dimension(args)
    inputs, input_values = name_arguments(args, found.kwargs)
    setup = f"module = torch.{entry.name}({options}).train({training})"
    return Sample(f"module({inputs})", {**option_values, **input_values}, setup, "*module.parameters()")


def _with_batch_dimension(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_with_batch_dimension, value))
    return value.unsqueeze(1) if value.dim() == 2 else value


def _with_state(entry: ModuleInfo, sample: Sample, dtype: torch.dtype) -> Sample | None:
    """Fix a module's parameters and buffers, so that both devices start alike. Return None if it cannot be made."""
    get_state = "module.state_dict()"
    if issubclass(entry.module_cls, LazyModuleMixin):
        # It has no parameters until it has been called.
        get_state = f"({sample.call}, {get_state})[1]"
    try:
        state: Any = replace(sample, call=get_state).prepare(CPU, {dtype: torch.float32})()
    except (RuntimeError, TypeError, ValueError):
        return None
    if not state:
        return sample
    if not dtypes.is_inexact(dtype):
        return None
    variables = {**sample.variables, "dtype": dtype, "state": copy_to(state, CPU, {torch.float32: dtype})}
    setup = f"{sample.setup}.to(dtype).to(device)\nmodule.load_state_dict(state)"
    # Buffers are part of the result, as training updates them.
    return replace(sample, variables=variables, setup=setup, call=f"({sample.call}, *module.buffers())")
