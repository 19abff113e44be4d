"""The table as Markdown."""

import html
import re
import sys
from collections.abc import Iterable, Iterator, Sequence

from npumatrix.base.text import one_line
from npumatrix.messages import parts
from npumatrix.messages.translation import tr
from npumatrix.report import notes, tasks, wording
from npumatrix.report.contents import Contents, Grid, at_most
from npumatrix.verdict import status
from npumatrix.verdict.causes.listing import causes_of
from npumatrix.verdict.cells.table import Table

# GitHub takes 1 MiB of job summary.
_MOST_ITEMS = 50
_MOST_NOTES = 10
_MOST_APIS = 6
# An underscore is markup only at the edge of a word.
_MARKUP = re.compile(r"[\\`*\[\]|~#$!]|(?<![^\W_])_|_(?![^\W_])")


def text(raw: str) -> str:
    """Make text inert in a table cell, a list or a paragraph: no markup, links or mentions."""
    escaped = _MARKUP.sub(r"\\\g<0>", html.escape(one_line(raw), quote=False))
    return escaped.replace("@", "@<!-- -->").replace("://", "\\://")


def code(raw: str) -> str:
    """Show a name as code, or as inert text if it could break out of the backticks."""
    return f"`{raw}`" if re.fullmatch(r"[\w./:+=, \[\]-]+", raw) else text(raw)


def block(raw: str) -> str:
    longest_run = max(map(len, re.findall("`+", raw)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}\n{one_line(raw)}\n{fence}"


def grid(rows: Iterable[Sequence[str]], headers: Sequence[str]) -> str:
    """Lay out a table of inert texts. It is not padded, since thousands of rows must fit a job summary."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [headers, ["---"] * len(headers), *rows])


def text_grid(counts: Grid) -> str:
    return grid([list(map(text, row)) for row in counts.rows], list(map(text, counts.headers)))


def bullets(title: str, items: Sequence[str], most: int = _MOST_ITEMS) -> list[str]:
    """Return a title and a list of inert texts, as two paragraphs. Return none if there are no items."""
    if not items:
        return []
    return [title, "\n".join(f"- {item}" for item in at_most(items, most))]


def text_bullets(title: str, items: Iterable[str], most: int = _MOST_ITEMS) -> list[str]:
    """Like `bullets`, for raw texts. Only those that are shown are escaped, since there may be thousands."""
    shown = at_most(list(items), most)
    return bullets(title, list(map(text, shown)), len(shown))


def render(table: Table, *, everything: bool = False) -> str:
    run, contents = table.run, Contents(table, everything=everything)
    most = sys.maxsize if everything else _MOST_NOTES
    paragraphs = [
        "# " + tr("npumatrix run {run}", run=text(run.header.id)),
        f"**{text(parts.sentences(wording.verdict(run), wording.banner(run)))}**",
    ]
    paragraphs += text_bullets(tr("Why it is incomplete:"), notes.merged(status.problems(run)), most)
    if contents.counts:
        paragraphs.append(text_grid(contents.counts))
    paragraphs += _tasks(contents)
    if contents.open_causes and contents.rows:
        paragraphs.append("## API")
    paragraphs += rows_of(contents)
    tallies = [parts.titled(env, wording.tally(counts)) for env, counts in run.counts.items()]
    tallies += filter(None, [notes.on_chip_time(run)])
    paragraphs += text_bullets(tr("## Tests"), [*tallies, *notes.on_skips(run, most), *notes.on_retries(run, most)])
    paragraphs += text_bullets(tr("## Warnings"), [*notes.on_wheels(run), *notes.warnings(table)], most)
    paragraphs += text_bullets(tr("## Waivers"), contents.waiver_notices, most)
    known = [parts.titled(notes.extent(cause), cause.summary) for cause in causes_of(table) if cause.is_known]
    paragraphs += text_bullets(tr("## Known failures"), known, most)
    return "\n\n".join(paragraphs) + "\n"


def rows_of(contents: Contents) -> list[str]:
    """Return the table, and the notes on its cells."""
    rows = []
    for api, row in contents.rows.items():
        rows.append([code(api), *(text(contents.word(cell)) for cell in row.values())])
    paragraphs = [grid(rows, ["API", *map(text, contents.headings)])] if rows else []
    remarks = "\n".join(f"- {text(note)}" for note in notes.on_cells(contents))
    return [*paragraphs, *filter(None, [contents.rows_left_out, remarks])]


def _tasks(contents: Contents) -> Iterator[str]:
    most = contents.limits.causes
    for heading, causes in contents.under_headings(contents.open_causes[:most]):
        yield f"## {text(heading or tr('Failures'))}"
        for cause in causes:
            extent = text(notes.extent(cause))
            names = cause.apis or list(dict.fromkeys(test.file for test in cause.tests))
            facts = [parts.titled(extent, wording.some_of(list(map(code, names)), _MOST_APIS))]
            facts += map(text, filter(None, [tasks.culprit(cause), tasks.onset(cause)]))
            yield from bullets(f"### {code(cause.id)} {text(cause.summary)}", facts)
            if command := tasks.command(contents.run, cause):
                yield block(command)
    if rest := notes.on_other_causes(contents.open_causes[most:]):
        yield text(rest)
