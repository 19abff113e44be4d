"""Whether the suites that come with npumatrix pass. Each check is an ordinary run, whose table is its evidence."""

from collections.abc import Sequence

import click

from npumatrix.api.pipeline import run_matrix
from npumatrix.api.reading import RunReport
from npumatrix.base import files, stopping
from npumatrix.base.errors import Exit
from npumatrix.base.text import counted
from npumatrix.doctor.first_run.bench import Bench
from npumatrix.doctor.first_run.findings import Answer, CannotCheckError
from npumatrix.doctor.first_run.matrix import BUNDLED_SUITES, UPSTREAM_SUITE
from npumatrix.execute.hosts import LocalHost
from npumatrix.execute.steps import RunOptions
from npumatrix.plan.scope import Scope
from npumatrix.plan.trees.checkouts import Checkouts
from npumatrix.report import terminal
from npumatrix.store.events import Selection
from npumatrix.store.results import Results

_MOST_LOGS = 8
_LOG_BYTES = 8000


def bundled_tests_pass(bench: Bench) -> Answer:
    """Run the bundled suites. Every test must pass, and every cell must be proven or declared unsupported."""
    report = _run(bench, [name for name in BUNDLED_SUITES if name in bench.matrix.suite])
    failed = [test for test in report.tests if test.failed or test.flaky]
    passed = [test for test in report.tests if test.outcome == "passed"]
    if failed:
        return Answer(False, f"{len(failed)} of {counted(len(report.tests), 'test')} failed.")
    if report.exit_status != Exit.GOOD:
        return Answer(None, "The run is incomplete. Its table says why.")
    if len(passed) < len(report.tests):
        return Answer(None, f"{counted(len(passed), 'test')} passed, but the others were skipped.")
    if not all(cell.proven or cell.unsupported for cell in report.cells):
        return Answer(False, "Every test passed, but some API was not seen to compute on the device.")
    return Answer(True, f"All {len(passed)} tests passed.")


def upstream_needs_no_more_packages(bench: Bench) -> Answer:
    """Run one test of upstream's test_cuda.py with torch_npu's patches, as the default matrix does."""
    matrix, env = bench.matrix, bench.recipe.name
    if UPSTREAM_SUITE not in matrix.suite:
        raise CannotCheckError(f"The default matrix does not run test_cuda.py on torch {bench.recipe.torch}.")
    checkouts = Checkouts(matrix, bench.cache)
    is_remote = any(checkouts.is_remote(name, env) for name in matrix.sources_of(matrix.suite[UPSTREAM_SUITE]))
    if is_remote and not bench.is_hardware:
        raise CannotCheckError("Only a first run on hardware fetches sources. Name local clones with --source.")
    # Where no chip computes, fetching PyTorch would be a long wait for nothing.
    with bench.allocate():
        pass

    report = _run(bench, [UPSTREAM_SUITE])
    if any("No module named" in test.message for test in report.tests):
        return Answer(False, "test_cuda.py imports a package that is not installed.")
    if report.exit_status != Exit.GOOD:
        return Answer(None, "The test of test_cuda.py did not pass, but no package was reported missing.")
    bench.require_default_packages()
    return Answer(True, "test_cuda.py was imported, and its test passed.")


def _run(bench: Bench, suites: Sequence[str]) -> RunReport:
    """Run some suites, one file at a time so as to take only one chip, and keep the evidence."""
    scope = Scope.of(bench.matrix, Selection(suites=tuple(suites), device=bench.recipe.device))
    options = RunOptions(Results(bench.cache.scratch() / "results"), jobs=1)
    host = LocalHost(bench.cache, bench.matrix.chips)
    report = run_matrix(scope, host, bench.cache, options, bench.progress)
    bench.note("The table", click.unstyle(terminal.render(report.table, everything=True, is_kept=False)))
    _note_failing_logs(bench, report)
    stopping.check_not_stopping()
    return report


def _note_failing_logs(bench: Bench, report: RunReport) -> None:
    """Keep the end of the log of each file that had trouble, and of CANN's logs beside it."""
    own_logs = sorted({report.folder / test.process.log for test in report.stored.troubled if test.process.log})
    cann_logs = sorted(report.folder.glob("logs/**/*.cann/**/*"))
    logs = [log for log in (*own_logs, *cann_logs) if log.is_file()]
    for log in logs[:_MOST_LOGS]:
        bench.note(f"The end of {log.relative_to(report.folder)}", files.tail(log, _LOG_BYTES))
