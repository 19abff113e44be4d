"""The answer of a sign-off, on one screen."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from npumatrix.report import wording
from npumatrix.text import counted, headline, one_line
from npumatrix.verdict.signoff import Decision
from npumatrix.verdict.signoff_scope import ColumnScope
from npumatrix.verdict.surroundings import SHORT

_MOST_REFUSALS = 10
_MOST_OTHERS = 3
_MOST_COLUMNS = 6
_LONGEST_LINE = 240
_DEVICES = {"npu": "NPU", "cpu": "CPU", "sim": "SIMULATED"}


def render(decision: Decision, *, everything: bool = False) -> str:
    """Return the scope, the reasons and the answer. Long lists are cut short, unless `everything` is asked for."""
    lines = []
    if decision.rehearsal:
        lines.append("REHEARSAL: this is not a sign-off, and is no evidence about the NPU.")
    columns = decision.scope if everything else decision.scope[:_MOST_COLUMNS]
    for column in columns:
        lines += _scope(column)
    if len(columns) < len(decision.scope):
        lines.append(f"... and {counted(len(decision.scope) - len(columns), 'more environment')}; --all lists them")
    lines.append(_summary(decision))

    for title, items, most in (
        ("warning", decision.warnings, _MOST_OTHERS),
        ("note", decision.notes, _MOST_OTHERS),
        ("waived", decision.waived, _MOST_OTHERS),
        ("no", decision.refusals if everything else _each_kind_first(decision), _MOST_REFUSALS),
    ):
        if everything:
            lines += (f"{title}: {item}" for item in items)
        else:
            lines += _shortened(title, items, most)
    return "\n".join(map(one_line, [*lines, *_answer(decision)]))


def _scope(column: ColumnScope) -> Iterator[str]:
    where = [_DEVICES[column.device], *column.chips, *(f"CANN {version}" for version in column.cann)]
    wheel = "no torch_npu"
    if column.wheel:
        built_from = " and ".join(commit[:SHORT] for commit in column.wheel_commit) or "an unknown commit"
        wheel = f"wheel torch_npu {' and '.join(column.wheel)}, built from {built_from}"
    yield f"{column.env} ({', '.join(where)}): {wheel}"

    sources = ", ".join(f"{name} {commit[:SHORT] or '(uncommitted)'}" for name, commit in column.commits.items())
    caveat = "; the wheel is what was tested, not that commit's code" if column.wheel_differs else ""
    yield f"  tests from {sources or 'no source'}{caveat}"

    grades = ", ".join(f"{count} {grade}" for grade, count in column.grades.items())
    skips = "" if column.tests.get("skipped") else ", 0 skipped"
    yield f"  APIs by grade: {grades}. Tests: {wording.tally(Counter(column.tests))}{skips}."


def _summary(decision: Decision) -> str:
    since = f" Compared with run {decision.since}." if decision.since else ""
    counts = [f"{len(decision.waived)} waived", counted(len(decision.warnings), "warning")]
    return f"In all: {', '.join(counts)}, {counted(len(decision.notes), 'note')}.{since}"


def _each_kind_first(decision: Decision) -> list[str]:
    """Order the refusals so that a thousand of one kind do not push the only one of another off the screen."""
    by_code = defaultdict(list)
    for code, refusal in zip_longest(decision.codes, decision.refusals):
        by_code[code].append(refusal)
    ordered: list[str] = []
    for one_of_each in zip_longest(*by_code.values()):
        ordered += filter(None, one_of_each)
    return ordered


def _shortened(title: str, items: Sequence[str], most: int) -> Iterator[str]:
    # A line that says "1 more" would take the room of that one.
    shown = items if len(items) <= most + 1 else items[:most]
    for item in shown:
        yield f"{title}: {headline(one_line(item), _LONGEST_LINE)}"
    if len(shown) < len(items):
        yield f"{title}: ... and {len(items) - len(shown)} more; --all lists them"


def _answer(decision: Decision) -> Iterator[str]:
    subject = f"run {decision.run} on {', '.join(decision.envs)}"
    reasons = counted(len(decision.refusals), "reason")
    if decision.rehearsal and decision.passed:
        yield f"REHEARSAL PASSED: {subject} meets every rule but that of real hardware. It is not a sign-off."
    elif decision.rehearsal:
        yield f"REHEARSAL FAILED: {subject} would be refused, for {reasons}."
    elif decision.passed:
        yield f"YES: {subject} is signed off."
    else:
        yield f"NO: {subject} is refused, for {reasons}."
    if decision.bundle:
        yield f"{'Rehearsal bundle' if decision.rehearsal else 'Bundle'}: {decision.bundle}"
        yield f"{'Rehearsal digest' if decision.rehearsal else 'Digest'}: {decision.digest}"
