"""A diff, for a terminal, for a job summary or for a program."""

import json
from collections.abc import Sequence

from npumatrix.base import layout
from npumatrix.base.errors import Exit
from npumatrix.base.text import one_line
from npumatrix.messages import parts
from npumatrix.messages.translation import tr, tr_later
from npumatrix.report import markdown, wording
from npumatrix.store.run import Run
from npumatrix.verdict.cells import proof
from npumatrix.verdict.changes.diff import BAD_KINDS, EVERY_TEST, KINDS, SURROUNDINGS, WAIVED, Change, Diff

_HEADERS = (tr_later("Environment"), tr_later("What"), tr_later("Before"), tr_later("After"))
_MOST_ROWS = 200
# Of the kinds that ask nothing of the reader, and of notes.
_MOST_QUIET_ROWS = 20
_THE_REST = tr_later("... --format json has the rest")


def about(diff: Diff) -> list[str]:
    """Return a line on each of the two runs."""
    lines = []
    for side, run in ((tr("Old"), diff.old), (tr("New"), diff.new)):
        if run:
            said = parts.sentences(run.header.id, wording.verdict(run), wording.banner(run))
            lines.append(one_line(parts.titled(side, said)))
    return lines


def render(diff: Diff, form: str, preamble: list[str]) -> str:
    """Return a diff as "table", "markdown" or "json", below the lines of `preamble`."""
    if form == "json":
        return _as_json(diff, preamble)
    paragraphs = _paragraphs(preamble, form)
    for kind in KINDS:
        if found := diff.changes.get(kind):
            paragraphs += _section(kind, found, form)
    remarks = [parts.titled(tr("incomplete"), wording.sentence(problem)) for problem in diff.problems]
    remarks += [parts.titled(tr("note"), wording.sentence(note)) for note in diff.notes[:_MOST_QUIET_ROWS]]
    if len(diff.notes) > _MOST_QUIET_ROWS:
        remarks.append(tr(_THE_REST))
    return "\n\n".join([*paragraphs, *_paragraphs(remarks, form), _conclusion(diff)])


def _paragraphs(lines: Sequence[str], form: str) -> list[str]:
    if form == "markdown":
        return list(map(markdown.text, lines))
    return ["\n".join(map(one_line, lines))] if lines else []


def _section(kind: str, found: Sequence[Change], form: str) -> list[str]:
    most = _MOST_ROWS if kind in (*BAD_KINDS, SURROUNDINGS) else _MOST_QUIET_ROWS
    rows = []
    for change in sorted(found, key=_widest_first)[:most]:
        rows.append([text or "-" for text in (change if kind == SURROUNDINGS else _translated(change))])
    title, headers = f"{tr(kind)} ({len(found)})", list(map(tr, _HEADERS))
    if form == "markdown":
        paragraphs = [f"### {title}", markdown.grid([list(map(markdown.text, row)) for row in rows], headers)]
    else:
        paragraphs = [f"{title}\n{layout.grid(rows, headers)}"]
    if len(found) > most:
        paragraphs.append(tr(_THE_REST))
    return paragraphs


def _translated(change: Change) -> Change:
    """Translate the statuses, outcomes and proofs in a change."""
    subject = tr(EVERY_TEST) if change.subject == EVERY_TEST else change.subject
    return Change(change.env, subject, tr(change.before), tr(change.after))


def _widest_first(change: Change) -> tuple[bool, bool]:
    """Whole environments come first, then APIs, so that a thousand tests do not push them out of sight."""
    return change.subject != EVERY_TEST, "::" in change.subject


def _conclusion(diff: Diff) -> str:
    if diff.regressed:
        return tr("REGRESSED, and the new run is INCOMPLETE") if diff.problems else tr("REGRESSED")
    if diff.exit_status == Exit.INCOMPLETE:
        return tr("INCOMPLETE: the new run cannot show that nothing regressed.")
    if diff.changes.get(WAIVED):
        return tr("No regression, apart from those that are waived.")
    return tr("No regression.")


def _as_json(diff: Diff, preamble: list[str]) -> str:
    document = {
        "regressed": diff.regressed,
        "exit_status": int(diff.exit_status),
        "about": preamble,
        "old": _side(diff.old),
        "new": _side(diff.new),
        "problems": [{"env": each.env, "code": each.code, "text": each.text} for each in diff.problems],
        "notes": [{"env": each.env, "code": each.code, "text": each.text} for each in diff.notes],
        "kinds": {key: _records(found) for key, found in diff.by_key.items()},
        "changes": {kind: _records(diff.changes[kind]) for kind in KINDS if diff.changes.get(kind)},
    }
    return json.dumps(document, indent=1)


def _records(found: Sequence[Change]) -> list[dict[str, str]]:
    return [change._asdict() for change in found]


def _side(run: Run | None) -> dict[str, object] | None:
    if run is None:
        return None
    return {"run": run.header.id, "devices": {env: proof.device_of(run, env) for env in run.header.columns}}
