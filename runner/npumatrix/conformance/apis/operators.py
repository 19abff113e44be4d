"""Cases for the entries of torch's `op_db`: each as a function, a method, in place, and under its aliases."""

from __future__ import annotations

import functools
import inspect
import itertools
import pkgutil
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import OpInfo

from ..base import dtypes
from ..base.cases import Aspect, Case, Sample, name_arguments
from ..base.tensors import CPU, tensors_in
from ..inputs import choosing, large, plan
from ..inputs.editing import Traits
from . import operator_samples

# Options are the same code in every dtype and every form. So an entry's main form tries many of them in its main dtype,
# and other tests try a few. These are the numbers of samples, by whether it is the main form and the main dtype.
_SAMPLES = {
    "forward": {(True, True): 24, (True, False): 4, (False, True): 5, (False, False): 2},
    "gradient": {(True, True): 12, (True, False): 2, (False, True): 2},
}
_INVALID_SAMPLES = 8
# An entry's main dtype is the first of these that it has.
_MAIN_DTYPES = (torch.float32, torch.int32, torch.int64, torch.complex64, *dtypes.ALL)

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
            yield _case(entry, form, _traits(entry, form, dtype, "forward", is_main_form=form is forms[0]))


def gradient_cases() -> Iterator[Case]:
    for entry, forms in _entries():
        if not entry.supports_autograd:
            continue
        for dtype, form in itertools.product(dtypes.TRAINING, forms):
            if dtype not in entry.supported_backward_dtypes("cpu") or form.in_place:
                continue
            traits = _traits(entry, form, dtype, "gradient", is_main_form=form is forms[0])
            if traits.is_main_form or traits.is_main_dtype:
                yield _case(entry, form, traits)


def _traits(entry: OpInfo, form: _Form, dtype: torch.dtype, aspect: Aspect, *, is_main_form: bool) -> Traits:
    main_dtype = next(each for each in _MAIN_DTYPES if each in entry.supported_dtypes("cpu"))
    # A Fourier transform has one kernel for real input, and another for complex.
    has_own_kernel = dtype == torch.complex64 and entry.name.startswith("fft.")
    return Traits(
        form.api,
        dtype,
        aspect,
        is_main_dtype=dtype == main_dtype or has_own_kernel,
        is_main_form=is_main_form,
        is_elementwise=operator_samples.is_elementwise(entry),
        in_place=form.in_place,
        takes_out=entry.supports_out and aspect == "forward" and not (form.is_method or form.in_place),
    )


def _case(entry: OpInfo, form: _Form, traits: Traits) -> Case:
    make_samples = functools.partial(_samples, entry, form, traits)
    vary = functools.partial(_vary, entry, form, traits)
    return Case((form.api,), traits.dtype, make_samples, entry.variant_test_name, traits.aspect, vary)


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


def _samples(entry: OpInfo, form: _Form, traits: Traits) -> list[Sample]:
    usable = []
    for arguments in _chosen(entry, traits):
        # A result that is larger than the first argument cannot be computed in place.
        if _fits(form, arguments) and not (form.in_place and "broadcast" in arguments.kinds):
            usable.append(arguments)
    count = _SAMPLES[traits.aspect][traits.is_main_form, traits.is_main_dtype]
    return [_call(form, arguments) for arguments in usable[:count]]


def _vary(entry: OpInfo, form: _Form, traits: Traits, samples: Sequence[Sample]) -> Iterator[Sample]:
    yield from plan.vary(traits, samples)
    is_forward = traits.aspect == "forward"
    if traits.is_main_dtype or (is_forward and traits.is_main_form and traits.dtype in plan.LARGE_DTYPES):
        for args, kwargs in large.arguments_for(entry, traits):
            arguments = operator_samples.as_sample(args, kwargs)
            yield _call(form, replace(arguments, kinds=choosing.kinds_of(arguments, traits.dtype)))
    if traits.is_main_dtype and traits.is_main_form and is_forward:
        invalid = [
            arguments for arguments in operator_samples.invalid_samples(entry, traits.dtype) if _fits(form, arguments)
        ]
        for arguments in choosing.most_varied(invalid, _INVALID_SAMPLES):
            yield _call(form, replace(arguments, kinds=frozenset({"invalid"})))


def _fits(form: _Form, arguments: Sample) -> bool:
    return not form.is_method or torch.is_tensor(arguments.variables["arg0"])


def _call(form: _Form, arguments: Sample) -> Sample:
    """Return the sample that passes these arguments to one form."""
    kwargs = dict(arguments.variables)
    args = tuple(kwargs.pop(name) for name in arguments.variables if re.fullmatch(r"arg\d+", name))
    if form.api in _REARRANGE:
        args = _REARRANGE[form.api](args)
    if not tensors_in((args, kwargs)):
        # A factory, which only this argument can send to the device.
        kwargs["device"] = CPU
    source, variables = name_arguments(args, kwargs)
    member = form.api.rpartition(".")[2]
    if form.is_property:
        call = f"arg0.{member}"
    elif form.is_method:
        call = f"arg0.{member}({source.partition(', ')[2]})"
    else:
        call = f"{form.api}({source})"
    return Sample(call, variables, kinds=arguments.kinds)


_latest: dict[tuple[int, torch.dtype, Aspect], list[Sample]] = {}


def _chosen(entry: OpInfo, traits: Traits) -> list[Sample]:
    """Return an entry's best samples. The latest are kept, as the forms of one entry are tested in a row."""
    key = id(entry), traits.dtype, traits.aspect
    if key not in _latest:
        requires_grad = traits.aspect == "gradient"
        made = operator_samples.valid_samples(
            entry, traits.dtype, is_main_dtype=traits.is_main_dtype, requires_grad=requires_grad
        )
        _latest.clear()
        _latest[key] = choosing.choose(made, traits.dtype, _SAMPLES[traits.aspect][True, traits.is_main_dtype])
    return _latest[key]
