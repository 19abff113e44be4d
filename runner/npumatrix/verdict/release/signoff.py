"""Yes or no to a release, with every reason.

There are three kinds of reason. Nothing lifts a fault in `evidence`, the signer can accept one of the `differences`,
and a waiver can cover a cell's shortfall or a regression.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from npumatrix.base.errors import Exit
from npumatrix.inside import patterns
from npumatrix.messages import Message, parts
from npumatrix.messages import results as run_messages
from npumatrix.messages import signoff as messages
from npumatrix.store.events import WaiverRecord
from npumatrix.verdict import status
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.changes import diff
from npumatrix.verdict.changes.surroundings import SHORT
from npumatrix.verdict.release import consistency, differences, evidence
from npumatrix.verdict.release.differences import Difference
from npumatrix.verdict.release.evidence import Commits
from npumatrix.verdict.release.scope import ColumnScope, scope_of
from npumatrix.verdict.waivers import records, shortfalls
from npumatrix.verdict.waivers.known import Known, fits
from npumatrix.verdict.waivers.records import describe, holds_on
from npumatrix.verdict.waivers.waivers_file import Waiver


@dataclass
class Decision:
    """The answer of a sign-off, or of its rehearsal."""

    envs: Sequence[str]
    refusals: list[str] = field(default_factory=list)
    waived: list[str] = field(default_factory=list)
    # How what was tested differs from what will be released, as the signer has accepted.
    accepted: list[str] = field(default_factory=list)
    # The names of the differences that refuse, for `--accept`.
    to_accept: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The code of each refusal, in the same order.
    codes: list[str] = field(default_factory=list)
    # The run's own warnings.
    warnings: list[str] = field(default_factory=list)
    scope: list[ColumnScope] = field(default_factory=list)
    run: str = ""
    # The run that this one was compared with.
    since: str = ""
    rehearsal: bool = False
    # Set once a bundle has been written.
    bundle: Path | None = None
    digest: str = ""
    # The message behind each of the English texts above, by which it can be translated.
    messages: dict[str, Message] = field(default_factory=dict, repr=False)

    @property
    def passed(self) -> bool:
        """Whether no rule refused."""
        return not self.refusals

    @property
    def granted(self) -> bool:
        """Whether the release is signed off. A rehearsal never is."""
        return self.passed and not self.rehearsal

    @property
    def exit_status(self) -> Exit:
        return Exit.GOOD if self.passed else Exit.FAILED

    def refuse(self, why: Message, code: str = "") -> None:
        self.codes.append(code or why.code)
        self.add(self.refusals, why)

    def add(self, texts: list[str], message: Message) -> None:
        """Add a message to one of this decision's lists."""
        texts.append(message.text)
        self.messages[message.text] = message


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What the signer asks about, and accepts."""

    envs: Sequence[str]
    waivers: Sequence[Waiver] = ()
    commits: Commits = ()
    # The names of differences.
    accept: Sequence[str] = ()
    # The last release.
    since: Table | None = None
    # A rehearsal leaves out only the rule that the hardware be real.
    rehearsal: bool = False


def decide(table: Table, terms: Terms, faults: Iterable[Message], found: Iterable[Difference]) -> Decision:
    """Apply every rule of sign-off. `faults` and the differences in `found` are those that lie outside the run."""
    known = Known.today(table.run, terms.waivers)
    return _decide(table, terms, known, [*consistency.disagreements(table), *faults], found)


def preview(table: Table, envs: Sequence[str] = ()) -> Decision:
    """Apply the rules that need only a run's journal and its own waivers, to `envs` or else to its whole matrix.

    A refusal here is one of sign-off. The lack of any grants nothing, since the sources and the wheel are not checked.
    """
    run = table.run
    known = status.known(run)
    if run.waived and run.waived.day != date.today():
        known = Known(run, run.waived.waivers, date.today())
    every_env = list(dict.fromkeys([*run.header.matrix, *table.envs]))
    return _decide(table, Terms(envs=envs or every_env), known, [], [])


def _decide(
    table: Table, terms: Terms, known: Known, faults: Iterable[Message], found: Iterable[Difference]
) -> Decision:
    run, envs = table.run, terms.envs
    present = [env for env in envs if env in table.envs]
    decision = Decision(envs, run=run.header.id, rehearsal=terms.rehearsal)
    decision.scope = [scope_of(table, env) for env in present]
    for warning in table.warnings:
        if warning.env in ("", *envs):
            decision.add(decision.warnings, evidence.with_env(warning))

    faults = [*faults, *evidence.faults_of_run(run, envs, known)]
    for env in envs:
        faults += evidence.faults_of_column(table, env, terms.commits, rehearsal=terms.rehearsal)
    faults += _faults_of_waivers(table, envs, known)
    # One uncommitted source is a fault of every column, and is said once.
    for fault in {fault.text: fault for fault in faults}.values():
        decision.refuse(fault)

    in_run = [difference for env in present for difference in differences.in_column(run, env)]
    of_baseline = differences.of_baseline(terms.since.run, envs, terms.rehearsal) if terms.since else ()
    _judge_differences(decision, [*found, *in_run, *of_baseline], terms)
    needed = _judge_cells(decision, table, present, known)
    if terms.since:
        needed += _compare_with_release(decision, terms.since, table, known)
    for note in (*_unneeded_waivers(table, terms, known, needed), *_notes(table, present)):
        decision.add(decision.notes, note)
    return decision


def _judge_differences(decision: Decision, found: Sequence[Difference], terms: Terms) -> None:
    by_name = {difference.name: difference for difference in found}
    for name, difference in by_name.items():
        if name in terms.accept:
            decision.add(decision.accepted, messages.ACCEPTED(what=difference.what, name=name))
        elif _is_of_a_named_commit(difference, terms.commits):
            commit = difference.commit[:SHORT]
            decision.add(decision.accepted, messages.ACCEPTED_BY_COMMIT(what=difference.what, commit=commit))
        else:
            decision.refuse(messages.DIFFERS(what=difference.what, name=name), difference.what.code)
            decision.to_accept.append(name)
    for name in terms.accept:
        if name not in by_name:
            decision.add(decision.notes, messages.ACCEPTS_NOTHING(name=name))


def _is_of_a_named_commit(difference: Difference, commits: Commits) -> bool:
    """Whoever signs a commit signs its files, wherever the branch is now and whichever server had it."""
    named = (commit for source, commit in commits if source in ("", difference.source))
    return any(evidence.same_commit(commit, difference.commit) for commit in named)


def _faults_of_waivers(table: Table, envs: Sequence[str], known: Known) -> Iterator[Message]:
    for waiver in _on_any(envs, known.expired):
        yield run_messages.WAIVER_EXPIRED(waiver=describe(waiver))
    sweeping = [waiver for waiver in known.valid if _covers_whole_table(waiver, table)]
    for waiver in _on_any(envs, known.for_everything + sweeping):
        yield messages.WAIVER_FOR_EVERYTHING(waiver=describe(waiver))


def _on_any(envs: Sequence[str], waivers: Iterable[WaiverRecord]) -> Iterator[WaiverRecord]:
    for waiver in waivers:
        if any(holds_on(waiver, env) for env in envs):
            yield waiver


def _covers_whole_table(waiver: WaiverRecord, table: Table) -> bool:
    """Whether a glob that looks narrow matches every one of the run's APIs, or every test of all its files."""
    if records.is_narrowed(waiver):
        return False
    if patterns.has_wildcards(waiver.api):
        apis = (api for api, row in table.rows.items() if not row[table.envs[0]].is_file)
        return _matches_several_and_all(waiver.api, ((api, api) for api in apis))
    if patterns.has_wildcards(waiver.test):
        return _matches_several_and_all(waiver.test, ((test.file, test.id) for test in table.run.tests))
    return False


def _matches_several_and_all(glob: str, names_in_groups: Iterable[tuple[str, str]]) -> bool:
    groups = set()
    for group, name in names_in_groups:
        if not patterns.matches(glob, name):
            return False
        groups.add(group)
    return len(groups) > 1


def _judge_cells(decision: Decision, table: Table, envs: Sequence[str], known: Known) -> list[WaiverRecord]:
    """Refuse or waive each cell that falls short, and return the waivers that were needed."""
    needed = []
    for short in shortfalls.short_cells(table, envs, known):
        needed += short.waivers
        reasons = parts.SEVERAL.of([shortfall.why for shortfall in short.left or short.found])
        about = {"api": short.cell.api, "env": short.cell.env, "reasons": reasons}
        if short.left:
            decision.refuse(messages.CELL_REFUSED(**about), short.left[0].why.code)
        else:
            waivers = parts.SEVERAL.of(list(map(describe, short.waivers)))
            decision.add(decision.waived, messages.CELL_WAIVED(**about, waivers=waivers))
    return needed


def _unneeded_waivers(table: Table, terms: Terms, known: Known, needed: list[WaiverRecord]) -> Iterator[Message]:
    """Yield a note for each waiver that nothing needs, where this sign-off has seen all that it is for."""
    run = table.run
    if status.filters_of(run) or status.problems(run, known):
        return
    # By identity, since a waiver may list thousands of tests. One whose test still ends as it says is needed.
    needed_ids = set(map(id, needed))
    for result in (test for test in known.named_in(run) if test.outcome != "passed"):
        needed_ids.update(id(waiver) for waiver in known.index.for_test(result.id, result.env) if fits(waiver, result))
    unseen = [env for env in (*run.header.matrix, *table.envs) if env not in terms.envs or env not in table.envs]
    for waiver in _on_any(terms.envs, known.valid):
        may_be_needed = any(holds_on(waiver, env) for env in unseen)
        may_be_needed |= records.is_about_a_change(waiver) and not terms.since
        if id(waiver) not in needed_ids and not may_be_needed:
            yield messages.WAIVER_UNUSED(waiver=describe(waiver))


def pairs_with_release(release: Table, table: Table, envs: Sequence[str]) -> list[diff.Pair]:
    """Return the columns to compare. One that is lost counts only when the whole matrix is signed."""
    is_whole_matrix = set(envs) >= set(table.run.header.matrix)
    pairs = diff.pair_by_name(release, table)
    return [(old, new) for old, new in pairs if old and (new in envs or (new is None and is_whole_matrix))]


def _compare_with_release(decision: Decision, release: Table, table: Table, known: Known) -> list[WaiverRecord]:
    """Refuse whatever `diff` would call a regression, and return the waivers that were needed."""
    decision.since = release.run.header.id
    pairs = pairs_with_release(release, table, decision.envs)
    compared = diff.compare(release, table, pairs, known, rehearsal=decision.rehearsal)

    for kind in (*diff.BAD_KINDS, diff.WAIVED):
        for env, subject, before, after in compared.changes[kind]:
            change = messages.WORSE_THAN_BEFORE(
                subject=subject, env=env, run=decision.since, before=before or "absent", after=after or "gone"
            )
            if kind == diff.WAIVED:
                decision.add(decision.waived, change)
            else:
                decision.refuse(change)
    return compared.waivers


def _notes(table: Table, envs: Sequence[str]) -> Iterator[Message]:
    header = table.run.header
    if header.origin != "import" and not header.config_digest:
        yield messages.MATRIX_UNRECORDED()
    for cell in table.cells:
        if cell.env in envs and cell.flaky > cell.recovered_crashes:
            yield messages.FLAKY(api=cell.api, env=cell.env)
