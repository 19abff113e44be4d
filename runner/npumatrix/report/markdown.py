"""The table as Markdown."""

import html
import re
from collections.abc import Iterable, Sequence

from npumatrix.report import wording
from npumatrix.text import counted, one_line
from npumatrix.verdict import causes
from npumatrix.verdict.table import Table

# GitHub takes 1 MiB of job summary.
_MOST_ITEMS, _MOST_TESTS = 50, 10


def text(raw: str) -> str:
    """Inert in a table cell, a list or a paragraph: no markup, links or mentions."""
    escaped = re.sub(r"[\\`*\[\]|~#$!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", html.escape(one_line(raw), quote=False))
    return escaped.replace("@", "@<!-- -->").replace("://", "\\://")


def code(raw: str) -> str:
    return f"`{raw}`" if re.fullmatch(r"[\w./:+=, \[\]-]+", raw) else text(raw)


def block(raw: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", raw)), default=0))
    return f"{fence}\n{one_line(raw)}\n{fence}"


def grid(rows: Iterable[Sequence[str]], headers: Sequence[str]) -> str:
    """Not padded as tabulate would: thousands of rows must fit a job summary."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [headers, ["---"] * len(headers), *rows])


def bullets(title: str, items: Sequence[str], most: int = _MOST_ITEMS) -> list[str]:
    more = [f"... and {len(items) - most} more"] if len(items) > most else []
    return [title, "\n".join(f"- {item}" for item in [*items[:most], *more])] if items else []


def render(table: Table) -> str:
    run = table.run
    parts = [
        f"# npumatrix run {text(run.header.id)}",
        f"**{text(wording.verdict(run))}. {text(wording.banner(run))}.**",
    ]
    parts += bullets("Why it is incomplete:", [text(wording.sentence(problem)) for problem in run.problems])
    parts += matrix(table)
    parts += bullets("## Tests", [text(f"{env}: {wording.tally(counts)}") for env, counts in run.counts.items()])
    notes = [f"{wording.naming(cells)}: {reason}" for reason, cells in wording.reasons(table).items()]
    parts += bullets("## Notes", [text(note) for note in [*map(wording.sentence, table.warnings), *notes]])
    for number, cause in enumerate(causes.group(run.troubled)[:_MOST_ITEMS], 1):
        title = f"## Problem {number}, {counted(len(cause.tests), 'result')}: {text(cause.summary)}"
        parts += bullets(title, [f"{text(t.env)}: {code(t.id)} ({t.outcome})" for t in cause.tests], _MOST_TESTS)
        if command := wording.reproduce(run, cause.tests[0]):
            parts.append(block(command))
    return "\n\n".join(parts) + "\n"


def matrix(table: Table) -> list[str]:
    rows = [[code(api), *map(wording.label, row.values())] for api, row in wording.shown_rows(table).items()]
    drawn = grid(rows, ["API", *(text(wording.heading(table.run, env)) for env in table.envs)])
    return [drawn, *wording.legend(drawn)]
