"""The version × API table."""

from collections import defaultdict
from operator import attrgetter

from npumatrix.inside import patterns
from npumatrix.messages import table as texts
from npumatrix.store.events import Notice
from npumatrix.store.run import Run
from npumatrix.verdict import status
from npumatrix.verdict.cells import proof
from npumatrix.verdict.cells.cell import Cell, Circumstances, judge
from npumatrix.verdict.cells.links import existing_subjects, link_all

__all__ = ["Cell", "Table"]


class Table:
    """A run's cells, as `rows[api][env]`.

    There is a row for each API that a suite lists or is inferred to be about, that a test is linked to, or that the
    support docs list. Tests that are about no known API get a row named after their file.
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        self.envs = list(run.header.columns)
        self.devices = {env: proof.device_of(run, env) for env in self.envs}
        # The links of each of `run.tests`.
        self.links = link_all(run)
        self.rows: dict[str, dict[str, Cell]] = {}
        # The APIs, and their environments, that a suite meant to test.
        self.planned: set[tuple[str, str]] = set()

        self._add_listed_apis()
        self._add_inferred_apis()
        self._place_tests()
        self._add_surface()
        self._note_declarations()
        exercised = self._called_by_passing_tests()
        out_of_time = {state.unit.env for state in run.left_out}
        for cell in self.cells:
            self._judge(cell, cell.api in exercised[cell.env], cell.env in out_of_time)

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
                if cell.declared and cell.device != "cpu" and cell.proof == cell.device:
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

    def _is_wanted(self, api: str) -> bool:
        globs = self.run.header.selection.apis
        return not globs or patterns.matches_any(globs, api)

    def _row(self, name: str, *, is_file: bool = False) -> dict[str, Cell]:
        if name not in self.rows:
            self.rows[name] = {env: Cell(name, env, device, is_file) for env, device in self.devices.items()}
        return self.rows[name]

    def _plan(self, api: str, suite: str) -> None:
        if self._is_wanted(api):
            self._row(api)
            for env in self.run.header.suites[suite].envs:
                self.planned.add((api, env))

    def _add_listed_apis(self) -> None:
        for name, suite in self.run.header.suites.items():
            for api in suite.apis:
                self._plan(api, name)

    def _add_inferred_apis(self) -> None:
        for (_, suite, _), subjects in existing_subjects(self.run).items():
            if self.run.header.suites[suite].infers_apis:
                for api in subjects:
                    self._plan(api, suite)

    def _place_tests(self) -> None:
        unlinked = []
        for test, links in zip(self.run.tests, self.links, strict=True):
            placed = False
            for api, _ in links:
                if api in self.rows or self._is_wanted(api):
                    self._row(api)[test.env].tests.append(test)
                    placed = True
            if not placed:
                unlinked.append(test)
        # The rows of files come after those of APIs.
        for test in unlinked:
            self._row(test.file, is_file=True)[test.env].tests.append(test)

    def _add_surface(self) -> None:
        if self.run.plan is None:
            return
        for env, claims in self.run.plan.surface.items():
            for api, claim in claims.items():
                if env in self.envs and self._is_wanted(api):
                    self._row(api)[env].claim = claim
        for cell in self.cells:
            cell.docs_were_read = bool(self.run.plan.surface.get(cell.env))

    def _note_declarations(self) -> None:
        for suite in self.run.header.suites.values():
            for env in set(suite.envs) & set(self.envs):
                for api in self.rows.keys() & suite.apis:
                    self.rows[api][env].listed = True
                for api in self.rows.keys() & suite.unsupported:
                    self.rows[api][env].declared = True
                for api in self.rows.keys() & suite.on_cpu:
                    self.rows[api][env].on_cpu = True

    def _called_by_passing_tests(self) -> dict[str, set[str]]:
        """Return the APIs that really ran, and returned, during the passing tests of each environment."""
        called: dict[str, set[str]] = defaultdict(set)
        for test in self.run.tests:
            if not test.calls or test.outcome != "passed":
                continue
            for api, call in test.calls.items():
                returned_on, _ = proof.places(call)
                if not {"meta", "stub"}.issuperset(returned_on):
                    called[test.env].add(api)
        return called

    def _judge(self, cell: Cell, exercised: bool, out_of_time: bool) -> None:
        suites = self.run.header.suites
        watched = any(suites[name].observe for name in set(map(attrgetter("suite"), cell.tests)))
        cell.missing = cell.api in self.run.missing[cell.env]
        unplanned = self.run.plan is None
        judge(cell, Circumstances(watched, self._is_expected(cell), exercised, unplanned, out_of_time))

    def _is_expected(self, cell: Cell) -> bool:
        """Return whether a cell with no test reads "untested" rather than "n/a"."""
        if not cell.is_file:
            return cell.claim is not None or (cell.api, cell.env) in self.planned
        if cell.tests:
            return True
        # A file's row is untested where its suite ran, but the branch lacks the file or the budget left it out.
        suites: set[str] = set()
        for other in self.rows[cell.api].values():
            suites.update(map(attrgetter("suite"), other.tests))
        for suite in suites:
            state = self.run.files.get((cell.env, suite, cell.api))
            if cell.env in self.run.header.suites[suite].envs and (state is None or state.left_out):
                return True
        return False
