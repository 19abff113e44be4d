"""The text of a pull request, in the sections of torch_npu's template."""

import copy
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from npumatrix.inside.node_ids import TestId
from npumatrix.messages import parts
from npumatrix.messages.translation import ENGLISH, speaking, tr, tr_later
from npumatrix.report import markdown, notes, tasks, wording
from npumatrix.report.contents import Contents, Grid
from npumatrix.report.markdown import block, bullets, code, text, text_bullets, text_grid
from npumatrix.store.attachments import CheckedDocs, DocsCheck, PullRequest, PullRequests
from npumatrix.store.events import FAILURES, Key, Prepared
from npumatrix.store.results import header_if_readable
from npumatrix.store.run import Run, counted_as
from npumatrix.store.stored_run import open_run
from npumatrix.verdict.causes.cause import Cause
from npumatrix.verdict.causes.listing import key_of
from npumatrix.verdict.cells import proof, words
from npumatrix.verdict.cells.gaps import needs_no_entry
from npumatrix.verdict.cells.table import Cell, Table

# torch_npu's pull requests are written in Chinese.
LANGUAGE = "zh"

_TEMPLATE_HEADING = re.compile(r"^#+ *【(.+)】 *\r?$", re.MULTILINE)
_MOST_TESTS = 40
_MOST_APIS = 10
# The columns of the table of counts, and the outcomes that each adds up.
_COUNTED = {
    tr_later("Passed"): ["passed"],
    tr_later("Flaky"): ["flaky"],
    tr_later("Failed"): FAILURES,
    tr_later("Skipped"): ["skipped"],
    tr_later("Xfailed"): ["xfailed"],
    tr_later("Disabled"): ["disabled"],
    tr_later("Deselected"): ["deselected"],
    tr_later("Not run"): ["not-run"],
}
_FACTS = (tr_later("OS"), tr_later("Chip"), tr_later("Driver"), "CANN", "Python", "torch", "torch_npu")

_PRIVATE = tr_later("Private, or not of PyTorch, and so in need of no entry in the support docs: {apis}.")
_LISTED = tr_later("Already in the support docs of every version tested: {apis}.")
_NOT_LISTED = tr_later("Not in the support docs of {envs}, and so in need of an entry: {apis}.")
_NO_DOCS = tr_later("There are no support docs for {envs}, and so no entry is needed: {apis}.")
_NOT_CHECKED = tr_later("Not checked against the support docs, which `npumatrix docs check` does: {apis}.")


def render(table: Table, language: str, *, everything: bool = False) -> str:
    """Return the sections that a run can fill in. After `port`, each version has a text with all the sections."""
    folder = table.run.folder
    ported = PullRequests.of(folder) or PullRequests()
    if ported.versions and len(table.envs) > 1:
        tables = [Table(table.run.only([env])) for env in table.envs]
        return "\n".join(f"# {text(own.envs[0])}\n\n{render(own, language, everything=everything)}" for own in tables)
    request = ported.versions.get(table.envs[0]) if ported.versions else None
    table = _without_cpu_references(table)
    # Whoever reviews the pull request must be able to read what it is evidence of, so that is in English too.
    with speaking(ENGLISH):
        evidence_in_english = parts.sentences(wording.banner(table.run))
    with speaking(language):
        evidence = dict.fromkeys([parts.sentences(wording.banner(table.run)), evidence_in_english])
        docs = [tr("## Documentation changes"), *_docs_changes(table)]
        verification = [tr("## Verification"), f"**{text(''.join(evidence))}**"]
        verification += _verification(Contents(table, everything=everything), request, ported.before, everything)
        paragraphs = _in_template(request, docs, verification) if request else docs + verification
    return "\n\n".join(paragraphs) + "\n"


def _in_template(request: PullRequest, docs: list[str], verification: list[str]) -> list[str]:
    """Return all the sections. Those that only the author can answer are as the branch's template has them."""
    _, *pieces = _TEMPLATE_HEADING.split(request.template)
    asked = dict(zip(pieces[::2], map(str.strip, pieces[1::2]), strict=True))
    to_fill_in = tr("(To be filled in.)")
    only_tests = all(path.startswith(("test/", "test_upstream/")) for path in request.files)
    return [
        *(tr("## Origin"), asked.get("合入来源", to_fill_in)),
        tr("## Approach"),
        *(text(line) for line in request.message.splitlines() if line.strip()),
        *bullets(tr("Files:"), list(map(code, request.files))),
        *docs,
        *(tr("## Interface changes"), tr("None: only tests change.") if only_tests else to_fill_in),
        *verification,
        *(tr("## Checklist"), asked.get("CheckList", to_fill_in)),
    ]


def _without_cpu_references(table: Table) -> Table:
    """Leave out the APIs that tests call on the CPU only to get the values that they expect of another API."""
    on_device: set[Key] = set()
    for cell in table.cells:
        if cell.proof in (cell.device, "unchecked", "fallback") and cell.device != "cpu":
            on_device.update(map(key_of, cell.tests))

    def is_reference(cell: Cell) -> bool:
        return cell.word is words.CPU_ONLY and not cell.listed and on_device.issuperset(map(key_of, cell.tests))

    shown = copy.copy(table)
    shown.rows = {}
    for api, row in table.rows.items():
        tested = [cell for cell in row.values() if cell.tests]
        if not tested or not all(map(is_reference, tested)):
            shown.rows[api] = row
    return shown


def _docs_changes(table: Table) -> Iterator[str]:
    """Say of each API that the tests are about whether the support docs need an entry for it."""
    checks = (DocsCheck.of(table.run.folder) or DocsCheck()).versions
    by_sentence: dict[tuple[str, str], list[str]] = defaultdict(list)
    for api, row in table.rows.items():
        envs_by_finding = defaultdict(list)
        for env, cell in row.items():
            if cell.tests and not cell.is_file and not cell.missing:
                envs_by_finding[_finding_in_docs(cell, checks)].append(env)
        if len(envs_by_finding) > 1:
            envs_by_finding.pop(_LISTED, None)
        for sentence, envs in envs_by_finding.items():
            by_sentence[sentence, ", ".join(envs) if "{envs}" in sentence else ""].append(api)
    if not by_sentence:
        yield tr("These tests are about no known API, so the support docs were not checked.")
    for (sentence, named_envs), apis in by_sentence.items():
        yield tr(sentence, apis=wording.some_of(list(map(code, apis)), _MOST_APIS), envs=text(named_envs))
    contradictions = []
    for env in table.envs:
        for api, problem in (checks.get(env) or CheckedDocs()).contradicted:
            contradictions.append(parts.titled(wording.on_env(api, env), problem))
    yield from text_bullets(tr("The results contradict these entries:"), contradictions)


def _finding_in_docs(cell: Cell, checks: Mapping[str, CheckedDocs | None]) -> str:
    checked = checks.get(cell.env) or CheckedDocs()
    if cell.claim is not None or cell.api in checked.listed:
        return _LISTED
    if needs_no_entry(cell.api):
        return _PRIVATE
    if cell.docs_were_read or cell.api in checked.unlisted:
        return _NOT_LISTED
    return _NO_DOCS if cell.env in checks and checks[cell.env] is None else _NOT_CHECKED


def _verification(contents: Contents, request: PullRequest | None, before: str, everything: bool) -> Iterator[str]:
    run, most = contents.run, contents.limits.notes
    yield from text_bullets(tr("The run is incomplete:"), contents.problems, most)
    yield text_grid(Grid([tr("Environment"), *map(tr, _FACTS)], [_facts(run, env) for env in run.header.columns]))
    yield from text_bullets(tr("Base commit:"), _base_commits(run, request))
    yield from text_bullets(tr("What was tested:"), contents.wheels)
    yield tr("Command:")
    yield block(run.header.command)
    yield text_grid(Grid([tr("Environment"), *map(tr, _COUNTED)], [_counts(run, env) for env in run.header.columns]))
    if contents.counts:
        yield text_grid(contents.counts)
    yield from markdown.rows_of(contents)

    most_tests = sys.maxsize if everything else _MOST_TESTS
    if request:
        yield from _before_and_after(run, before, most_tests)
    else:
        yield from bullets(tr("Tests:"), _tests(run), most_tests)
    yield from text_bullets(tr("Failures:"), list(map(_failure, contents.open_causes)), contents.limits.causes)
    yield from text_bullets(tr("Skipped, and so not verified:"), notes.on_skips(run, most))


def _failure(cause: Cause) -> str:
    return parts.titled(parts.with_commas(filter(None, [notes.extent(cause), tasks.culprit(cause)])), cause.summary)


def _facts(run: Run, env: str) -> list[str]:
    """Return a column's row of facts. Where its hosts differ, each value is given."""

    def of_host(build: Prepared) -> list[str]:
        versions = dict(package.partition("==")[::2] for package in build.packages)
        chips = build.host.chips
        # A host that only imitates an NPU names a real chip.
        if proof.device_of(run, env) == "sim" and "simulated" not in chips:
            chips = tr("{chips} (simulated)", chips=chips)
        host = [f"{build.host.os} {build.host.arch}", chips, build.host.driver]
        cann = f"{build.cann} (ops {build.cann_ops})" if build.cann_ops else build.cann
        return [*host, cann, build.python, versions.get("torch", ""), versions.get("torch-npu", "")]

    facts = list(map(_distinct, zip(*map(of_host, run.prepared[env]), strict=True)))
    return [wording.heading(run, env), *(facts or ["-"] * len(_FACTS))]


def _distinct(values: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(filter(None, values))) or "-"


def _base_commits(run: Run, request: PullRequest | None) -> Iterator[str]:
    if request:
        yield (
            request.base[:12]
            if request.is_committed
            else tr("{commit}, with uncommitted changes", commit=request.base[:12])
        )
        return
    for env in run.header.columns:
        if sources := run.sources_of(env):
            yield f"{env}: {', '.join(map(wording.revision, sources))}"


def _counts(run: Run, env: str) -> list[str]:
    row = [wording.heading(run, env)]
    for kinds in _COUNTED.values():
        row.append(str(sum(run.counts[env][kind] for kind in kinds)))
    return row


def _tests(run: Run) -> list[str]:
    """Return a line for each test, with how it ended in each environment. Tests that did not pass come first."""
    endings: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for test in run.tests:
        endings[test.id][counted_as(test)].append(test.env)
    lines = []
    for test_id in sorted(endings, key=lambda name: list(endings[name]) == ["passed"]):
        outcomes = [f"{tr(ending)} ({_distinct(envs)})" for ending, envs in endings[test_id].items()]
        lines.append(f"{code(test_id)}: {text('; '.join(outcomes))}")
    return lines


def _before_and_after(run: Run, before_id: str, most: int) -> Iterator[str]:
    """Yield a table of how each test ended without the change and with it. Those that now do not pass come first."""
    [env] = run.header.columns
    folder = run.folder.parent / before_id
    is_lost = before_id and not header_if_readable(folder)
    before = _endings(open_run(folder), env) if before_id and not is_lost else {}
    after = _endings(run, env)

    def ending(endings: dict[str, str], test: str, otherwise: str) -> str:
        # A file that could not be run has one result for all its tests.
        return tr(endings.get(test) or endings.get(TestId.parse(test).file) or otherwise)

    tests = [test for test in after | before if test in after or not TestId.parse(test).is_file]
    tests.sort(key=lambda test: (after.get(test) == "passed", before.get(test) == "passed"))
    rows = []
    for test in tests[:most]:
        rows.append([code(test), "?" if is_lost else ending(before, test, "absent"), ending(after, test, "gone")])
    yield markdown.grid(rows, [tr("Test"), tr("Before"), tr("After")])
    if len(tests) > most:
        yield tr("... and {count} more", count=len(tests) - most)


def _endings(run: Run, env: str) -> dict[str, str]:
    """Return how each test ended. Of one that several suites ran, an ending other than a pass is kept."""
    tests = sorted((test for test in run.tests if test.env == env), key=lambda test: counted_as(test) != "passed")
    return {test.id: counted_as(test) for test in tests}
