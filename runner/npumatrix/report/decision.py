"""The answer of a sign-off, on one screen."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from npumatrix.base.text import headline, one_line
from npumatrix.messages import parts
from npumatrix.messages.translation import tr, tr_later
from npumatrix.report import wording
from npumatrix.verdict.changes.surroundings import SHORT
from npumatrix.verdict.release import bundle
from npumatrix.verdict.release.scope import ColumnScope
from npumatrix.verdict.release.signoff import Decision

_MOST_REFUSALS = 10
_MOST_OTHERS = 3
_MOST_COLUMNS = 6
_LONGEST_LINE = 240


def render(decision: Decision, *, everything: bool = False) -> str:
    """Return the scope, the reasons and the answer. Long lists are cut short, unless `everything` is asked for."""
    lines = []
    if decision.rehearsal:
        lines.append(tr("REHEARSAL: this is not a sign-off, and is no evidence about the NPU."))
    columns = decision.scope if everything else decision.scope[:_MOST_COLUMNS]
    for column in columns:
        lines += _scope(column)
    if left_out := len(decision.scope) - len(columns):
        lines.append(tr("... and {more}; --all lists them", more=parts.MORE_ENVIRONMENTS.of(left_out)))
    lines.append(_summary(decision))

    for title, texts, most in (
        (tr("warning"), decision.warnings, _MOST_OTHERS),
        (tr("note"), decision.notes, _MOST_OTHERS),
        (tr("waived"), decision.waived, _MOST_OTHERS),
        (tr("accepted"), decision.accepted, None),
        (tr("no"), decision.refusals if everything else _each_kind_first(decision), _MOST_REFUSALS),
    ):
        items = [str(decision.messages.get(text, text)) for text in texts]
        for item in items if everything or most is None else _shortened(items, most):
            lines.append(parts.titled(title, item))
    if decision.to_accept:
        options = " ".join(f"--accept {name}" for name in decision.to_accept)
        lines.append(
            tr("What was tested differs from what will be released. To accept that: {options}", options=options)
        )
    return "\n".join(map(one_line, [*lines, *_answer(decision)]))


def _scope(column: ColumnScope) -> Iterator[str]:
    device = tr("SIMULATED") if column.device == "sim" else column.device.upper()
    where = [device, *column.chips, *(f"CANN {version}" for version in column.cann)]
    wheel = tr("no torch_npu")
    if column.wheel:
        version, commit = parts.with_and(column.wheel), wording.some_commits(column.wheel_commit)
        wheel = tr("wheel torch_npu {version}, built from {commit}", version=version, commit=commit)
    yield parts.titled(f"{column.env} ({', '.join(where)})", wheel)

    sources = []
    for name, commit in column.commits.items():
        sources.append(f"{name} {commit[:SHORT]}" if commit else tr("{source} (uncommitted)", source=name))
    tested = [tr("tests from {sources}", sources=", ".join(sources) or tr("no source"))]
    if column.wheel_differs:
        tested.append(tr("the wheel is what was tested, not that commit's code"))
    yield f"  {parts.with_semicolons(tested)}"

    grades = parts.with_commas(wording.how_many(count, grade) for grade, count in column.grades.items())
    tests = [wording.tally(Counter(column.tests))]
    if not column.tests.get("skipped"):
        tests.append(wording.how_many(0, "skipped"))
    yield "  " + tr("APIs by grade: {grades}. Tests: {tests}.", grades=grades, tests=parts.with_commas(tests))


def _summary(decision: Decision) -> str:
    waived = wording.how_many(len(decision.waived), "waived")
    counts = [waived, parts.WARNINGS.of(len(decision.warnings)), parts.NOTES.of(len(decision.notes))]
    said = [parts.titled(tr("In all"), parts.with_commas(counts))]
    if decision.since:
        said.append(tr("Compared with run {run}", run=decision.since))
    return parts.sentences(*said)


def _each_kind_first(decision: Decision) -> list[str]:
    """Order the refusals so that a thousand of one kind do not push the only one of another off the screen."""
    by_code = defaultdict(list)
    for code, refusal in zip_longest(decision.codes, decision.refusals):
        by_code[code].append(refusal)
    ordered: list[str] = []
    for one_of_each in zip_longest(*by_code.values()):
        ordered += filter(None, one_of_each)
    return ordered


def _shortened(items: Sequence[str], most: int) -> Iterator[str]:
    # A line that says "1 more" would take the room of that one.
    shown = items if len(items) <= most + 1 else items[:most]
    for item in shown:
        yield headline(one_line(item), _LONGEST_LINE)
    if left_out := len(items) - len(shown):
        yield tr("... and {count} more; --all lists them", count=left_out)


def _answer(decision: Decision) -> Iterator[str]:
    if decision.rehearsal and decision.passed:
        answer = tr_later(
            "REHEARSAL PASSED: run {run} on {envs} meets every rule but that of real hardware. It is not a sign-off."
        )
    elif decision.rehearsal:
        answer = tr_later("REHEARSAL FAILED: run {run} on {envs} would be refused, for {reasons}.")
    elif decision.passed:
        answer = tr_later("YES: run {run} on {envs} is signed off.")
    else:
        answer = tr_later("NO: run {run} on {envs} is refused, for {reasons}.")
    yield tr(answer, run=decision.run, envs=", ".join(decision.envs), reasons=parts.REASONS.of(len(decision.refusals)))
    if decision.passed and decision.accepted:
        yield tr("What was tested differs from what will be released, as accepted above.")
    if decision.bundle:
        yield parts.titled(tr("Rehearsal bundle") if decision.rehearsal else tr("Bundle"), decision.bundle)
        yield _digest(decision.digest, decision.rehearsal)


def of_bundle(path: Path, faults: Sequence[str], digest: str, *, rehearsal: bool) -> str:
    """Return the answer of `--verify`: a bundle's faults, or its digest. `rehearsal` is what it was checked as."""
    if faults and not bundle.is_rehearsal(path):
        lines = [*faults, tr("{bundle} is NOT as it was signed off.", bundle=path)]
    elif faults and rehearsal:
        lines = [*faults, tr("{bundle} is NOT as it was rehearsed.", bundle=path)]
    elif faults:
        lines = [*faults, tr("{bundle} is NOT a sign-off.", bundle=path)]
    elif rehearsal:
        lines = [tr("{bundle} is an unchanged REHEARSAL, and not a sign-off.", bundle=path), _digest(digest, rehearsal)]
    else:
        lines = [tr("{bundle} is intact.", bundle=path), _digest(digest, rehearsal)]
    return "\n".join(map(one_line, lines))


def _digest(digest: str, rehearsal: bool) -> str:
    return parts.titled(tr("Rehearsal digest") if rehearsal else tr("Digest"), digest)
