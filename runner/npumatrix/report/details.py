"""The words for one cell in depth: what each test was seen to do, and what the support docs claim."""

import functools
from collections.abc import Iterator

from npumatrix.inside import input_kinds
from npumatrix.messages import parts, translation
from npumatrix.messages import table as texts
from npumatrix.messages.translation import tr, tr_later
from npumatrix.report import wording
from npumatrix.store.events import Call, Check, Claim, Device, Result
from npumatrix.verdict.cells import inputs, proof
from npumatrix.verdict.cells.cell import Cell
from npumatrix.verdict.cells.dtypes import was_downcast

_PLACES = {
    "cpu": tr_later("on the CPU"),
    "nowhere": tr_later("with no tensor involved"),
    "named": tr_later("with the NPU named, but no tensor involved"),
    "meta": tr_later("on meta or fake tensors"),
    "stub": tr_later("as a stub that does nothing"),
    "unknown": tr_later("with arguments that could not be inspected"),
}
_CHECKS: dict[Check, str] = {
    "noticed": tr_later("notices a wrong result"),
    "unnoticed": tr_later("does not notice a wrong result"),
    "no-values": tr_later("no values to check"),
    "unspecified": tr_later("its values are unspecified"),
    "inconclusive": tr_later("could not be run again with a wrong result"),
}
_REMEDIES: dict[Check, str] = {
    "unnoticed": tr_later(
        "These tests do not notice when the API's results are wrong: {tests}. Add an assertion that compares the "
        "values with the CPU's, or with constants. Checking a shape, or the NPU against itself, is not enough."
    ),
    "inconclusive": tr_later(
        "These tests did not do the same when they were run again: {tests}. "
        "Make one of them able to run twice in one process."
    ),
}
_MOST_TESTS_NAMED = 10
DTYPE_HEADERS = (tr_later("Dtype"), tr_later("Measured"), tr_later("Gradient"), tr_later("Docs"))
INPUT_HEADERS = (tr_later("Input"), tr_later("Measured"), tr_later("Gradient"), tr_later("Meaning"))
INPUT_MEANINGS = {
    "out": tr_later("the result goes to out="),
    "resized": tr_later("out= has another shape than the result"),
    "aliased": tr_later("one tensor is given twice"),
    "non-contiguous": tr_later("transposed, or with gaps in memory"),
    "offset": tr_later("it begins within its storage"),
    "expanded": tr_later("a stride is 0"),
    "channels_last": tr_later("that memory format, in a tensor or as an option"),
    "empty": tr_later("no elements"),
    "0-d": tr_later("no dimensions"),
    "size-1": tr_later("a dimension of size 1"),
    "over-8-dims": tr_later("more than 8 dimensions"),
    "large": tr_later("tens of thousands of elements"),
    "broadcast": tr_later("shapes that must be broadcast"),
    "mixed-dtypes": tr_later("tensors of different dtypes"),
    "scalar": tr_later("a Python number in place of a tensor"),
    "cpu-scalar": tr_later("a 0-d tensor on the CPU"),
    "nan": tr_later("some values are NaN"),
    "inf": tr_later("some values are infinite"),
    "edge-values": tr_later("zeros, ties, halves and large integers"),
    "invalid": tr_later("PyTorch rejects it, and so should the device"),
}
_NOT_TRIED = tr_later("not tried")


def dtype_rows(cell: Cell) -> list[tuple[str, str, str, str]]:
    """Return each dtype with what was measured forward and in the gradient, and what the docs say of it.

    The words are in English, since the page colours and filters by them. `tr` translates each.
    """
    listed = cell.claim.dtypes if cell.claim else ()
    rows = []
    for dtype in dict.fromkeys([*cell.dtypes, *cell.gradient_dtypes, *listed]):
        measured, gradient = cell.dtypes.get(dtype, "not measured"), cell.gradient_dtypes.get(dtype, "-")
        rows.append((dtype, measured, gradient, claim_of_dtype(cell, dtype)))
    return rows


def input_rows(cell: Cell) -> list[tuple[str, str, str, str]]:
    """Return each kind of input that was tried, with what was measured forward and in the gradient, and its meaning.

    The two verdicts are in English, as in `dtype_rows`.
    """
    rows = []
    for name in inputs.in_order({*cell.inputs, *cell.gradient_inputs}):
        meaning = parts.with_semicolons(tr(INPUT_MEANINGS.get(kind, kind)) for kind in input_kinds.split(name))
        rows.append((name, cell.inputs.get(name, _NOT_TRIED), cell.gradient_inputs.get(name, "-"), meaning))
    return rows


def untried_inputs(cell: Cell) -> str:
    """Name the kinds of input of which the conformance suite says nothing, if there are any."""
    if not cell.untried_inputs:
        return ""
    return tr("Inputs that were not tried, or do not apply: {kinds}.", kinds=", ".join(cell.untried_inputs))


def claim(documented: Claim | None) -> str:
    """Say what the support docs claim of an API."""
    if documented is None:
        return ""
    phrases = [{True: tr("supported"), False: tr("not supported"), None: tr("listed")}[documented.supported]]
    if documented.dtypes:
        phrases.append(tr("with {dtypes}", dtypes=", ".join(documented.dtypes)))
    if documented.falls_back:
        phrases.append(tr("may fall back to the CPU"))
    return parts.with_commas(phrases)


def claim_of_dtype(cell: Cell, dtype: str) -> str:
    """Say what the support docs claim of an API with one dtype."""
    documented = cell.claim
    if documented is None:
        return tr_later("no entry") if cell.docs_were_read else tr_later("not read")
    if documented.supported is False:
        return tr_later("not supported")
    if not documented.dtypes:
        return tr_later("no dtypes given")
    return tr_later("supported") if dtype in documented.dtypes else tr_later("not listed")


def remedies(cell: Cell) -> Iterator[str]:
    """Name the tests that leave a cell unchecked, and say what they need."""
    if cell.proof != "unchecked":
        return
    for check, remedy in _REMEDIES.items():
        if tests := [test.id for test in cell.tests if proof.check_of(cell.api, test) == check]:
            yield tr(remedy, tests=wording.some_of(tests, _MOST_TESTS_NAMED))


def seen(test: Result, cell: Cell) -> str:
    """Say what a test was seen to do with a cell's API or, in a file's row, with the device."""
    if cell.is_file:
        remarks = list(_of_whole_test(test))
    elif test.calls is None:
        return ""
    elif cell.api in test.calls:
        remarks = list(_of_call(test.calls[cell.api], cell.device, translation.current()))
    elif test.blind_spot:
        remarks = [str(texts.BLIND_SPOT(blind_spot=test.blind_spot))]
    else:
        remarks = [tr("not observed")]
    if was_downcast(cell.api, test):
        remarks.append(tr("downcast float64 to float32"))
    if check := proof.check_of(cell.api, test):
        remarks.append(tr(_CHECKS[check]))
    return parts.with_semicolons(remarks)


def _of_whole_test(test: Result) -> Iterator[str]:
    if test.used_device is not None:
        yield tr("used the NPU") if test.used_device else tr("did not use the NPU")
    if test.fallbacks:
        yield parts.titled(tr("fallback to the CPU"), ", ".join(test.fallbacks))


@functools.lru_cache(maxsize=1000)
def _of_call(call: Call, device: Device, language: str) -> list[str]:
    """A million calls are of a few kinds, and each is worded once in each `language`."""
    places = _PLACES | {"device": tr_later("on the simulated NPU") if device == "sim" else tr_later("on the NPU")}
    returned_on, raised_on = proof.places(call)
    remarks = []
    if returned_on:
        remarks.append(tr("returned {where}", where=parts.with_and(tr(places[place]) for place in returned_on)))
    if raised_on:
        remarks.append(tr("raised {where}", where=parts.with_and(tr(places[place]) for place in raised_on)))
    if not call.direct:
        remarks.append(tr("called indirectly"))
    if call.fallbacks:
        remarks.append(parts.titled(tr("fallback to the CPU"), ", ".join(call.fallbacks)))
    if call.backward_fallbacks:
        remarks.append(parts.titled(tr("fallback to the CPU in the backward pass"), ", ".join(call.backward_fallbacks)))
    return remarks
