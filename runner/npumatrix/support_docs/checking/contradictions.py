"""The rules by which a result contradicts torch_npu's support docs."""

from collections.abc import Iterator, Set
from typing import NamedTuple

from npumatrix.inside import input_kinds
from npumatrix.store.events import Claim
from npumatrix.support_docs.checking.evidence import fails_only_for_some_inputs, fails_without_dtype, measure
from npumatrix.support_docs.pages.entries import in_docs_order
from npumatrix.support_docs.pages.measurements import Measurement
from npumatrix.verdict.cells.cell import Cell

NO_ENTRY = "no entry"

_HOW_IT_BREAKS = {"fail": "fails in", "unsupported": "refuses", "downcast": "downcasts"}
_HOW_AN_INPUT_BREAKS = {"fail": "fails with", "unsupported": "refuses"}


class Discrepancy(NamedTuple):
    env: str
    api: str
    problem: str


def contradictions(cell: Cell, claim: Claim) -> Iterator[str]:
    """Yield each way in which a cell from real hardware contradicts what the docs claim for that hardware."""
    measured = measure(cell)
    about_dtypes = list(_dtype_contradictions(cell, claim, measured)) if claim.supported else []
    # A failure in a dtype that the entry does not claim is no contradiction, unless nothing else works either.
    fails = fails_without_dtype(cell) or (cell.status == "fail" and measured.works is False and not about_dtypes)
    if problem := _mark_contradiction(cell, claim.supported, measured, fails):
        yield problem
    yield from about_dtypes
    if claim.supported and measured.falls_back and not claim.falls_back:
        operators = f" ({', '.join(cell.fallbacks)})" if cell.fallbacks else ""
        yield f"falls back to the CPU{operators}, and its entry has no note of that"


def unmentioned_limits(cell: Cell, mentioned: Set[str]) -> Iterator[str]:
    """Yield the kinds of input that an API refuses or gets wrong, and of which its notes do not speak."""
    for subject, verdicts in (("it", cell.inputs), ("its gradient", cell.gradient_inputs)):
        for verdict, verb in _HOW_AN_INPUT_BREAKS.items():
            names = [name for name in verdicts if verdicts[name] == verdict and _needs_a_note(name, verdict, mentioned)]
            if names:
                yield f"{subject} {verb} {', '.join(names)}, and its entry has no note of that"


def lacks_note_of_rank(cell: Cell, mentioned: Set[str]) -> bool:
    return input_kinds.LIMIT_OF_THE_CHIP in cell.limits and input_kinds.LIMIT_OF_THE_CHIP not in mentioned


def _needs_a_note(name: str, verdict: str, mentioned: Set[str]) -> bool:
    kinds = input_kinds.split(name)
    # A line for each API that has the chip's own limit would bury the rest, so those are counted instead.
    is_counted = verdict == "unsupported" and input_kinds.LIMIT_OF_THE_CHIP in kinds
    return not is_counted and not set(kinds) <= mentioned


def _mark_contradiction(cell: Cell, supported: bool | None, measured: Measurement, fails: bool) -> str | None:
    if supported and fails:
        return "listed as supported, but its tests fail"
    if supported and cell.proof == "raises" and cell.declared:
        return "listed as supported, but its tests only show it raising"
    if supported is False and measured.works and not measured.only_falls_back:
        return "listed as unsupported, but its tests pass"
    return None


def _dtype_contradictions(cell: Cell, claim: Claim, measured: Measurement) -> Iterator[str]:
    # An entry without a list claims every dtype that PyTorch has.
    claimed = set(claim.dtypes or (*cell.dtypes, *cell.gradient_dtypes, "float64"))
    listed = "listed for these dtypes" if claim.dtypes else "listed with no limit on dtypes"
    broken = {dtype: cell.dtypes[dtype] for dtype in measured.broken_dtypes}
    if not cell.dtypes and _was_downcast(cell):
        broken["float64"] = "downcast"
    for verdict, verb in _HOW_IT_BREAKS.items():
        if dtypes := {dtype for dtype in claimed if broken.get(dtype) == verdict}:
            yield f"{listed}, but it {verb} {_listing(dtypes)}"
    failing = {dtype for dtype in claimed if cell.gradient_dtypes.get(dtype) == "fail"}
    if dtypes := {dtype for dtype in failing if not fails_only_for_some_inputs(cell, dtype, "gradient")}:
        yield f"{listed}, but its gradient fails in {_listing(dtypes)}"
    if claim.dtypes and (dtypes := set(measured.working_dtypes - claimed)):
        yield f"works in {_listing(dtypes)}, which its entry does not list"


def _was_downcast(cell: Cell) -> bool:
    """Return whether the API itself gave float32 for float64, rather than another one that its tests call."""
    return any(test.calls[cell.api].downcast for test in cell.tests if test.calls and cell.api in test.calls)


def _listing(dtypes: set[str]) -> str:
    return ", ".join(in_docs_order(dtypes))
