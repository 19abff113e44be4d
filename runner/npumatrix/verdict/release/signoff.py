"""Yes or no to a release, with every reason. `evidence` has the rules; this module applies waivers to them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from npumatrix.base.errors import Exit
from npumatrix.messages import Message, parts
from npumatrix.messages import results as run_messages
from npumatrix.messages import signoff as messages
from npumatrix.store.events import WaiverRecord
from npumatrix.verdict import globs, status
from npumatrix.verdict.cells import proof
from npumatrix.verdict.cells.table import Cell, Table
from npumatrix.verdict.changes import diff
from npumatrix.verdict.release import consistency, evidence
from npumatrix.verdict.release.evidence import Commits
from npumatrix.verdict.release.scope import ColumnScope, scope_of
from npumatrix.verdict.waivers.known import Known
from npumatrix.verdict.waivers.waivers_file import Waiver, describe, holds_on


@dataclass
class Decision:
    """The answer of a sign-off, or of its rehearsal."""

    envs: Sequence[str]
    refusals: list[str] = field(default_factory=list)
    waived: list[str] = field(default_factory=list)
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


def decide(
    table: Table,
    envs: Sequence[str],
    waivers: Sequence[Waiver],
    commits: Commits,
    today: date,
    *,
    rehearsal: bool = False,
    since: Table | None = None,
    other_faults: Iterable[Message] = (),
) -> Decision:
    """Apply every rule of sign-off to some of a run's environments.

    A `rehearsal` leaves out only the rule that the hardware be real. `since` is the last release. `other_faults` are
    those that the caller found outside the run, such as in its matrix.
    """
    run = table.run
    present = [env for env in envs if env in table.envs]
    decision = Decision(envs, run=run.header.id, rehearsal=rehearsal)
    decision.scope = [scope_of(table, env) for env in present]
    for warning in table.warnings:
        if warning.env in ("", *envs):
            decision.add(decision.warnings, evidence.with_env(warning))
    known = Known(run, [waiver.record() for waiver in waivers], today)

    faults = [*consistency.disagreements(table), *other_faults, *evidence.faults_of_run(run, envs, known)]
    for env in envs:
        faults += evidence.faults_of_column(table, env, commits, rehearsal=rehearsal)
    faults += _faults_of_waivers(table, envs, known)
    # One uncommitted source is a fault of every column, and is said once.
    for fault in {fault.text: fault for fault in faults}.values():
        decision.refuse(fault)

    needed = _judge_cells(decision, table, present, known)
    if since:
        needed += _compare_with_release(decision, since, table, known)
    # By identity, since a waiver may list thousands of tests.
    needed_ids = set(map(id, needed))
    for waiver in _on_any(envs, known.valid):
        if id(waiver) not in needed_ids:
            decision.add(decision.notes, messages.WAIVER_UNUSED(waiver=describe(waiver)))
    for note in _notes(table, present):
        decision.add(decision.notes, note)
    return decision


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
    if waiver.message or waiver.outcome:
        return False
    if globs.has_wildcards(waiver.api):
        apis = (api for api, row in table.rows.items() if not row[table.envs[0]].is_file)
        return _matches_several_and_all(waiver.api, ((api, api) for api in apis))
    if globs.has_wildcards(waiver.test):
        return _matches_several_and_all(waiver.test, ((test.file, test.id) for test in table.run.tests))
    return False


def _matches_several_and_all(glob: str, names_in_groups: Iterable[tuple[str, str]]) -> bool:
    groups = set()
    for group, name in names_in_groups:
        if not globs.matches(glob, name):
            return False
        groups.add(group)
    return len(groups) > 1


def _judge_cells(decision: Decision, table: Table, envs: Sequence[str], known: Known) -> list[WaiverRecord]:
    """Refuse or waive each cell that falls short, and return the waivers that were needed."""
    needed = []
    listed = {env: table.run.header.apis_listed_for(env) for env in envs}
    for cell in table.cells:
        if cell.env not in envs:
            continue
        found = evidence.shortfalls(cell, is_listed=cell.api in listed[cell.env])
        if not found:
            continue
        about = {"api": cell.api, "env": cell.env, "reasons": parts.SEVERAL.of(found)}
        if used := _waivers_for(cell, known):
            waivers = parts.SEVERAL.of(list(map(describe, used)))
            decision.add(decision.waived, messages.CELL_WAIVED(**about, waivers=waivers))
            needed += used
        else:
            decision.refuse(messages.CELL_REFUSED(**about), found[0].code)
    return needed


def _waivers_for(cell: Cell, known: Known) -> list[WaiverRecord]:
    """Return the waivers that accept a cell. Those for tests do only if the other tests stand on their own."""
    if whole := known.waivers_for_row(cell.api, cell.env):
        return whole
    covered = []
    used: dict[int, WaiverRecord] = {}
    for test in cell.tests:
        if found := known.waivers_for(test, [cell.api]):
            covered.append(test)
            used.update((id(waiver), waiver) for waiver in found)
    if not covered or evidence.shortfalls(cell.without(covered), is_listed=False):
        return []
    return list(used.values())


def _compare_with_release(decision: Decision, release: Table, table: Table, known: Known) -> list[WaiverRecord]:
    """Refuse whatever `diff` would call a regression, and return the waivers that were needed."""
    decision.since = release.run.header.id
    chose_envs = not set(decision.envs) >= set(table.run.header.matrix)
    pairs = []
    for old_env, new_env in diff.pair_by_name(release, table):
        is_lost = new_env is None and not chose_envs
        if is_lost or (old_env and new_env in decision.envs):
            pairs.append((old_env, new_env))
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
    for flaw in _flaws_of_baseline(release, decision):
        decision.add(decision.notes, messages.WEAK_BASELINE(run=decision.since, flaw=flaw))
    return compared.waivers


def _flaws_of_baseline(release: Table, decision: Decision) -> Iterator[Message]:
    run = release.run
    if status.filters_of(run):
        yield messages.FLAW_FILTERED()
    if status.problems(run):
        yield messages.FLAW_INCOMPLETE()
    for env in decision.envs:
        if env not in release.envs:
            yield messages.FLAW_WITHOUT_ENV(env=env)
        elif run.header.columns[env].device == "cpu":
            yield messages.FLAW_CPU(env=env)
        elif proof.device_of(run, env) == "sim" and not decision.rehearsal:
            yield messages.FLAW_SIMULATED(env=env)


def _notes(table: Table, envs: Sequence[str]) -> Iterator[Message]:
    header = table.run.header
    if header.origin != "import" and not header.config_digest:
        yield messages.MATRIX_UNRECORDED()
    for source, repository in header.selection.sources:
        yield messages.OTHER_REPOSITORY(source=source, value=repository)
    for source, ref in header.selection.refs:
        yield messages.OTHER_REF(source=source, value=ref)
    for cell in table.cells:
        if cell.env in envs and cell.flaky > cell.recovered_crashes:
            yield messages.FLAKY(api=cell.api, env=cell.env)
