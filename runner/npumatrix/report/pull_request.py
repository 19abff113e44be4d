"""The sections of a pull request that a run can fill in: changes to the docs, and verification."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from npumatrix.messages import parts
from npumatrix.messages.translation import ENGLISH, speaking, tr, tr_later
from npumatrix.report import markdown, wording
from npumatrix.report.contents import Contents, Grid
from npumatrix.report.markdown import block, bullets, code, text, text_bullets, text_grid
from npumatrix.store.events import FAILURES, Prepared
from npumatrix.store.run import Run, counted_as
from npumatrix.verdict.causes import grouping
from npumatrix.verdict.cells import proof
from npumatrix.verdict.cells.gaps import needs_no_entry
from npumatrix.verdict.cells.table import Table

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
_NOT_CHECKED = tr_later("Not checked against the support docs, which `npumatrix docs check` does: {apis}.")


def render(table: Table, language: str, *, everything: bool = False) -> str:
    # Whoever reviews the pull request must be able to read what it is evidence of, so that is in English too.
    with speaking(ENGLISH):
        evidence_in_english = parts.sentences(wording.banner(table.run))
    with speaking(language):
        evidence = dict.fromkeys([parts.sentences(wording.banner(table.run)), evidence_in_english])
        paragraphs = [tr("## Documentation changes"), *_docs_changes(table), tr("## Verification")]
        paragraphs.append(f"**{text(''.join(evidence))}**")
        paragraphs += _verification(Contents(table, everything=everything), everything)
    return "\n\n".join(paragraphs) + "\n"


def _docs_changes(table: Table) -> Iterator[str]:
    """Say of each API that the tests are about whether the support docs need an entry for it."""
    surface = table.run.plan.surface if table.run.plan else {}
    by_sentence: dict[tuple[str, str], list[str]] = defaultdict(list)
    for api, row in table.rows.items():
        tested_on = [env for env, cell in row.items() if cell.tests and not cell.is_file]
        checked = [env for env in tested_on if surface.get(env)]
        lacking = [env for env in checked if row[env].claim is None]
        if not tested_on:
            continue
        if checked and not lacking:
            by_sentence[_LISTED, ""].append(api)
        elif needs_no_entry(api):
            by_sentence[_PRIVATE, ""].append(api)
        elif lacking:
            by_sentence[_NOT_LISTED, ", ".join(lacking)].append(api)
        else:
            by_sentence[_NOT_CHECKED, ""].append(api)
    if not by_sentence:
        yield tr("These tests are about no known API, so the support docs were not checked.")
    for (sentence, envs), apis in by_sentence.items():
        yield tr(sentence, apis=wording.some_of(list(map(code, apis)), _MOST_APIS), envs=text(envs))


def _verification(contents: Contents, everything: bool) -> Iterator[str]:
    run, most = contents.run, contents.limits.notes
    yield from text_bullets(tr("The run is incomplete:"), contents.problems, most)
    yield text_grid(Grid([tr("Environment"), *map(tr, _FACTS)], [_facts(run, env) for env in run.header.columns]))
    yield from text_bullets(tr("Base commit:"), _base_commits(run))
    yield from text_bullets(tr("What was tested:"), contents.wheels)
    yield tr("Command:")
    yield block(run.header.command)
    yield text_grid(Grid([tr("Environment"), *map(tr, _COUNTED)], [_counts(run, env) for env in run.header.columns]))
    if contents.is_large and contents.totals_by_env:
        yield text_grid(contents.totals_by_env)
    yield from markdown.rows_of(contents)
    if doubts := wording.doubts(contents.table):
        yield text(parts.sentences(doubts))

    tests = _tests(run)
    yield from bullets(tr("Tests:"), tests, len(tests) if everything else _MOST_TESTS)
    yield from text_bullets(tr("Notes:"), [*map(wording.suspicion, contents.suspects), *contents.caveats], most)
    skips = []
    for cause in grouping.group(test for test in run.tests if test.outcome in ("skipped", "xfailed")):
        skips.append(f"{len(cause.tests)} × {cause.summary} ({', '.join(cause.envs)})")
    yield from text_bullets(tr("Skipped, and so not verified:"), skips, most)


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


def _base_commits(run: Run) -> Iterator[str]:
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
