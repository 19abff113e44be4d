"""Makes a run's table: places each test in its cells, and judges them."""

from collections import defaultdict
from operator import attrgetter

from npumatrix.config.names import is_api_name
from npumatrix.inside import patterns
from npumatrix.store.events import Result
from npumatrix.store.run import Run
from npumatrix.verdict.cells import blame, copies, links, proof
from npumatrix.verdict.cells.cell import Cell, Circumstances
from npumatrix.verdict.cells.judging import judge


class TableBuilder:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.envs = list(run.header.columns)
        self.devices = {env: proof.device_of(run, env) for env in self.envs}
        self.rows: dict[str, dict[str, Cell]] = {}
        self.planned: set[tuple[str, str]] = set()

        links.complete(run)
        self._add_listed_apis()
        self._add_inferred_apis()
        self._place_tests()
        self._add_surface()
        self._note_declarations()
        self._note_circumstances()
        for cell in self.cells:
            judge(cell)
        self._cast_doubts()

    @property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows.values() for cell in row.values()]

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
            for api in (*suite.apis, *filter(is_api_name, self.run.header.selection.apis)):
                self._plan(api, name)

    def _add_inferred_apis(self) -> None:
        for (_, suite, _), subjects in links.existing_subjects(self.run).items():
            if self.run.header.suites[suite].infers_apis:
                for api in subjects:
                    self._plan(api, suite)

    def _place_tests(self) -> None:
        unlinked = []
        tests_of: dict[tuple[str, str], list[Result]] = defaultdict(list)
        for test in self.run.tests:
            placed = False
            for api, _ in test.links:
                if api in self.rows or (self._is_wanted(api) and self._row(api)):
                    tests_of[api, test.env].append(test)
                    placed = True
            if not placed:
                unlinked.append(test)
        # The rows of files come after those of APIs.
        for test in unlinked:
            self._row(test.file, is_file=True)
            tests_of[test.file, test.env].append(test)
        for (name, env), tests in tests_of.items():
            self.rows[name][env].tests = tests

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
        for api in self.rows.keys() & proof.BELONGS_ON_CPU:
            for cell in self.rows[api].values():
                cell.on_cpu = True

    def _note_circumstances(self) -> None:
        watching = {name for name, suite in self.run.header.suites.items() if suite.observe}
        exercised, returned = self._apis_that_ran()
        out_of_time = {state.unit.env for state in self.run.left_out if not self.run.ended_on_request}
        about_npu = set(filter(self._is_about_npu, self.envs))
        for cell in self.cells:
            cell.missing = cell.api in self.run.missing[cell.env]
            cell.circumstances = Circumstances(
                watching,
                expected=self._is_expected(cell),
                exercised=cell.api in exercised[cell.env],
                unplanned=self.run.plan is None,
                out_of_time=cell.env in out_of_time,
                returned=cell.api in returned[cell.env],
                about_npu=cell.env in about_npu,
            )

    def _apis_that_ran(self) -> tuple[dict[str, set[str]], dict[str, set[str]]]:
        """Return, by environment, the APIs that really returned in passing tests, and on the device in any test."""
        exercised: dict[str, set[str]] = defaultdict(set)
        returned: dict[str, set[str]] = defaultdict(set)
        # Results share equal calls, and one of those that are alike speaks for all.
        alike = {(test.env, test.outcome, id(test.calls)): test for test in self.run.tests if test.calls}
        for test in alike.values():
            home = proof.home_of(self.devices[test.env])
            for api, call in (test.calls or {}).items():
                returned_on, _ = proof.places(call)
                if test.outcome == "passed" and not {"meta", "stub"}.issuperset(returned_on):
                    exercised[test.env].add(api)
                if home in returned_on:
                    returned[test.env].add(api)
        return exercised, returned

    def _is_about_npu(self, env: str) -> bool:
        if proof.is_device_unknown(self.run, env):
            return any(map(copies.is_for_npu, self.run.tests_of(env)))
        return self.devices[env] != "cpu"

    def _cast_doubts(self) -> None:
        """Take the green from the APIs that a failing test called, unless one API is known to be at fault."""
        doubts: dict[tuple[str, str], list[Result]] = defaultdict(list)
        for test in self.run.troubled:
            if test.calls and test.failed:
                for cell in self._cells_doubted_by(test):
                    doubts[cell.api, cell.env].append(test)
        for (api, env), failures in doubts.items():
            self.rows[api][env].doubted_by = failures
            judge(self.rows[api][env])

    def _cells_doubted_by(self, failure: Result) -> list[Cell]:
        device, missing = self.devices[failure.env], self.run.missing[failure.env]
        if device != "cpu" and copies.is_for_cpu(failure):
            return []
        for api, _ in failure.links:
            if blame.reached(api, failure, device, watched=True, missing=api in missing):
                return []
        cells = [self.rows[api][failure.env] for api in blame.possible_culprits(failure, device) if api in self.rows]
        return [] if any(cell.failures for cell in cells) else cells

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
