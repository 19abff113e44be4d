"""Cases for the entries of torch's `op_db`: each as a function, a method, in place, and under its aliases."""

from __future__ import annotations

import functools
import inspect
import itertools
import pkgutil
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import OpInfo

from . import dtypes, harder_inputs
from .cases import Case, Sample, name_arguments, seed_samples, shortlist
from .harder_inputs import Arguments
from .values import CPU, copy_to, tensors_in

# Options are the same code in every dtype and every form. So an entry's main form tries many of them in float32, and
# other tests try a few. These are the numbers of samples, by whether it is the main form and whether it is float32.
_FORWARD_SAMPLES = {(True, True): 20, (True, False): 4, (False, True): 5, (False, False): 2}
_GRADIENT_SAMPLES = {(True, True): 6, (True, False): 2, (False, True): 2}
# How many samples are made to choose from, in float32 and in other dtypes.
_MADE_IN_FLOAT32, _MADE_IN_OTHERS = 400, 40

# Names that take an entry's samples, though op_db does not say so.
_MORE_ALIASES = {
    "linalg.slogdet": ("slogdet",),
    "nn.functional.hardshrink": ("hardshrink",),
    "nn.functional.relu": ("relu",),
    "nn.functional.interpolate": ("nn.functional.upsample",),
}


def _swap_first_two(args: tuple[Any, ...]) -> tuple[Any, ...]:
    return (args[1], args[0], *args[2:])


def _multiply_first_two(args: tuple[Any, ...]) -> tuple[Any, ...]:
    return ((args[0] @ args[1].mT).detach().requires_grad_(args[0].requires_grad), *args[2:])


def _indices_as_list(args: tuple[Any, ...]) -> tuple[Any, ...]:
    # As a tensor, they would have to stay on the CPU.
    return (args[0], args[1].tolist() if torch.is_tensor(args[1]) else args[1], *args[2:])


# op_db calls these through a wrapper that rearranges the sample. Tests call the API itself, so they rearrange it too.
_REARRANGE: dict[str, Callable[[tuple[Any, ...]], tuple[Any, ...]]] = {
    "torch.einsum": _swap_first_two,
    "torch.where": _swap_first_two,
    "torch.polygamma": _swap_first_two,
    "torch.special.polygamma": _swap_first_two,
    "torch.nn.functional.embedding": _swap_first_two,
    "torch.nn.functional.embedding_bag": _swap_first_two,
    "torch.svd_lowrank": _multiply_first_two,
    "torch.pca_lowrank": _multiply_first_two,
    "torch.tensor_split": _indices_as_list,
    "torch.Tensor.tensor_split": _indices_as_list,
}


class _Form(NamedTuple):
    """One way to call an entry."""

    api: str
    is_method: bool
    is_property: bool
    in_place: bool


def forward_cases() -> Iterator[Case]:
    for entry, forms in _entries():
        for dtype, form in itertools.product(_forward_dtypes(entry), forms):
            make_samples = functools.partial(_forward_samples, entry, form, dtype, is_main=form is forms[0])
            yield Case((form.api,), dtype, make_samples, entry.variant_test_name)


def gradient_cases() -> Iterator[Case]:
    for entry, forms in _entries():
        if not entry.supports_autograd:
            continue
        for dtype, form in itertools.product(dtypes.TRAINING, forms):
            count = _GRADIENT_SAMPLES.get((form is forms[0], dtype == torch.float32))
            if count and dtype in entry.supported_backward_dtypes("cpu") and not form.in_place:
                make_samples = functools.partial(_gradient_samples, entry, form, dtype, count)
                yield Case((form.api,), dtype, make_samples, entry.variant_test_name, "gradient")


def _entries() -> Iterator[tuple[OpInfo, list[_Form]]]:
    """Yield each entry with its forms. Where two entries have the same API and variant, the first one keeps it."""
    taken = set()
    for entry in op_db:
        # It takes no tensor and makes none, so there is nothing for a device to do.
        if entry.name == "broadcast_shapes":
            continue
        forms = []
        for form in _forms(entry):
            if (form.api, entry.variant_test_name) not in taken:
                taken.add((form.api, entry.variant_test_name))
                forms.append(form)
        yield entry, forms


def _forms(entry: OpInfo) -> Iterator[_Form]:
    names = [entry.name, *(alias.name for alias in entry.aliases), *_MORE_ALIASES.get(entry.name, ())]
    for name, suffix, owner in itertools.product(names, ("", "_"), ("torch", "torch.Tensor")):
        # A few entries and aliases are written with their package.
        api = f"{owner}.{name.removeprefix('torch.')}{suffix}"
        try:
            found = pkgutil.resolve_name(f"torch:{api.removeprefix('torch.')}")
        except AttributeError:
            continue
        is_property = inspect.isdatadescriptor(found)
        if callable(found) or is_property:
            in_place = api.endswith("_") and not api.endswith("__")
            yield _Form(api, owner == "torch.Tensor", is_property, in_place)


def _forward_dtypes(entry: OpInfo) -> list[torch.dtype]:
    """Return the dtypes for which the CPU can give a reference. For half precision, it can do so in float32."""
    supported = set(entry.supported_dtypes("cpu"))
    if torch.float32 in supported:
        supported.update(dtypes.HALF)
    return [dtype for dtype in dtypes.ALL if dtype in supported]


def _forward_samples(entry: OpInfo, form: _Form, dtype: torch.dtype, *, is_main: bool) -> list[Sample]:
    chosen = _choose(entry, form, dtype, _FORWARD_SAMPLES[is_main, dtype == torch.float32], requires_grad=False)
    if chosen and dtype in harder_inputs.DTYPES:
        chosen.append(harder_inputs.non_contiguous(chosen[0]))
        if is_main:
            chosen += harder_inputs.large(entry, dtype, chosen)
    return [_sample(form, arguments) for arguments in chosen]


def _gradient_samples(entry: OpInfo, form: _Form, dtype: torch.dtype, count: int) -> list[Sample]:
    chosen = _choose(entry, form, dtype, count, requires_grad=True)
    if chosen:
        chosen.append(harder_inputs.non_contiguous(chosen[0]))
    return [_sample(form, arguments) for arguments in chosen]


def _choose(entry: OpInfo, form: _Form, dtype: torch.dtype, count: int, *, requires_grad: bool) -> list[Arguments]:
    chosen = []
    for arguments in _stock_arguments(entry, dtype, requires_grad):
        if form.is_method and not torch.is_tensor(arguments.args[0]):
            continue
        if form.in_place and arguments.broadcasts_input:
            continue
        chosen.append(arguments)
    return chosen[:count]


def _sample(form: _Form, arguments: Arguments) -> Sample:
    args, kwargs = arguments.args, arguments.kwargs
    if form.api in _REARRANGE:
        args = _REARRANGE[form.api](args)
    if not tensors_in((args, kwargs)):
        # A factory, which only this argument can send to the device.
        kwargs = {**kwargs, "device": CPU}
    source, variables = name_arguments(args, kwargs)
    member = form.api.rpartition(".")[2]
    if form.is_property:
        return Sample(f"arg0.{member}", variables)
    if form.is_method:
        return Sample(f"arg0.{member}({source.partition(', ')[2]})", variables)
    return Sample(f"{form.api}({source})", variables)


_latest: dict[tuple[int, torch.dtype, bool], list[Arguments]] = {}


def _stock_arguments(entry: OpInfo, dtype: torch.dtype, requires_grad: bool) -> list[Arguments]:
    """Return an entry's own samples. The latest are kept, as the forms of one entry are tested in a row."""
    key = id(entry), dtype, requires_grad
    if key not in _latest:
        _latest.clear()
        _latest[key] = _make_arguments(entry, dtype, requires_grad)
    return _latest[key]


def _make_arguments(entry: OpInfo, dtype: torch.dtype, requires_grad: bool) -> list[Arguments]:
    # Making some samples takes operators that the CPU lacks in half precision.
    made_in = dtype if dtype in entry.supported_dtypes("cpu") else torch.float32
    seed_samples()
    # OpInfo.sample_inputs would inspect the whole stack for each sample.
    inputs = entry.sample_inputs_func(entry, "cpu", made_in, requires_grad)
    made = []
    for sample in itertools.islice(inputs, _MADE_IN_FLOAT32 if dtype == torch.float32 else _MADE_IN_OTHERS):
        args, kwargs = (sample.input, *sample.args), sample.kwargs
        # torch_npu lays out memory in its own ways, and refuses this option whatever the API and dtype.
        if kwargs.get("memory_format") in (torch.channels_last, torch.channels_last_3d):
            continue
        if made_in != dtype:
            args, kwargs = copy_to((args, kwargs), CPU, {made_in: dtype})
        made.append(Arguments(args, kwargs, sample.broadcasts_input))
    return shortlist(made, dtype)
