"""Judges each dtype of an API, from the tests that were generated for one."""

from collections.abc import Callable, Iterable
from typing import Literal, get_args

from npumatrix.store.events import Result

DtypeVerdict = Literal["unproven", "pass", "unsupported", "downcast", "fallback", "fail"]
Aspect = Literal["forward", "gradient"]

# Where the tests of one dtype disagree, the latest of these verdicts stands.
_PRECEDENCE: tuple[DtypeVerdict, ...] = get_args(DtypeVerdict)


def judge_dtypes(
    api: str, tests: Iterable[Result], aspect: Aspect, is_proof: Callable[[Result], bool]
) -> dict[str, DtypeVerdict]:
    """Return the verdict on each dtype for which the tests give one. Ordinary tests count as "forward".

    `is_proof` tells whether a passing test proves that the API works.
    """
    verdicts: dict[str, DtypeVerdict] = {}
    for test in tests:
        if not test.dtype or aspect_of(test) != aspect:
            continue
        verdict = _verdict_of(api, test)
        if verdict == "pass" and not is_proof(test):
            verdict = "unproven"
        if verdict is not None and verdicts.setdefault(test.dtype, verdict) != verdict:
            verdicts[test.dtype] = max(verdicts[test.dtype], verdict, key=_PRECEDENCE.index)
    return verdicts


def aspect_of(test: Result) -> Aspect:
    return test.comparison.aspect if test.comparison else "forward"


def finding_of(test: Result) -> str:
    """Return what a conformance test found, or "" for any other test."""
    return test.comparison.finding if test.comparison else ""


def shows_it_works(passed: Result) -> bool:
    """Return whether a passing test can make a cell pass. A right gradient, or a downcast, cannot by itself."""
    return passed.comparison is None or (aspect_of(passed) == "forward" and finding_of(passed) != "downcast")


def was_downcast(api: str, test: Result) -> bool:
    """Return whether the test asked for float64 and got float32."""
    if test.downcast or finding_of(test) == "downcast":
        return True
    call = test.calls.get(api) if test.calls else None
    return call is not None and call.downcast


def fell_back(api: str, test: Result) -> bool:
    call = test.calls.get(api) if test.calls else None
    return call is not None and bool(call.fallbacks or call.backward_fallbacks)


def _verdict_of(api: str, test: Result) -> DtypeVerdict | None:
    if test.failed:
        return "fail"
    finding = finding_of(test)
    if finding == "unsupported":
        return "unsupported"
    if finding == "downcast":
        return "downcast"
    if test.outcome != "passed" or finding == "no-evidence":
        return None
    if fell_back(api, test):
        return "fallback"
    # A test of another dtype may use float64 on the side, for its reference values.
    if test.dtype in ("float64", "complex128") and was_downcast(api, test):
        return "downcast"
    return "pass"
