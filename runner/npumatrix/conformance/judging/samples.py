"""Runs one sample on the CPU and on the device, and says what the comparison shows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import torch
from torch.utils._pytree import tree_map_only

from ..base import dtypes
from ..base.cases import Case, ReadyCall, Sample
from ..base.tensors import CPU, Casts, fetch, fills_its_storage, storage_of, tensors_in
from ..base.unobserved import unobserved
from . import ambiguous
from .differences import Parts, form_difference, is_downcast, value_difference
from .references import Reference, reference_for, run_on_cpu
from .refusals import describe, is_refusal, is_refusal_of_input
from .tolerances import tolerance_for

# "no-error": the device computed an invalid sample.
Finding = Literal["wrong", "unsupported", "downcast", "value", "shape", "no-evidence", "no-error"]


@dataclass(frozen=True)
class Verdict:
    finding: Finding
    reason: str = ""
    # For "wrong": the sample, and the casts under which the CPU computed its reference.
    sample: Sample | None = None
    casts: Casts | None = None
    # For "unsupported": the CPU refuses the sample too, so it counts only if no other sample shows anything.
    cpu_refuses: bool = False
    # For a whole case: the finding for each kind of input.
    inputs: Mapping[str, str] = field(default_factory=dict)


def judge_sample(case: Case, sample: Sample, device: torch.device) -> Verdict:
    if "invalid" in sample.kinds:
        return _judge_invalid(sample, device)
    if case.aspect == "forward":
        return _judge_call(case, sample, device)
    # Gradients can be compared only if the forward pass made the same choices, such as among ties.
    if _judge_call(case, sample, device).finding != "value":
        return Verdict("no-evidence", "the forward values could not be matched with the CPU's")
    return _judge_call(case, sample.gradient(), device)


def _judge_invalid(sample: Sample, device: torch.device) -> Verdict:
    try:
        with unobserved():
            is_invalid = _raises(sample.prepare(CPU, {}))
        call = sample.prepare(device, {})
    except Exception as error:
        return Verdict("no-evidence", f"the sample could not be set up: {describe(error)}")
    if not is_invalid:
        return Verdict("no-evidence", "the CPU takes the sample")
    return Verdict("shape" if _raises(call) else "no-error")


def _raises(call: ReadyCall) -> bool:
    try:
        result = call()
        with unobserved():
            fetch(result)
    except Exception:
        return True
    return False


def _judge_call(case: Case, sample: Sample, device: torch.device) -> Verdict:
    try:
        with unobserved():
            reference = reference_for(sample, case.dtype)
    except Exception as error:
        return Verdict("no-evidence", f"the CPU rejects the sample: {describe(error)}")

    call = None
    try:
        call = sample.prepare(device, {})
        result = call()
        with unobserved():
            actual = fetch(result)
    except Exception as error:
        with unobserved():
            return _judge_error(error, sample, reference, was_set_up=call is not None)
    with unobserved():
        return _compare(case, sample, call, actual, reference)


def _judge_error(error: Exception, sample: Sample, reference: Reference, *, was_set_up: bool) -> Verdict:
    cpu_refuses = bool(reference.casts)
    if is_refusal_of_input(error) if sample.kinds else is_refusal(error):
        return Verdict("unsupported", describe(error), cpu_refuses=cpu_refuses)
    if not was_set_up:
        return Verdict("no-evidence", f"the sample could not be set up on the device: {describe(error)}")
    if cpu_refuses:
        return Verdict("no-evidence", f"the CPU rejects the sample, and so does the device: {describe(error)}")
    return Verdict("wrong", f"it raises {type(error).__name__}: {error}", sample, reference.casts)


def _compare(case: Case, sample: Sample, call: ReadyCall, actual: Parts, reference: Reference) -> Verdict:
    expected = reference.parts
    if reference.casts:
        expected = _rounded_like(actual, expected)
    if difference := form_difference(actual, expected):
        return Verdict("wrong", difference, sample, reference.casts)
    downcast = is_downcast(actual, expected)
    if reference.is_random or ambiguous.is_uninitialised(case.api) or _is_empty(actual):
        return Verdict("downcast" if downcast else "shape")

    tolerance = tolerance_for(case.api, case.dtype)
    difference = value_difference(actual, [expected], tolerance)
    if difference is None:
        return Verdict("downcast") if downcast else _judge_arguments(case, sample, call, reference)

    # Two right results in a short dtype can be far apart, so the wider reference has the last word.
    others = list(_other_references(case, sample, expected))
    if others:
        difference = value_difference(actual, [*(other.parts for other in others), expected], tolerance)
    if difference is None or (case.aspect == "forward" and _is_equivalent(case, sample, actual, expected)):
        return Verdict("downcast" if downcast else "value")
    if case.dtype in dtypes.DOWNCAST:
        single_precision = replace(tolerance, dtype=dtypes.DOWNCAST[case.dtype])
        if value_difference(actual, [expected], single_precision) is None:
            return Verdict("downcast")
    return Verdict("wrong", difference, sample, others[0].casts if others else reference.casts)


def _judge_arguments(case: Case, sample: Sample, call: ReadyCall, reference: Reference) -> Verdict:
    """Compare the memory behind each argument after the call: inputs, running statistics, and the gaps in `out`."""
    if case.aspect == "gradient" or case.dtype in dtypes.DOWNCAST:
        return Verdict("value")
    for name, before in sample.variables.items():
        if not isinstance(before, torch.Tensor) or before.layout != torch.strided:
            continue
        on_device, on_cpu = call.namespace[name].detach(), reference.call.namespace[name].detach()
        # A resize leaves the rest of the memory undefined.
        if not before.shape == on_cpu.shape == on_device.shape or before.numel() == 0:
            continue
        source = name
        if not fills_its_storage(before):
            on_device, on_cpu = storage_of(on_device), storage_of(on_cpu)
            source = f"{name}.as_strided([{len(on_cpu)}], [1], 0)"
        actual, expected = fetch(on_device), fetch(on_cpu)
        if form_difference(actual, expected):
            continue
        if difference := value_difference(actual, [expected], tolerance_for(case.api, case.dtype)):
            reason = difference.replace("the result", f"after the call, the memory of {name}", 1)
            return Verdict("wrong", reason, replace(sample, call=f"({sample.call}, {source})[1]"), reference.casts)
    return Verdict("value")


def _other_references(case: Case, sample: Sample, expected: Parts) -> Iterator[Reference]:
    """Yield the CPU's result in a wider dtype, and for contiguous tensors, as the CPU has bugs with layouts too."""
    runs: list[tuple[Sample, Casts]] = []
    if case.dtype in dtypes.WIDER:
        runs.append((sample, {case.dtype: dtypes.WIDER[case.dtype]}))
    if "as_strided" not in case.api and not all(map(_is_plain, tensors_in(sample.variables))):
        runs.append((replace(sample, variables=tree_map_only(torch.Tensor, _plain, dict(sample.variables))), {}))
    for other, casts in runs:
        try:
            reference = run_on_cpu(other, casts)
        except Exception:
            continue
        if not form_difference(_rounded_like(expected, reference.parts), expected):
            yield reference


def _is_plain(tensor: torch.Tensor) -> bool:
    return tensor.layout != torch.strided or fills_its_storage(tensor)


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    if _is_plain(tensor):
        return tensor
    return tensor.detach().clone(memory_format=torch.contiguous_format).requires_grad_(tensor.requires_grad)


def _is_equivalent(case: Case, sample: Sample, actual: Parts, expected: Parts) -> bool:
    """Return whether a result that differs from the CPU's is another right answer."""
    unique_form = ambiguous.unique_form(case.api)
    if unique_form is None:
        return False
    try:
        got, wanted = unique_form(sample.variables, actual), unique_form(sample.variables, expected)
    except (RuntimeError, IndexError):
        # Such as an index that is out of range.
        return False
    return value_difference(got, [wanted], tolerance_for(case.api, case.dtype)) is None


def _rounded_like(narrow: Parts, wide: Parts) -> Parts:
    """Return a wider result in the dtypes of a narrow one."""
    rounded = list(wide)
    for position, (model, part) in enumerate(zip(narrow, wide)):
        if not (torch.is_tensor(model) and torch.is_tensor(part)):
            continue
        if (model.is_floating_point() and part.is_floating_point()) or (model.is_complex() and part.is_complex()):
            rounded[position] = part.to(model.dtype)
    return rounded


def _is_empty(parts: Parts) -> bool:
    tensors = tensors_in(parts)
    return len(tensors) == len(parts) and not any(tensor.numel() for tensor in tensors)
