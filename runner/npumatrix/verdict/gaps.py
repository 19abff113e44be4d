"""Finds the APIs that still need a test."""

from collections.abc import Sequence
from dataclasses import dataclass

from npumatrix.verdict.table import Table
from npumatrix.verdict.totals import module_of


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


def gaps(table: Table, envs: Sequence[str]) -> list[Gap]:
    """Return the documented APIs that no test is about, and any API tested on some branches only, by module."""
    found = []
    for api, row in table.rows.items():
        cells = [row[env] for env in envs]
        untested = [cell for cell in cells if cell.status == "untested" and not cell.missing]
        if not untested or cells[0].is_file:
            continue
        tested_on = tuple(cell.env for cell in row.values() if cell.tests)
        claims = [cell.claim for cell in untested if cell.claim is not None]
        if not claims and not tested_on:
            continue
        found.append(
            Gap(
                api,
                module_of(api),
                untested_on=tuple(cell.env for cell in untested),
                tested_on=tested_on,
                exercised=any(cell.grade == "exercised" for cell in untested),
                documented_as_unsupported=any(claim.supported is False for claim in claims),
            )
        )
    return sorted(found, key=lambda gap: (gap.module, gap.api))


def needs_no_entry(api: str) -> bool:
    """Return whether the support docs may leave an API out, because it is private or not PyTorch's own."""
    if not api.startswith("torch."):
        return True
    return any(part.startswith("_") and not part.endswith("__") for part in api.split("."))
