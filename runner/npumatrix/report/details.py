"""The words for one cell in depth: what each test was seen to do, and what the support docs claim."""

from collections.abc import Iterator

from npumatrix.messages import table as texts
from npumatrix.store.events import Call, Claim, Result
from npumatrix.verdict import proof
from npumatrix.verdict.cell import Cell
from npumatrix.verdict.dtypes import was_downcast

_PLACES = {
    "cpu": "on the CPU",
    "nowhere": "with no tensor involved",
    "named": "with the NPU named, but no tensor involved",
    "meta": "on meta or fake tensors",
    "stub": "as a stub that does nothing",
    "unknown": "with arguments that could not be inspected",
}


def dtype_rows(cell: Cell) -> list[tuple[str, str, str, str]]:
    """Return each dtype with what was measured forward and in the gradient, and what the docs say of it."""
    listed = cell.claim.dtypes if cell.claim else ()
    rows = []
    for dtype in dict.fromkeys([*cell.dtypes, *cell.gradient_dtypes, *listed]):
        measured, gradient = cell.dtypes.get(dtype, "not measured"), cell.gradient_dtypes.get(dtype, "-")
        rows.append((dtype, measured, gradient, claim_of_dtype(cell.claim, dtype)))
    return rows


def claim(documented: Claim | None) -> str:
    """Say what the support docs claim of an API."""
    if documented is None:
        return ""
    parts = [{True: "supported", False: "not supported", None: "listed"}[documented.supported]]
    if documented.dtypes:
        parts.append(f"with {', '.join(documented.dtypes)}")
    if documented.falls_back:
        parts.append("may fall back to the CPU")
    return ", ".join(parts)


def claim_of_dtype(documented: Claim | None, dtype: str) -> str:
    """Say what the support docs claim of an API with one dtype."""
    if documented is None:
        return "no entry"
    if documented.supported is False:
        return "not supported"
    if not documented.dtypes:
        return "no dtypes given"
    return "supported" if dtype in documented.dtypes else "not listed"


def seen(test: Result, cell: Cell) -> str:
    """Say what a test was seen to do with a cell's API or, in a file's row, with the device."""
    if cell.is_file:
        remarks = list(_of_whole_test(test))
    elif test.calls is None:
        return ""
    elif cell.api in test.calls:
        remarks = list(_of_call(test.calls[cell.api], cell))
    elif test.blind_spot:
        remarks = [texts.BLIND_SPOT(blind_spot=test.blind_spot).text]
    else:
        remarks = ["not observed"]
    if was_downcast(cell.api, test):
        remarks.append("downcast float64 to float32")
    return "; ".join(remarks)


def _of_whole_test(test: Result) -> Iterator[str]:
    if test.used_device is not None:
        yield "used the NPU" if test.used_device else "did not use the NPU"
    if test.fallbacks:
        yield f"fallback to the CPU: {', '.join(test.fallbacks)}"


def _of_call(call: Call, cell: Cell) -> Iterator[str]:
    places = _PLACES | {"device": "on the simulated NPU" if cell.device == "sim" else "on the NPU"}
    returned_on, raised_on = proof.places(call)
    if returned_on:
        yield f"returned {' and '.join(map(places.__getitem__, returned_on))}"
    if raised_on:
        yield f"raised {' and '.join(map(places.__getitem__, raised_on))}"
    if not call.direct:
        yield "called indirectly"
    if call.fallbacks:
        yield f"fallback to the CPU: {', '.join(call.fallbacks)}"
    if call.backward_fallbacks:
        yield f"fallback to the CPU in the backward pass: {', '.join(call.backward_fallbacks)}"
