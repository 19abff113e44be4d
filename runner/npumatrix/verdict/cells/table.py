"""The version × API table."""

from npumatrix.messages import table as texts
from npumatrix.store.events import Notice, Result
from npumatrix.store.run import Run
from npumatrix.verdict import status
from npumatrix.verdict.cells import proof
from npumatrix.verdict.cells.cell import Cell

__all__ = ["Cell", "Table"]


class Table:
    """A run's cells, as `rows[api][env]`.

    There is a row for each API that a suite lists or is inferred to be about, that a test is linked to, or that the
    support docs list. Tests that are about no known API get a row named after their file.
    """

    def __init__(self, run: Run) -> None:
        from npumatrix.verdict.cells.building import TableBuilder  # slow to import, and a stored table needs none of it

        self._begin(run)
        built = TableBuilder(run)
        self.rows = built.rows
        # The APIs, and their environments, that a suite meant to test.
        self.planned = built.planned

    def _begin(self, run: Run) -> None:
        self.run = run
        self.envs = list(run.header.columns)
        self.devices = {env: proof.device_of(run, env) for env in self.envs}

    def row(self, api: str) -> dict[str, Cell]:
        """Return one row, which is empty if the table has none of that name."""
        return self.rows.get(api, {})

    def names_of_rows(self, result: Result) -> list[str]:
        """Return the rows that a result is in."""
        return [api for api, _ in result.links if api in self.rows] or [result.file]

    @property
    def cells(self) -> list[Cell]:
        cells: list[Cell] = []
        for row in self.rows.values():
            cells.extend(row.values())
        return cells

    @property
    def warnings(self) -> list[Notice]:
        """The run's own warnings, and those about what its suites list."""
        warnings = status.warnings(self.run)
        for api, row in self.rows.items():
            if warning := self._warn_if_nowhere(api):
                warnings.append(warning)
            for cell in row.values():
                if cell.declared and cell.device != "cpu" and cell.proof in (cell.device, "unchecked"):
                    warnings.append(Notice.of(texts.WORKS_AFTER_ALL(api=api), cell.env))
        return warnings

    def _warn_if_nowhere(self, api: str) -> Notice | None:
        nearest_names = []
        for cell in self.rows[api].values():
            if not cell.tests and (api, cell.env) not in self.planned:
                continue
            if not cell.missing:
                return None
            nearest_names.append(self.run.missing[cell.env][api])
        if not nearest_names:
            return None
        if nearest := next(filter(None, nearest_names), ""):
            return Notice.of(texts.MISSPELT(api=api, nearest=nearest))
        return Notice.of(texts.EXISTS_NOWHERE(api=api))
