"""The words for a run, a column and a cell, which are the same in every report."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from npumatrix import messages
from npumatrix.base import files
from npumatrix.inside import input_kinds
from npumatrix.inside.node_ids import TestId
from npumatrix.messages import parts
from npumatrix.messages import table as texts
from npumatrix.messages.translation import tr, tr_later
from npumatrix.store.events import Notice, Result, SourceRecord
from npumatrix.store.run import Run
from npumatrix.verdict import status
from npumatrix.verdict.causes.suspects import Suspect
from npumatrix.verdict.cells import proof, words
from npumatrix.verdict.cells.table import Cell, Table
from npumatrix.verdict.cells.words import Word

CPU_RUN = tr_later("CPU reference run: no evidence about the NPU")
SIMULATED_RUN = tr_later("Simulator run: the chip was simulated, so this is no evidence about the NPU")
LEGEND = {
    tr_later("fallback"): tr_later("no test failed, but torch_npu computed it on the CPU"),
    tr_later("raises"): tr_later("no test failed, but on this device the API only ever raised"),
    tr_later("unsupported"): tr_later("the API refuses, as its suite declares"),
    tr_later("CPU only"): tr_later("no test failed, but the API was called only with objects on the CPU"),
    tr_later("unproven"): tr_later("no test failed, but the API was not seen at work"),
    tr_later("unchecked"): tr_later("the API ran on the device, but no test was shown to notice a wrong result"),
    tr_later("in doubt"): tr_later("its own tests prove the API, but another test called it and failed"),
    tr_later("(no call seen)"): tr_later("a test failed before it was seen to call the API, which may not be at fault"),
    tr_later("(downcast)"): tr_later("a test asked for float64 and got float32"),
    tr_later("(flaky)"): tr_later("a test passed only on a retry"),
    tr_later("(crashed first)"): tr_later("a test crashed or hung, and passed only on a retry"),
    tr_later("(known)"): tr_later("a waiver covers every failure in it"),
    tr_later("(no dtype)"): tr_later("the API works with none of the dtypes that were tried"),
    tr_later("(exercised)"): tr_later("no test is about the API, though passing tests called it on the way"),
    tr_later("(missing)"): tr_later("the API does not exist in that version"),
    tr_later("(no API)"): tr_later("these tests of the file are about no known API, and so prove none"),
    tr_later("(NPU used)"): tr_later("the NPU did some work in those tests"),
    tr_later("(NPU unused)"): tr_later("the NPU did no work in those tests"),
}
STAR = "*"
# A file's row says "ran", unless there is more to act on.
_WORDS_FOR_FILES = {words.FILE_IGNORED_NPU: words.CPU_ONLY, words.FILE_FELL_BACK: words.FALLBACK}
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
            return tr("Imported JUnit: no evidence about the NPU, as the chip was simulated")
        if "cpu" in by_device:
            return tr("Imported JUnit: no evidence about the NPU, as the device is unknown or the CPU")
        return tr("Imported JUnit: no evidence about the NPU")

    caveats = []
    for device, caveat in (("sim", SIMULATED_RUN), ("cpu", CPU_RUN)):
        if list(by_device) == [device]:
            return tr(caveat)
        if device in by_device:
            caveats.append(f"{', '.join(by_device[device])} ({tr(caveat)})")
    if "npu" not in by_device:
        return tr("No NPU took part: {columns}", columns=parts.with_and(caveats))
    opening = tr("NPU run")
    if not any(test.process.chips for test in run.tests if test.env in by_device["npu"]):
        opening = tr("An NPU run was asked for, but no test reached an NPU")
    if caveats:
        return tr("{opening}, except for {columns}", opening=opening, columns=parts.with_and(caveats))
    return opening


def verdict(run: Run) -> str:
    of_results = _verdict_on_results(run)
    if left_out := status.left_out(run):
        what = parts.with_and(map(str, left_out))
        if run.ended_on_request:
            return tr("{verdict}. Stopping early left out {what}", verdict=of_results, what=what)
        return tr("{verdict}. The budget left out {what}", verdict=of_results, what=what)
    return of_results


def _verdict_on_results(run: Run) -> str:
    if status.problems(run):
        return tr("INCOMPLETE")
    if why := status.emptiness(run):
        return tr("NO RESULT: {why}", why=why)
    new = len(status.news(run))
    known = len(run.troubled) - new
    tests, known_failures = parts.TESTS.of(new), parts.KNOWN_FAILURES.of(known)
    if new and known:
        return tr("FAILED: {tests}, beside {known_failures}", tests=tests, known_failures=known_failures)
    if new:
        return tr("FAILED: {tests}", tests=tests)
    opening = tr("No test failed")
    if known:
        opening = tr("Nothing new failed, beside {known_failures}", known_failures=known_failures)
    if flaky := sum(counts["flaky"] for counts in run.counts.values()):
        return tr("{opening}, but {tests} passed only on a retry", opening=opening, tests=parts.TESTS.of(flaky))
    return opening


def heading(run: Run, env: str) -> str:
    return tr("{text} ({names})", text=env, names=device_of(run, env))


def device_of(run: Run, env: str) -> str:
    """Say in a word what a column is evidence of."""
    device = proof.device_of(run, env)
    if run.header.origin == "import":
        return tr("imported, simulated") if device == "sim" else tr("imported")
    return tr("simulated") if device == "sim" else device.upper()


def word(cell: Cell, *, known: bool = False) -> str:
    """Return a cell as a table shows it: one word, and a mark only if the reader should look closer."""
    shown = tr(plain_word(cell)) + (STAR if any(caveats_of(cell)) else "")
    if known:
        return f"{shown} {tr('(known)')}"
    if cell.flaky and cell.word.tests_passed:
        return f"{shown} {tr('(flaky)')}"
    return shown


def plain_word(cell: Cell) -> str:
    """Return a cell's word in English. Only a proven cell has the word "pass"."""
    return _WORDS_FOR_FILES.get(cell.word, cell.word).text


def caveats_of(cell: Cell) -> Iterator[str]:
    """Yield what a cell's star stands for."""
    if cell.missing and cell.status != "n/a":
        yield tr(LEGEND["(missing)"])
    if cell.word.tests_passed and shows_downcast(cell):
        yield str(texts.DOWNCAST())
    if limits := _limits(cell):
        yield tr("the device refuses some kinds of input: {kinds}", kinds=", ".join(limits))


def label(cell: Cell, *, known: bool = False) -> str:
    """Return a cell with all its finer marks, for `explain`, JSON and CSV."""
    marks = list(_marks(cell))
    if limits := _limits(cell):
        marks.append(tr("(except {kinds})", kinds=", ".join(limits)))
    if known:
        marks.append("(known)")
    return " ".join([tr(cell.word.text), *map(tr, marks), *_tests_left_out(cell)])


def _marks(cell: Cell) -> Iterator[str]:
    if cell.missing and cell.status != "n/a":
        yield "(missing)"
    if cell.grade == "exercised":
        yield "(exercised)"
    if cell.status == "skip" and cell.dtypes and "pass" not in cell.dtypes.values():
        yield "(no dtype)"
    if cell.is_file and cell.word.tests_passed:
        yield "(no API)"
    if cell.word.mark:
        yield cell.word.mark
    if not cell.word.tests_passed:
        return
    if shows_downcast(cell):
        yield "(downcast)"
    if cell.recovered_crashes:
        yield "(crashed first)"
    elif cell.flaky:
        yield "(flaky)"


def _limits(cell: Cell) -> list[str]:
    """Return the inputs that a working API refuses, apart from the limit that nearly all APIs share."""
    if not cell.word.tests_passed:
        return []
    return [name for name in cell.limits if input_kinds.LIMIT_OF_THE_CHIP not in input_kinds.split(name)]


def shows_downcast(cell: Cell) -> bool:
    """Return whether a label should mention a downcast. Beside dtypes that work, it is one dtype's verdict."""
    return cell.downcast and not ("downcast" in cell.dtypes.values() and "pass" in cell.dtypes.values())


def _tests_left_out(cell: Cell) -> Iterator[str]:
    """Yield the counts of the tests that showed nothing, each kind under its own name."""
    named = {"xfailed": cell.xfailed, "disabled": cell.disabled, "deselected": cell.deselected}
    plain_skips = cell.skips - sum(named.values())
    if cell.word.tests_passed and plain_skips:
        yield f"+{plain_skips} {tr('skip')}"
    for name, count in named.items():
        if count and cell.word.tests_passed:
            yield f"+{count} {tr(name)}"
        elif count and cell.status == "skip":
            yield f"({count} {tr(name)})"
    if cell.failures_on_cpu and not cell.word.is_red:
        yield tr("+{count} failed on the CPU", count=len(cell.failures_on_cpu))


def legend(labels: str) -> list[str]:
    """Explain the marks that occur in some labels."""
    return [parts.titled(tr(mark), tr(meaning)) for mark, meaning in LEGEND.items() if tr(mark) in labels]


def shown_rows(table: Table) -> dict[str, dict[str, Cell]]:
    """Return the table's rows, without those that a filtered run never meant to fill. A budget meant to fill all."""
    if not set(status.filters_of(table.run)) - {"--suite", "--api", "--budget"}:
        return dict(table.rows)
    return {api: row for api, row in table.rows.items() if has_tests(row)}


def has_tests(row: Mapping[str, Cell]) -> bool:
    return any(cell.tests for cell in row.values())


def reasons(table: Table) -> dict[str, list[Cell]]:
    """Group the cells that pass with a caveat, and then those with skipped tests, by the reason."""
    skips: dict[str, list[Cell]] = defaultdict(list)
    for cell in table.cells:
        if (cell.word.tests_passed or cell.status == "skip") and cell.reason and not _falls_short(cell):
            skips[parts.titled(tr("skipped"), cell.why)].append(cell)
    return caveats(table) | skips


def caveats(table: Table) -> dict[str, list[Cell]]:
    """Group the cells that pass with a caveat by that caveat. The gravest come first."""
    found: dict[str, list[Cell]] = defaultdict(list)
    doubtful = filter(_falls_short, table.cells)
    for cell in sorted(doubtful, key=lambda cell: (cell.is_file, cell.proof != "fallback", cell.unsupported)):
        found[str(cell.why)].append(cell)
    for cell in table.cells:
        if cell.word.tests_passed and shows_downcast(cell):
            found[str(texts.DOWNCAST())].append(cell)
    return dict(found)


def _falls_short(cell: Cell) -> bool:
    """Return whether a cell's tests passed, and were watched, but left something to say against it."""
    if cell.word in (words.IN_DOUBT, words.CPU_ONLY):
        return True
    return cell.word.tests_passed and cell.proof is not None and not cell.has_proof


def doubts(table: Table) -> str:
    """Say in one sentence which cells are not proven although their tests passed. Return "" if there are none."""
    counts: Counter[Word] = Counter()
    operators: set[str] = set()
    for cell in filter(_falls_short, table.cells):
        operators.update(cell.fallbacks)
        counts[words.FALLBACK if cell.fallbacks else cell.word] += 1
    wordings = {
        words.FALLBACK: tr_later("{cells} fell back to the CPU ({operators})"),
        words.RAISES: tr_later("{cells} only raised"),
        words.UNSUPPORTED: tr_later("{cells} only raised, as declared"),
        words.CPU_ONLY: tr_later("{cells} worked on the CPU only"),
        words.UNPROVEN: tr_later("{cells} could not be observed"),
        words.UNCHECKED: tr_later("{cells} had no test that checks the result"),
        words.IN_DOUBT: tr_later("{cells} may have made another test fail"),
    }
    clauses = []
    for word, clause in wordings.items():
        if counts[word]:
            clauses.append(tr(clause, cells=parts.CELLS.of(counts[word]), operators=some_of(sorted(operators))))
    return parts.titled(tr("Not proven"), parts.with_semicolons(clauses)) if clauses else ""


def naming(cells: list[Cell]) -> str:
    apis = list(dict.fromkeys(cell.api for cell in cells))
    if len(apis) <= _MOST_NAMES:
        return ", ".join(apis)
    return tr("{cells}, such as {api}", cells=parts.CELLS.of(len(cells)), api=apis[0])


def some_of(names: Sequence[str], most: int = _MOST_NAMES) -> str:
    if len(names) <= most:
        return ", ".join(names)
    return str(parts.AND_MORE(names=", ".join(names[:most]), count=len(names) - most))


def tally(counts: Mapping[str, int]) -> str:
    order = sorted(counts, key=lambda outcome: (outcome != "passed", outcome))
    return parts.with_commas(how_many(counts[outcome], outcome) for outcome in order if counts[outcome]) or tr(
        "no tests"
    )


def how_many(count: int, term: str) -> str:
    """Return a count before an outcome, a status or a grade, as in "3 passed"."""
    return tr("{count} {term}", count=count, term=tr(term))


def proof_of(cell: Cell) -> str:
    return tr(cell.proof or "none")


def sentence(notice: Notice) -> str:
    text = messages.word(notice.code, notice.values, notice.text)
    return parts.titled(notice.env, text) if notice.env else text


def wheel_commits(run: Run, env: str) -> list[str]:
    """Return the commit that a column's torch_npu was built from: one, unless its hosts differ."""
    return list(dict.fromkeys(build.torch_npu_commit for build in run.prepared[env] if build.torch_npu_commit))


def some_commits(commits: Sequence[str]) -> str:
    """Name the commits that a wheel was built from."""
    return parts.with_and(commit[:_SHORT_COMMIT] for commit in commits) or tr("an unknown commit")


def revision(source: SourceRecord) -> str:
    if source.committed:
        return f"{source.name} {source.commit[:_SHORT_COMMIT]}"
    if source.commit:
        return tr(
            "{source} {commit} with uncommitted changes", source=source.name, commit=source.commit[:_SHORT_COMMIT]
        )
    return tr("{source} (uncommitted)", source=source.name)


def what_was_tested(run: Run, env: str) -> str:
    """Set the wheel's commit beside the tests' commit. Return "" if nothing is known of the wheel."""
    commits = wheel_commits(run, env)
    digests = [build.torch_npu_sha256[:_SHORT_COMMIT] for build in run.prepared[env] if build.torch_npu_sha256]
    if not commits and not digests:
        return ""
    wheel = tr("The torch_npu wheel")
    if digests:
        wheel += f" (sha256 {digests[0]})"
    built_from = some_commits(commits)
    sources = run.sources_of(env)
    if not sources:
        return tr("{wheel} was built from {commit}.", wheel=wheel, commit=built_from)
    facts = tr(
        "{wheel} was built from {commit}, and the tests are from {sources}.",
        wheel=wheel,
        commit=built_from,
        sources=", ".join(map(revision, sources)),
    )
    if any(source.committed and commits == [source.commit] for source in sources):
        return facts
    return tr("{facts} The wheel is what was tested, not the code at the tests' commit.", facts=facts)


def repairs(run: Run, env: str) -> str:
    """Name the repairs that were made to a column's wheel. Return "" if there were none."""
    made: set[str] = set()
    for build in run.prepared[env]:
        made.update(build.repairs)
    return tr("The installed wheel was repaired: {repairs}.", repairs=", ".join(sorted(made))) if made else ""


def suspicion(suspect: Suspect) -> str:
    """Say which APIs an operator is thought to have broken."""
    dtypes = f" ({some_of(suspect.dtypes)})" if any(suspect.dtypes) else ""
    forward, gradient = len(suspect.forward), len(suspect.gradient)
    if not gradient:
        extent = tr("{apis} wrong", apis=parts.APIS.of(forward))
    elif not forward:
        extent = tr("{apis} wrong only in the gradient", apis=parts.APIS.of(gradient))
    else:
        extent = tr("{apis} wrong, {count} more only in the gradient", apis=parts.APIS.of(forward), count=gradient)
    place = on_env(f"{suspect.operator}{dtypes}", suspect.env)
    return parts.titled(place, parts.titled(extent, some_of(suspect.forward + suspect.gradient)))


def on_env(subject: str, env: str) -> str:
    return tr("{subject} on {env}", subject=subject, env=env)


def reproduce(run: Run, test: Result) -> str:
    """Return the command that runs one test again, or "" for an imported run."""
    return shlex.join(words_to_reproduce(run, test))


def words_to_reproduce(run: Run, test: Result) -> list[str]:
    header, chosen = run.header, run.header.selection
    if header.origin == "import":
        return []
    for port in chosen.ports:
        if port.env == test.env:
            sources = tuple((dict(chosen.sources) | {port.source: port.origin}).items())
            chosen = replace(chosen, sources=sources, refs=((port.source, port.head),), changed=port.base)
    command = ["npumatrix", "run"]
    if header.config != str(files.shipped("matrix.toml")):
        command += ["-c", header.config]
    command += ["--env", test.env, *_device_option(run, test.env)]
    if chosen.isolation:
        command += ["--isolation", chosen.isolation]
    for name, repository in chosen.sources:
        command += ["--source", f"{name}={repository}"]
    for name, ref in chosen.refs:
        command += ["--ref", f"{name}={ref}"]
    if chosen.disabled_only:
        command.append("--disabled-only")
    if not chosen.targets and chosen.changed is None:
        # A leading dash would read as an option.
        target = f"./{test.id}" if test.id.startswith("-") else test.id
        return [*command, "--suite", test.suite, target]

    # The files came from the command line, so the same words find them again.
    for suite in chosen.suites:
        command.append(f"--suite={suite}")
    if chosen.overlay:
        command.append("--overlay")
    if chosen.changed is not None:
        command.append(f"--changed={chosen.changed}")
    name = TestId.parse(test.id).name or Path(test.file).name
    # A run may have been given hundreds of files.
    return [*command, "-k", name, *([test.file] if test.file in chosen.targets else chosen.targets)]


def _device_option(run: Run, env: str) -> list[str]:
    """Return the option that gives a column's device again."""
    device: str = run.header.columns[env].device
    # A host that only imitates an NPU reads "sim" too, but was not asked for by that name.
    if device == "sim":
        device = run.header.selection.device
    return ["--device", device] if device else []
