"""The words for a run, a column and a cell, which are the same in every report."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from npumatrix import files, messages
from npumatrix.messages import table as texts
from npumatrix.store.events import Notice, Result, SourceRecord
from npumatrix.store.run import Run
from npumatrix.text import counted
from npumatrix.verdict import proof, status
from npumatrix.verdict.suspects import Suspect
from npumatrix.verdict.table import Cell, Table

CPU_RUN = "CPU reference run: no evidence about the NPU"
SIMULATED_RUN = "Simulator run: the chip was simulated, so this is no evidence about the NPU"
LEGEND = {
    "(fallback)": "the tests passed, but torch_npu computed it on the CPU",
    "raises": "the tests passed, but on this device the API only ever raised",
    "unsupported": "the API only ever raised, as its suite declares",
    "(CPU only)": "the tests passed on an NPU run, but called the API only with objects on the CPU",
    "(unproven)": "the tests passed, but the API was not seen at work",
    "(downcast)": "a test asked for float64 and got float32",
    "(flaky)": "a test passed only on a retry",
    "(crashed first)": "a test crashed or hung, and passed only on a retry",
    "(known)": "a waiver covers every failure in it",
    "(no dtype)": "the API works with none of the dtypes that were tried",
    "(exercised)": "no test is about the API, though passing tests called it on the way",
    "(missing)": "the API does not exist in that version",
    "(no API)": "tests of this file that are about no known API",
    "(NPU used)": "the NPU did some work in those tests",
    "(NPU unused)": "the NPU did no work in those tests",
}
_SHORT_COMMIT = 12
_MOST_NAMES = 3


def banner(run: Run, env: str | None = None) -> str:
    """Say what the run, or one column of it, is evidence of."""
    by_device: dict[str, list[str]] = defaultdict(list)
    for name in run.header.columns:
        if env in (None, name):
            by_device[proof.device_of(run, name)].append(name)

    if run.header.origin == "import":
        if "sim" in by_device:
            return "Imported JUnit: no evidence about the NPU, as the chip was simulated"
        if "cpu" in by_device:
            return "Imported JUnit: no evidence about the NPU, as the device is unknown or the CPU"
        return "Imported JUnit: no evidence about the NPU"

    caveats = []
    for device, caveat in (("sim", SIMULATED_RUN), ("cpu", CPU_RUN)):
        if list(by_device) == [device]:
            return caveat
        if device in by_device:
            caveats.append(f"{', '.join(by_device[device])} ({caveat})")
    if "npu" not in by_device:
        return f"No NPU took part: {' and '.join(caveats)}"
    opening = "NPU run"
    if not any(test.process.chips for test in run.tests if test.env in by_device["npu"]):
        opening = "An NPU run was asked for, but no test reached an NPU"
    if caveats:
        return f"{opening}, except for {' and '.join(caveats)}"
    return opening


def verdict(run: Run) -> str:
    if status.problems(run):
        return "INCOMPLETE"
    if why := status.why_empty(run):
        return f"NO RESULT: {why}"
    new = len(status.news(run))
    known = len(run.troubled) - new
    if new and known:
        return f"FAILED: {counted(new, 'test')}, beside {counted(known, 'known failure')}"
    if new:
        return f"FAILED: {counted(new, 'test')}"
    opening = f"Nothing new failed, beside {counted(known, 'known failure')}" if known else "No test failed"
    if flaky := sum(counts["flaky"] for counts in run.counts.values()):
        return f"{opening}, but {counted(flaky, 'test')} passed only on a retry"
    return opening


def heading(run: Run, env: str) -> str:
    device = proof.device_of(run, env)
    if run.header.origin == "import":
        return f"{env} (imported, simulated)" if device == "sim" else f"{env} (imported)"
    return f"{env} (simulated)" if device == "sim" else f"{env} ({device.upper()})"


def label(cell: Cell, *, known: bool = False) -> str:
    """Return a cell as every table shows it. Only a proven cell with nothing to add is a plain "pass"."""
    opening: str = cell.status
    if cell.status == "pass" and cell.proof == "raises":
        opening = "unsupported" if cell.declared else "raises"
    marks = list(_marks(cell))
    if known:
        marks.append("(known)")
    return " ".join([opening, *marks, *_tests_left_out(cell)])


def _marks(cell: Cell) -> Iterator[str]:
    if cell.missing and cell.status != "n/a":
        yield "(missing)"
    if cell.grade == "exercised":
        yield "(exercised)"
    if cell.status == "skip" and cell.dtypes and "pass" not in cell.dtypes.values():
        yield "(no dtype)"
    if cell.status != "pass":
        return
    if cell.is_file:
        yield "(no API)"
    if mark := _proof_mark(cell):
        yield mark
    if shows_downcast(cell):
        yield "(downcast)"
    if cell.recovered_crashes:
        yield "(crashed first)"
    elif cell.flaky:
        yield "(flaky)"


def _proof_mark(cell: Cell) -> str:
    if cell.proof == "fallback":
        return "(fallback)"
    if cell.is_file:
        return {"npu": "(NPU used)", "sim": "(NPU used)", "cpu": "(NPU unused)"}.get(cell.proof or "", "")
    if cell.proven or cell.proof == "raises":
        return ""
    return "(CPU only)" if cell.proof == "cpu" else "(unproven)"


def shows_downcast(cell: Cell) -> bool:
    """Return whether a label should mention a downcast. Beside dtypes that work, it is one dtype's verdict."""
    return cell.downcast and not ("downcast" in cell.dtypes.values() and "pass" in cell.dtypes.values())


def _tests_left_out(cell: Cell) -> Iterator[str]:
    """Yield the counts of the tests that showed nothing, each kind under its own name."""
    named = {"xfailed": cell.xfailed, "disabled": cell.disabled, "deselected": cell.deselected}
    plain_skips = cell.skips - sum(named.values())
    if cell.status == "pass" and plain_skips:
        yield f"+{plain_skips} skip"
    for name, count in named.items():
        if count and cell.status == "pass":
            yield f"+{count} {name}"
        elif count and cell.status == "skip":
            yield f"({count} {name})"


def legend(labels: str) -> list[str]:
    """Explain the marks that occur in some labels."""
    return [f"{mark}: {meaning}" for mark, meaning in LEGEND.items() if mark in labels]


def shown_rows(table: Table) -> dict[str, dict[str, Cell]]:
    """Return the table's rows, without those that a filtered run never meant to fill."""
    if not set(status.filters_of(table.run)) - {"--suite", "--api"}:
        return dict(table.rows)
    return {api: row for api, row in table.rows.items() if has_tests(row)}


def has_tests(row: Mapping[str, Cell]) -> bool:
    return any(cell.tests for cell in row.values())


def reasons(table: Table) -> dict[str, list[Cell]]:
    """Group the cells that pass with a caveat, and then those with skipped tests, by the reason."""
    skips: dict[str, list[Cell]] = defaultdict(list)
    for cell in table.cells:
        if cell.status in ("pass", "skip") and cell.reason and not _falls_short(cell):
            skips[f"skipped: {cell.reason}"].append(cell)
    return caveats(table) | skips


def caveats(table: Table) -> dict[str, list[Cell]]:
    """Group the cells that pass with a caveat by that caveat. The gravest come first."""
    found: dict[str, list[Cell]] = defaultdict(list)
    doubtful = filter(_falls_short, table.cells)
    for cell in sorted(doubtful, key=lambda cell: (cell.is_file, cell.proof != "fallback", cell.unsupported)):
        found[cell.reason].append(cell)
    for cell in table.cells:
        if cell.status == "pass" and shows_downcast(cell):
            found[texts.DOWNCAST().text].append(cell)
    return dict(found)


def _falls_short(cell: Cell) -> bool:
    """Return whether a cell passed, and was watched, but is not proven."""
    return cell.status == "pass" and cell.proof is not None and not cell.proven


def doubts(table: Table) -> str:
    """Say in one sentence which passes are not proven. Return "" if all are."""
    counts: Counter[str] = Counter()
    operators: set[str] = set()
    for cell in table.cells:
        if _falls_short(cell) and (cell.fallbacks or not cell.is_file):
            operators.update(cell.fallbacks)
            counts["unsupported" if cell.unsupported else str(cell.proof)] += 1
    wordings = {
        "fallback": f"fell back to the CPU ({some_of(sorted(operators))})",
        "raises": "only raised",
        "unsupported": "only raised, as declared",
        "cpu": "worked on the CPU only",
        "not-observed": "could not be observed",
    }
    parts = [f"{counted(counts[kind], 'cell')} {words}" for kind, words in wordings.items() if counts[kind]]
    return f"Passed without proof: {'; '.join(parts)}" if parts else ""


def naming(cells: list[Cell]) -> str:
    apis = list(dict.fromkeys(cell.api for cell in cells))
    if len(apis) <= _MOST_NAMES:
        return ", ".join(apis)
    return f"{counted(len(cells), 'cell')}, such as {apis[0]}"


def some_of(names: Sequence[str], most: int = _MOST_NAMES) -> str:
    if len(names) <= most:
        return ", ".join(names)
    return f"{', '.join(names[:most])} and {len(names) - most} more"


def tally(counts: Mapping[str, int]) -> str:
    order = sorted(counts, key=lambda outcome: (outcome != "passed", outcome))
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in order if counts[outcome]) or "no tests"


def sentence(notice: Notice) -> str:
    text = messages.word(notice.code, notice.values, notice.text)
    return f"{notice.env}: {text}" if notice.env else text


def wheel_commits(run: Run, env: str) -> list[str]:
    """Return the commit that a column's torch_npu was built from: one, unless its hosts differ."""
    return list(dict.fromkeys(build.torch_npu_commit for build in run.prepared[env] if build.torch_npu_commit))


def revision(source: SourceRecord) -> str:
    if source.committed:
        return f"{source.name} {source.commit[:_SHORT_COMMIT]}"
    if source.commit:
        return f"{source.name} {source.commit[:_SHORT_COMMIT]} with uncommitted changes"
    return f"{source.name} (uncommitted)"


def what_was_tested(run: Run, env: str) -> str:
    """Set the wheel's commit beside the tests' commit. Return "" if nothing is known of the wheel."""
    commits = wheel_commits(run, env)
    digests = [build.torch_npu_sha256[:_SHORT_COMMIT] for build in run.prepared[env] if build.torch_npu_sha256]
    if not commits and not digests:
        return ""
    wheel = "The torch_npu wheel"
    if digests:
        wheel += f" (sha256 {digests[0]})"
    built_from = " and ".join(commit[:_SHORT_COMMIT] for commit in commits) or "an unknown commit"
    sources = run.sources_of(env)
    if not sources:
        return f"{wheel} was built from {built_from}."
    facts = f"{wheel} was built from {built_from}, and the tests are from {', '.join(map(revision, sources))}."
    if any(source.committed and commits == [source.commit] for source in sources):
        return facts
    return f"{facts} The wheel is what was tested, not the code at the tests' commit."


def repairs(run: Run, env: str) -> str:
    """Name the repairs that were made to a column's wheel. Return "" if there were none."""
    made: set[str] = set()
    for build in run.prepared[env]:
        made.update(build.repairs)
    return f"The installed wheel was repaired: {', '.join(sorted(made))}." if made else ""


def suspicion(suspect: Suspect) -> str:
    """Say which APIs an operator is thought to have broken."""
    dtypes = f" ({some_of(suspect.dtypes)})" if any(suspect.dtypes) else ""
    extent = f"{counted(len(suspect.forward), 'API')} wrong"
    if not suspect.forward:
        extent = f"{counted(len(suspect.gradient), 'API')} wrong only in the gradient"
    elif suspect.gradient:
        extent += f", {len(suspect.gradient)} more only in the gradient"
    return f"{suspect.operator}{dtypes} on {suspect.env}: {extent}: {some_of(suspect.forward + suspect.gradient)}"


def reproduce(run: Run, test: Result) -> str:
    """Return the command that runs one test again, or "" for an imported run."""
    header, chosen = run.header, run.header.selection
    if header.origin == "import":
        return ""
    words = ["npumatrix", "run"]
    if Path(header.config) != files.shipped("matrix.toml"):
        words += ["-c", header.config]
    words += ["--env", test.env, *_device_option(run, test.env)]
    if chosen.isolation:
        words += ["--isolation", chosen.isolation]
    for name, repository in chosen.sources:
        words += ["--source", f"{name}={repository}"]
    for name, ref in chosen.refs:
        words += ["--ref", f"{name}={ref}"]
    if chosen.disabled_only:
        words.append("--disabled-only")
    if not chosen.targets and chosen.changed is None:
        # A leading dash would read as an option.
        target = f"./{test.id}" if test.id.startswith("-") else test.id
        return shlex.join([*words, "--suite", test.suite, target])

    # The files came from the command line, so the same words find them again.
    for suite in chosen.suites:
        words.append(f"--suite={suite}")
    if chosen.overlay:
        words.append("--overlay")
    if chosen.changed is not None:
        words.append(f"--changed={chosen.changed}")
    name = Path(test.id.partition("[")[0].rpartition("::")[2]).name
    return shlex.join([*words, "-k", name, *chosen.targets])


def _device_option(run: Run, env: str) -> list[str]:
    """Return the option that gives a column's device again."""
    device: str = run.header.columns[env].device
    # A host that only imitates an NPU reads "sim" too, but was not asked for by that name.
    if device == "sim":
        device = run.header.selection.device
    return ["--device", device] if device else []
