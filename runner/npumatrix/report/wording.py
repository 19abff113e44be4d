"""What every report says in the same words."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from npumatrix import files
from npumatrix.errors import Exit
from npumatrix.store.events import Notice, Result
from npumatrix.store.run import Run
from npumatrix.text import counted
from npumatrix.verdict.signoff import filters_of
from npumatrix.verdict.table import Cell, Table

CPU_RUN = "CPU reference run: no evidence about the NPU"
LEGEND = {
    "(unproven)": "the tests passed, but the API was not seen being called",
    "(CPU only)": "the tests passed on an NPU run, but called the API only with objects on the CPU",
    "(flaky)": "a test passed only on a retry",
    "(missing)": "the API does not exist in that version",
    "(no API)": "tests of this file that are linked to no API",
}


def banner(run: Run, env: str | None = None) -> str:
    """What the run, or one column of it, is evidence of."""
    columns = {name: column for name, column in run.header.columns.items() if env in (None, name)}
    on_cpu = [name for name, column in columns.items() if column.device == "cpu"]
    if run.header.origin == "import":
        return "Imported JUnit: no evidence about the NPU" + (", as the device is unknown or the CPU" if on_cpu else "")
    if len(on_cpu) == len(columns):
        return CPU_RUN
    if not any(test.process.chips for test in run.tests if test.env in columns):
        return "An NPU run was asked for, but no test reached an NPU"
    return f"NPU run, except for {', '.join(on_cpu)} ({CPU_RUN})" if on_cpu else "NPU run"


def verdict(run: Run) -> str:
    if run.problems:
        return "INCOMPLETE"
    if run.why_empty:
        return f"NO RESULT: {run.why_empty}"
    if run.status == Exit.FAILED:
        return f"FAILED: {counted(len(run.troubled), 'test')}"
    flaky = sum(counts["flaky"] for counts in run.counts.values())
    return "No test failed" + (f", but {counted(flaky, 'test')} passed only on a retry" if flaky else "")


def heading(run: Run, env: str) -> str:
    return f"{env} ({'imported' if run.header.origin == 'import' else run.header.columns[env].device.upper()})"


def label(cell: Cell) -> str:
    passed = cell.status == "pass"
    doubted = passed and not cell.is_file and not cell.proven
    marks = {
        "(missing)": cell.missing and cell.status != "n/a",
        "(no API)": passed and cell.is_file,
        "(CPU only)": doubted and cell.proof == "cpu",
        "(unproven)": doubted and cell.proof != "cpu",
        "(flaky)": passed and cell.flaky,
        f"+{cell.skips} skip": passed and cell.skips,
    }
    return " ".join([cell.status, *(mark for mark, applies in marks.items() if applies)])


def legend(labels: str) -> list[str]:
    return [f"{mark}: {meaning}" for mark, meaning in LEGEND.items() if mark in labels]


def shown_rows(table: Table) -> dict[str, dict[str, Cell]]:
    """A filtered run leaves out the rows that it never meant to fill."""
    filtered = set(filters_of(table.run)) - {"--suite", "--api"}
    return {api: row for api, row in table.rows.items() if not filtered or any(cell.tests for cell in row.values())}


def reasons(table: Table) -> dict[str, list[Cell]]:
    """Why cells were skipped, or pass without proof."""
    found: dict[str, list[Cell]] = {}
    for cell in table.cells:
        if cell.status in ("pass", "skip") and cell.reason:
            skipped = cell.status == "skip" or cell.proven or cell.proof is None
            found.setdefault(f"skipped: {cell.reason}" if skipped else cell.reason, []).append(cell)
    return found


def naming(cells: list[Cell]) -> str:
    apis = list(dict.fromkeys(cell.api for cell in cells))
    return ", ".join(apis) if len(apis) < 4 else counted(len(cells), "cell")


def tally(counts: Mapping[str, int]) -> str:
    order = sorted(counts, key=lambda outcome: (outcome != "passed", outcome))
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in order if counts[outcome]) or "no tests"


def sentence(notice: Notice) -> str:
    return f"{notice.env}: {notice.text}" if notice.env else notice.text


def reproduce(run: Run, test: Result) -> str:
    header, chosen = run.header, run.header.selection
    if header.origin == "import":
        return ""
    words = ["npumatrix", "run"]
    if Path(header.config) != files.shipped("matrix.toml"):
        words += ["-c", header.config]
    words += ["--env", test.env, "--device", header.columns[test.env].device]
    if chosen.isolation:
        words += ["--isolation", chosen.isolation]
    if not chosen.targets and chosen.changed is None:
        return shlex.join([*words, "--suite", test.suite, f"./{test.id}" if test.id.startswith("-") else test.id])
    # The files came from the command line, so the same words find them again.
    words += [f"--suite={suite}" for suite in chosen.suites]
    if chosen.overlay:
        words.append("--overlay")
    if chosen.changed is not None:
        words.append(f"--changed={chosen.changed}")
    name = Path(test.id.partition("[")[0].rpartition("::")[2]).name
    return shlex.join([*words, "-k", name, *chosen.targets])
