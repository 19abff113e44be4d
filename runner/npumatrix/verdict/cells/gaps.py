"""Finds the APIs that still need a test, or a better one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

from npumatrix.verdict.cells.table import Cell, Table
from npumatrix.verdict.cells.totals import module_of


@dataclass(frozen=True)
class Gap:
    api: str
    module: str
    # The environments in which no test is about it, and those in which one is.
    untested_on: tuple[str, ...]
    tested_on: tuple[str, ...]
    # Passing tests call it on the way, so it is at least known to run.
    exercised: bool
    # The support docs say that it does not work.
    documented_as_unsupported: bool
    # The environments in which it has tests, but none that notices a wrong result.
    unchecked_on: tuple[str, ...]


def gaps(table: Table, envs: Sequence[str]) -> list[Gap]:
    """Return the documented APIs that no test is about, and any that is unchecked or tested on some branches only."""
    found = []
    for api, row in table.rows.items():
        if gap := _gap_in(api, row, envs):
            found.append(gap)
    return sorted(found, key=attrgetter("module", "api"))


def _gap_in(api: str, row: Mapping[str, Cell], envs: Sequence[str]) -> Gap | None:
    tested_on, untested_on, unchecked_on = [], [], []
    is_documented = is_exercised = is_unsupported = False
    for env, cell in row.items():
        if cell.tests:
            tested_on.append(env)
        if env in envs and cell.proof == "unchecked":
            unchecked_on.append(env)
        if env not in envs or cell.status != "untested" or cell.missing or cell.is_file:
            continue
        untested_on.append(env)
        is_exercised |= cell.grade == "exercised"
        if cell.claim is not None:
            is_documented = True
            is_unsupported |= cell.claim.supported is False
    lacks_a_test = untested_on and (is_documented or tested_on)
    if not lacks_a_test and not unchecked_on:
        return None
    return Gap(
        api, module_of(api), tuple(untested_on), tuple(tested_on), is_exercised, is_unsupported, tuple(unchecked_on)
    )


def needs_no_entry(api: str) -> bool:
    """Return whether the support docs may leave an API out, because it is private or not PyTorch's own."""
    if not api.startswith("torch."):
        return True
    return any(part.startswith("_") and not part.endswith("__") for part in api.split("."))
