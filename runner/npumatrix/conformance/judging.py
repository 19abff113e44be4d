"""Runs a case's samples on the CPU and on the device, and says what the comparison shows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import torch

from . import ambiguous, dtypes
from .cases import Case, Sample
from .differences import Parts, form_difference, is_downcast, value_difference
from .refusals import is_refusal
from .tolerances import tolerance_for
from .unobserved import unobserved
from .values import CPU, Casts, fetch, size_of, tensors_in

Finding = Literal["wrong", "unsupported", "downcast", "value", "shape", "no-evidence"]
# A case takes the first of these that any of its samples has.
_PRECEDENCE: tuple[Finding, ...] = ("wrong", "unsupported", "downcast", "value", "shape", "no-evidence")


@dataclass(frozen=True)
class Verdict:
    finding: Finding
    reason: str = ""
    # For "wrong": the sample, and the casts under which the CPU computed its reference.
    sample: Sample | None = None
    casts: Casts | None = None
    # For "unsupported": the CPU refuses the sample too, so it counts only if no other sample shows anything.
    cpu_refuses: bool = False


@dataclass(frozen=True)
class _Reference:
    parts: Parts
    is_random: bool
    casts: Casts


def judge(case: Case, device: torch.device) -> Verdict:
    """Return the verdict on a case. It stops at the smallest sample that is wrong."""
    verdicts = []
    for sample in _smallest_first(case):
        if case.aspect == "gradient":
            verdict = _judge_gradient(case, sample, device)
        else:
            verdict = _judge_sample(case, sample, device)
        if verdict.finding == "wrong":
            return verdict
        verdicts.append(verdict)
    if not verdicts:
        return Verdict("no-evidence", "torch has no sample for this dtype")
    verdict = min(verdicts, key=_rank)
    if verdict.finding == "value" and case.aspect == "forward" and ambiguous.is_random_when_on(case.api):
        return Verdict("shape")
    return verdict


@unobserved()
def _smallest_first(case: Case) -> list[Sample]:
    return sorted(case.make_samples(), key=lambda sample: size_of(sample.variables))


def _rank(verdict: Verdict) -> float:
    if verdict.cpu_refuses:
        return _PRECEDENCE.index("shape") + 0.5
    return _PRECEDENCE.index(verdict.finding)


def _judge_gradient(case: Case, sample: Sample, device: torch.device) -> Verdict:
    # Gradients can be compared only if the forward pass made the same choices, such as among ties.
    forward = _judge_sample(case, sample, device, accept_equivalent=False)
    if forward.finding != "value":
        return Verdict("no-evidence", "the forward values could not be matched with the CPU's")
    return _judge_sample(case, sample.gradient(), device, accept_equivalent=False)


def _judge_sample(case: Case, sample: Sample, device: torch.device, *, accept_equivalent: bool = True) -> Verdict:
    try:
        reference = _first_reference(case, sample)
    except Exception as error:
        return Verdict("no-evidence", f"the CPU rejects the sample: {_describe(error)}")
    cpu_refuses = bool(reference.casts)

    call = None
    try:
        call = sample.prepare(device, {})
        result = call()
        with unobserved():
            actual = fetch(result)
    except Exception as error:
        if is_refusal(error):
            return Verdict("unsupported", _describe(error), cpu_refuses=cpu_refuses)
        if call is None:
            return Verdict("no-evidence", f"the sample could not be set up on the device: {_describe(error)}")
        if cpu_refuses:
            return Verdict("no-evidence", f"the CPU rejects the sample, and so does the device: {_describe(error)}")
        return Verdict("wrong", f"it raises {type(error).__name__}: {error}", sample, reference.casts)
    return _compare(case, sample, actual, reference, accept_equivalent)


@unobserved()
def _first_reference(case: Case, sample: Sample) -> _Reference:
    """Run a sample on the CPU: in its own dtype or, where the CPU has no half-precision kernel, in a wider one."""
    try:
        return _run_on_cpu(sample, {})
    except Exception as error:
        if case.dtype not in dtypes.HALF or not is_refusal(error):
            raise
    return _run_on_cpu(sample, {case.dtype: dtypes.WIDER[case.dtype]})


def _run_on_cpu(sample: Sample, casts: Casts) -> _Reference:
    call = sample.prepare(CPU, casts)
    state = torch.get_rng_state()
    parts = fetch(call())
    return _Reference(parts, not torch.equal(state, torch.get_rng_state()), casts)


@unobserved()
def _compare(case: Case, sample: Sample, actual: Parts, reference: _Reference, accept_equivalent: bool) -> Verdict:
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
    casts = reference.casts
    # Two right results in a short dtype can be far apart, so the wider reference has the last word.
    if difference and (wider := _wider_reference(case, sample, expected)):
        difference = value_difference(actual, [wider.parts, expected], tolerance)
        casts = wider.casts
    if difference is None or (accept_equivalent and _is_equivalent(case, sample, actual, expected)):
        return Verdict("downcast" if downcast else "value")
    if case.dtype in dtypes.DOWNCAST:
        single_precision = replace(tolerance, dtype=dtypes.DOWNCAST[case.dtype])
        if value_difference(actual, [expected], single_precision) is None:
            return Verdict("downcast")
    return Verdict("wrong", difference, sample, casts)


def _wider_reference(case: Case, sample: Sample, expected: Parts) -> _Reference | None:
    if case.dtype not in dtypes.WIDER:
        return None
    try:
        wider = _run_on_cpu(sample, {case.dtype: dtypes.WIDER[case.dtype]})
    except Exception:
        return None
    if form_difference(_rounded_like(expected, wider.parts), expected):
        return None
    return wider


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


def _describe(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
