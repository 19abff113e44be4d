"""Makes pytest tests of cases, and pytest outcomes of verdicts."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import pytest
import torch

from ..base import dtypes
from ..base.cases import Case
from ..base.unobserved import unobserved
from ..judging.cases import judge
from ..judging.samples import Verdict
from . import reproduction
from .replay import operators_at_fault

RecordProperty = Callable[[str, object], None]
_MAX_REASON = 1000


def for_each(cases: Iterable[Case]) -> pytest.MarkDecorator:
    """Parametrise a test's `case`, marking each with its APIs and dtype."""
    parameters = []
    for case in cases:
        mark = pytest.mark.api(*case.apis, dtype=dtypes.name_of(case.dtype))
        parameters.append(pytest.param(case, marks=mark, id=case.id))
    return pytest.mark.parametrize("case", parameters)


def check(case: Case, device: torch.device, record_property: RecordProperty) -> None:
    """Run a case and record its finding. A wrong result fails; a refusal, or a lack of evidence, skips."""
    verdict = judge(case, device)
    operators = []
    if verdict.sample:
        operators = operators_at_fault(verdict.sample, device, case.dtype)
    comparison = {"aspect": case.aspect, "finding": verdict.finding, "operators": operators}
    record_property("npumatrix_comparison", {**comparison, "inputs": dict(verdict.inputs) or None})
    if verdict.finding == "wrong":
        pytest.fail(failure_message(case, verdict, operators), pytrace=False)
    if verdict.finding == "unsupported":
        pytest.skip(f"{dtypes.name_of(case.dtype)} is not supported: {verdict.reason}")
    if verdict.finding == "no-evidence":
        pytest.skip(f"no evidence: {verdict.reason}")


@unobserved()
def failure_message(case: Case, verdict: Verdict, operators: list[str]) -> str:
    assert verdict.sample is not None
    what = "wrong gradient" if case.aspect == "gradient" else "wrong result"
    kinds = [name for name, finding in verdict.inputs.items() if finding == "wrong"]
    only_for = f" ({', '.join(kinds)})" if kinds else ""
    lines = [
        f"{what} in {dtypes.name_of(case.dtype)}{only_for}: {verdict.reason.strip()[:_MAX_REASON]}",
        f"Sample: {reproduction.describe(verdict.sample)}",
    ]
    if operators:
        lines.append(f"Suspected operators: {', '.join(operators)}")
    lines += ["To reproduce:", "", reproduction.script(verdict.sample, case.dtype, verdict.casts or {})]
    return "\n".join(lines)
