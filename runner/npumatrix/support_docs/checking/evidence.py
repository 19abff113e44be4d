"""Decides what a run can show about the support docs. Checking and writing them both go by these rules."""

from collections.abc import Sequence
from dataclasses import dataclass

from npumatrix.config.models import Config
from npumatrix.inside import patterns
from npumatrix.plan.scope import matching
from npumatrix.store.run import Run
from npumatrix.support_docs.pages.hardware import Hardware, hardware_of
from npumatrix.support_docs.pages.measurements import Measurement
from npumatrix.verdict import status
from npumatrix.verdict.cells.cell import Cell
from npumatrix.verdict.cells.dtypes import Aspect, aspect_of
from npumatrix.verdict.cells.gaps import needs_no_entry
from npumatrix.verdict.cells.inputs import is_wrong_only_for_some_inputs
from npumatrix.verdict.cells.stored import table_of

DOUBLE_PRECISION = ("float64", "complex128")


@dataclass(frozen=True)
class MeasuredEnv:
    """One environment's APIs, and what they ran on."""

    env: str
    torch: str
    cells: list[Cell]
    # Empty unless it ran on the NPU or the simulator.
    chips: str = ""
    simulated: bool = False
    # Why any of its APIs may have tests that did not run, and the patterns of `--api`.
    why_partial: str = ""
    chosen_apis: tuple[str, ...] = ()

    @property
    def hardware(self) -> Hardware | None:
        return hardware_of(self.chips)

    def why_incomplete(self, cell: Cell) -> str:
        """Return why a cell may not hold the results of all its API's tests, or "" if it holds them."""
        if self.why_partial:
            return self.why_partial
        if self.chosen_apis and not matching([cell.api], self.chosen_apis):
            return "--api did not name it, so only some of its tests ran"
        if _lacks_results(cell):
            return "some of its tests could not be run"
        if cell.disabled or cell.deselected:
            return "some of its tests are disabled or deselected"
        return ""

    def cells_needing_docs(self, exempt: Sequence[str]) -> list[Cell]:
        """Return the cells of public APIs, except those that match one of the user's patterns."""
        cells = []
        for cell in self.cells:
            is_exempt = patterns.matches_any(exempt, cell.api)
            if not is_exempt and not needs_no_entry(cell.api):
                cells.append(cell)
        return cells


def columns_of_run(run: Run, config: Config) -> list[MeasuredEnv]:
    """Return the APIs that a run tested, or that its suites list.

    Other rows are left out: those that only the docs supplied, and the subjects of tests that were not chosen.
    """
    table = table_of(run)
    columns = []
    for env, recorded in run.header.columns.items():
        listed = run.header.apis_listed_for(env)
        cells = []
        for cell in (row[env] for row in table.rows.values()):
            if not cell.is_file and not cell.missing and (cell.tests or cell.api in listed):
                cells.append(cell)
        torch = recorded.torch or (config.env[env].torch if env in config.env else "")
        hosts = [prepared.host for prepared in run.prepared[env]]
        chips = "" if recorded.device == "cpu" else ", ".join(sorted({host.chips for host in hosts} - {""}))
        simulated = recorded.device == "sim" or any(host.simulated for host in hosts)
        why_partial, chosen_apis = _why_partial(run, env), run.header.selection.apis
        columns.append(MeasuredEnv(env, torch or env, cells, chips, simulated, why_partial, chosen_apis))
    return columns


def columns_of_matrix(config: Config) -> list[MeasuredEnv]:
    """Return the APIs that a matrix lists, with no results."""
    apis: dict[str, dict[str, None]] = {env: {} for env in config.env}
    for suite in config.suite.values():
        for env in config.envs_of(suite):
            apis[env].update(dict.fromkeys(suite.apis))
    columns = []
    for env, names in apis.items():
        columns.append(MeasuredEnv(env, config.env[env].torch or env, [Cell(api, env, "cpu") for api in names]))
    return columns


def measure(cell: Cell, why_incomplete: str = "") -> Measurement:
    """Return what a cell shows. A pass counts only if it is proven, or if the API computed by falling back."""
    falls_back = bool(cell.fallbacks) or cell.proof == "fallback" or "fallback" in cell.dtypes.values()
    computed = (cell.has_proof and not cell.doubted_by) or cell.proof == "fallback"
    working, broken = set(), set()
    for dtype, verdict in cell.dtypes.items():
        if verdict == "fail" and fails_only_for_some_inputs(cell, dtype):
            continue
        if verdict in ("fail", "unsupported") or (verdict == "downcast" and dtype in DOUBLE_PRECISION):
            broken.add(dtype)
        elif verdict in ("pass", "fallback") and computed and cell.gradient_dtypes.get(dtype) != "fail":
            working.add(dtype)

    tried_every_dtype = not why_incomplete and _compared_every_dtype(cell)
    works = _works(cell, computed, bool(working), tried_every_dtype and broken == set(cell.dtypes))
    # The docs list an embedding's indices, while its tests are named for the dtype of its weights.
    if "embedding" in cell.api.lower() and "loss" not in cell.api.lower():
        working, broken = set(), set()
    only_falls_back = cell.proof == "fallback" and "pass" not in cell.dtypes.values()
    return Measurement(
        works, frozenset(working), frozenset(broken), tried_every_dtype, falls_back, only_falls_back, why_incomplete
    )


def fails_without_dtype(cell: Cell) -> bool:
    """Return whether a test failed that was not made for one dtype."""
    return any(not test.dtype for test in cell.failures)


def fails_only_for_some_inputs(cell: Cell, dtype: str, aspect: Aspect = "forward") -> bool:
    """Return whether a failing dtype is right for ordinary inputs. The docs need a note then, and keep the dtype."""
    failures = [test for test in cell.failures if test.dtype == dtype and aspect_of(test) == aspect]
    return all(map(is_wrong_only_for_some_inputs, failures))


def _works(cell: Cell, computed: bool, has_working_dtype: bool, every_dtype_is_broken: bool) -> bool | None:
    # Without a declaration, a test that expects an error may only have passed a bad argument.
    if cell.proof == "raises" and cell.declared:
        return False
    if fails_without_dtype(cell):
        # Beside passing tests, a failure may be the test's own fault. A person has to look.
        return None if cell.counts["passed"] else False
    if has_working_dtype or (cell.word.tests_passed and computed):
        return True
    if cell.dtypes and every_dtype_is_broken:
        return False
    return None


def _compared_every_dtype(cell: Cell) -> bool:
    """Return whether the conformance suite, which tries every dtype, got through its tests of the API."""
    was_compared = any(test.comparison and aspect_of(test) == "forward" for test in cell.tests)
    return was_compared and not (cell.skips or _lacks_results(cell))


def _lacks_results(cell: Cell) -> bool:
    """Return whether a test of the API did not run, or failed before it got to the API."""
    return len(cell.troubled) > len(cell.failures) + len(cell.failures_on_cpu)


def _why_partial(run: Run, env: str) -> str:
    """Return why any API of an environment may have tests that did not run, or "" if there is no reason."""
    # --api keeps all the tests of the APIs that it names.
    if filters := [option for option in status.filters_of(run) if option != "--api"]:
        return f"the run was limited by {', '.join(filters)}"
    if not run.plan or any(problem.env in ("", env) for problem in status.problems(run)):
        return "the run is incomplete"
    if run.plan.too_old.get(env) or any(unit.functions for unit in run.plan.units if unit.env == env):
        return "the run was limited by added_since or changed_since"
    return ""
