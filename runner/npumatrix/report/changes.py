"""A diff, for a terminal or for a job summary."""

import json

from npumatrix.report import markdown, terminal
from npumatrix.verdict.diff import KINDS, LOST_PROOF, Diff

_HEADERS = ("Environment", "What", "Before", "After")
_MOST_ROWS = 200


def render(diff: Diff, form: str, preamble: list[str]) -> str:
    sections = {kind: diff.changes[kind] for kind in KINDS if diff.changes.get(kind)}
    if form == "json":
        changes = {kind: [change._asdict() for change in found] for kind, found in sections.items()}
        return json.dumps({"regressed": diff.regressed, "about": preamble, "changes": changes}, indent=1)
    parts = list(map(markdown.text, preamble)) if form == "markdown" else ["\n".join(preamble)]
    for kind, found in sections.items():
        rows = [[text or "-" for text in change] for change in found[:_MOST_ROWS]]
        if form == "markdown":
            parts += [
                f"### {kind} ({len(found)})",
                markdown.grid((list(map(markdown.text, r)) for r in rows), _HEADERS),
            ]
        else:
            parts.append(f"{kind} ({len(found)})\n{terminal.grid(rows, _HEADERS)}")
        if len(found) > _MOST_ROWS:
            parts.append("... --format json has the rest")
    calm = "No regression, but proof was lost." if LOST_PROOF in sections else "No regression."
    return "\n\n".join([*parts, "REGRESSED" if diff.regressed else calm])
