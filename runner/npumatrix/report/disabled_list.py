"""The tests that fail only because of a limit of the device, as entries for torch_npu's lists of disabled tests."""

import json
from collections.abc import Iterator, Mapping

from npumatrix.inside.node_ids import TestId
from npumatrix.messages import parts
from npumatrix.messages.translation import tr
from npumatrix.report import wording
from npumatrix.verdict.causes import grouping
from npumatrix.verdict.causes.listing import causes_of
from npumatrix.verdict.cells.table import Table


def by_name(table: Table) -> str:
    """Write them as in `.pytorch-disabled-tests.json`."""
    entries = {}
    for test, reason in _limited(table):
        if _has_a_name(test):
            entries[f"{test.name} (__main__.{test.classes[-1]})"] = [reason, [""]]
    return _one_a_line(entries, indent="  ")


def by_id(table: Table) -> str:
    """Write them as in `disabled_testcases.json`, the list for PyTorch's own tests."""
    entries = {
        str(test): {"category": "device not supported", "reason": reason, "issue": ""}
        for test, reason in _limited(table)
    }
    return _one_a_line(entries, indent="    ")


def notes(table: Table, *, by_name: bool) -> Iterator[str]:
    """Say what the list cannot: which device had the limits, and how many tests it has no name for."""
    yield wording.banner(table.run)
    nameless = {test for test, _ in _limited(table) if not _has_a_name(test)}
    if by_name and nameless:
        tests = parts.TESTS.of(len(nameless))
        yield tr("Left out: {tests} with parameters or without a class. --format disabled-ids has them.", tests=tests)


def _has_a_name(test: TestId) -> bool:
    """An entry needs a class, and would disable all of pytest's parameters together."""
    return bool(test.classes) and not test.parameters


def _limited(table: Table) -> Iterator[tuple[TestId, str]]:
    for cause in causes_of(table):
        if cause.origin == "limit":
            for test in cause.tests:
                if test.failed and test.id != test.file:
                    yield TestId.parse(test.id), grouping.summary_of(test)


def _one_a_line(entries: Mapping[str, object], indent: str) -> str:
    """Lay entries out as the lists do, so that their lines can be pasted in."""
    lines = [f"{indent}{json.dumps(key)}: {json.dumps(entries[key])}" for key in sorted(entries)]
    return "\n".join(filter(None, ["{", ",\n".join(lines), "}"])) + "\n"
