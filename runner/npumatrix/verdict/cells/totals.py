"""Counts a table's APIs by grade and by status, for each version and each module."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from npumatrix.verdict.cells.cell import Cell
from npumatrix.verdict.cells.table import Table

GRADES = ("compared", "tested", "exercised", "none")
STATUSES = ("pass", "unproven", "unsupported", "fail", "error", "skip", "untested")

# These are large enough, and different enough from their parents, to be counted on their own.
_OWN_MODULES = ("torch.Tensor", "torch.nn.functional")


@dataclass
class Totals:
    grades: Counter[str] = field(default_factory=Counter)
    statuses: Counter[str] = field(default_factory=Counter)

    def add(self, cell: Cell) -> None:
        self.grades[cell.grade] += 1
        self.statuses[cell.status] += 1

    @property
    def proven(self) -> int:
        return self.statuses["pass"]

    @property
    def red(self) -> int:
        return self.statuses["fail"] + self.statuses["error"]


def module_of(api: str) -> str:
    """Return the module under which an API is counted: torch.nn for torch.nn.Linear, and torch for torch.abs."""
    for module in _OWN_MODULES:
        if api.startswith(f"{module}."):
            return module
    package, *inner = api.split(".")
    if len(inner) > 1 and inner[0].islower():
        return f"{package}.{inner[0]}"
    return package


def by_env(table: Table) -> dict[str, Totals]:
    totals = {env: Totals() for env in table.envs}
    for cell in filter(_is_counted, table.cells):
        totals[cell.env].add(cell)
    return totals


def by_module(table: Table) -> dict[str, dict[str, Totals]]:
    """Return each module's totals in each environment. Modules are in alphabetical order."""
    totals: dict[str, dict[str, Totals]] = defaultdict(lambda: {env: Totals() for env in table.envs})
    for cell in filter(_is_counted, table.cells):
        totals[module_of(cell.api)][cell.env].add(cell)
    return dict(sorted(totals.items()))


def _is_counted(cell: Cell) -> bool:
    return not cell.is_file and cell.status != "n/a"
