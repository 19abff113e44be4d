"""A run's causes as a list of tasks: what the text shows, joined with what `triage` found, waivers and earlier runs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, get_args
from weakref import WeakKeyDictionary

from npumatrix.base.text import headline
from npumatrix.messages import translation
from npumatrix.messages.translation import ENGLISH, speaking
from npumatrix.store import findings
from npumatrix.store.events import Key, Result
from npumatrix.store.findings import Culprit, Finding, Origin
from npumatrix.store.run import Run
from npumatrix.verdict import status
from npumatrix.verdict.causes import earlier, grouping
from npumatrix.verdict.causes.cause import Cause
from npumatrix.verdict.cells.cell import Cell, message_of
from npumatrix.verdict.cells.stored import StoredTable
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.waivers.known import Known

ORIGINS: tuple[Origin, ...] = get_args(Origin)


class _Listed(NamedTuple):
    found: list[Finding]
    known: Known
    causes: list[Cause]


# Each of a run's reports asks.
_listed: WeakKeyDictionary[Table, _Listed] = WeakKeyDictionary()


def causes_of(table: Table) -> list[Cause]:
    """Return the causes of all that failed or could not be run: new ones first, waived ones last, and by size."""
    if isinstance(table, StoredTable):
        return _for_reader(table.causes)
    found, known = findings.read(table.run.folder), status.known(table.run)
    if table not in _listed or _listed[table][:2] != (found, known):
        with speaking(ENGLISH):
            _listed[table] = _Listed(found, known, _list(table, found, known))
    return _for_reader(_listed[table].causes)


def causes_in(table: Table, cell: Cell) -> list[Cause]:
    """Return the causes of what keeps a cell from passing."""
    if isinstance(table, StoredTable):
        return _for_reader(table.causes_of_results([cell.troubled, cell.doubted_by]))
    in_cell = set(map(id, [*cell.troubled, *cell.doubted_by]))
    return [cause for cause in causes_of(table) if not in_cell.isdisjoint(map(id, cause.tests))]


def _for_reader(causes: list[Cause]) -> list[Cause]:
    return causes if translation.current() == ENGLISH else list(map(_translated, causes))


def _translated(cause: Cause) -> Cause:
    """Word a summary that is one of our own messages in the language that is being spoken."""
    example = cause.tests[0]
    return replace(cause, summary=cause.summary.replace(headline(example.message), headline(message_of(example)), 1))


def from_text(run: Run) -> list[Cause]:
    """Return a run's causes as they are before `triage`."""
    return [_checked_against_wheel(cause, run) for cause in grouping.group(run.troubled)]


def by_origin(causes: Iterable[Cause]) -> dict[Origin, list[Cause]]:
    """Group causes under the origins that they have, in the order of `ORIGINS`."""
    groups: dict[Origin, list[Cause]] = {origin: [] for origin in ORIGINS}
    for cause in causes:
        groups[cause.origin].append(cause)
    return {origin: members for origin, members in groups.items() if members}


def find(table: Table, name: str) -> Cause | None:
    """Return the cause that has an id, or that has taken in the cause which had it."""
    causes = _for_reader(table.causes_that_mention(name)) if isinstance(table, StoredTable) else causes_of(table)
    return next((cause for cause in causes if name in (cause.id, *cause.joined)), None)


def cause_by_test(table: Table) -> dict[int, Cause]:
    """Return the cause of each result that has one, by the result's `id`."""
    return {id(test): cause for cause in causes_of(table) for test in cause.tests}


def key_of(test: Result) -> Key:
    """Return the name by which a finding knows a test."""
    return test.env, test.suite, test.id


def _list(table: Table, found: Sequence[Finding], known: Known) -> list[Cause]:
    findings_of: dict[str, list[Finding]] = defaultdict(list)
    for finding in found:
        findings_of[finding.cause].append(finding)
    wholes = from_text(table.run)
    since = earlier.first_runs(table.run, wholes)
    parts = []
    for whole in wholes:
        for part in _with_findings(whole, findings_of[whole.id]):
            parts.append(replace(part, since=since.get(whole.id, "")))

    blamed = _blamed_apis(table) if parts else {}
    causes = []
    for cause in _joined(parts):
        apis = Counter(api for test in cause.tests for api in blamed.get(id(test), ()))
        tests = sorted(cause.tests, key=known.covers)
        waived = sum(map(known.covers, tests))
        causes.append(replace(cause, tests=tests, apis=tuple(api for api, _ in apis.most_common()), waived=waived))
    return sorted(causes, key=lambda cause: (not cause.is_new, cause.is_known, -len(cause.tests)))


def _checked_against_wheel(cause: Cause, run: Run) -> Cause:
    """Tests cannot be newer than a wheel that was built from their own commit, whatever it lacks."""
    for env in cause.envs if cause.origin == "wheel" else ():
        of_tests = {source.commit for source in run.sources_of(env) if source.commit and source.committed}
        if any(build.torch_npu_commit in of_tests for build in run.prepared[env]):
            return replace(cause, origin="unknown")
    return cause


def _joined(causes: Iterable[Cause]) -> Iterator[Cause]:
    """Join the causes that one operator, hunk or earlier test has had since the same time. The first gives the id."""
    alike: dict[object, list[Cause]] = defaultdict(list)
    for cause in causes:
        shown = {"device": cause.culprit.operator, "patch": cause.culprit.hunk, "order": cause.culprit.after}
        alike[(cause.origin, cause.culprit, cause.since) if shown.get(cause.origin) else cause.id].append(cause)
    for members in alike.values():
        first, *others = members
        tests = [test for cause in members for test in cause.tests]
        onset = next((cause.onset for cause in members if cause.onset.commit), first.onset)
        yield replace(first, tests=tests, onset=onset, joined=tuple(cause.id for cause in others))


def _blamed_apis(table: Table) -> dict[int, list[str]]:
    """Return the APIs that each failure counts against, by the failure's `id`."""
    blamed: dict[int, list[str]] = defaultdict(list)
    for cell in table.cells:
        if not cell.is_file:
            for test in cell.failures:
                blamed[id(test)].append(cell.api)
    return blamed


def _with_findings(whole: Cause, found: Sequence[Finding]) -> Iterator[Cause]:
    """Yield the parts that `triage` has split off from a cause, and then the rest of it."""
    left = {key_of(test): test for test in whole.tests}
    for finding in found:
        if tests := [left.pop(key) for key in finding.tests if key in left]:
            culprit = finding.culprit
            suffix = grouping.digest(finding.origin, culprit.operator, culprit.patch, culprit.after)[:4]
            yield _as_found(Cause(f"{whole.id}-{suffix}", grouping.summary_of(tests[0]), tests), finding)
    if left:
        for_the_rest = next((finding for finding in found if not finding.tests), Finding(whole.id))
        yield _as_found(replace(whole, tests=list(left.values())), for_the_rest)


def _as_found(cause: Cause, finding: Finding) -> Cause:
    tests = sorted(cause.tests, key=lambda test: key_of(test) not in finding.tried[:1])
    cause = replace(cause, tests=tests, onset=finding.onset)
    if finding.origin == "unknown" or (finding.origin == cause.origin and finding.culprit == Culprit()):
        return cause
    return replace(cause, origin=finding.origin, culprit=finding.culprit)
