"""The table as Markdown."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from npumatrix.base.text import one_line
from npumatrix.messages import parts
from npumatrix.messages.translation import tr
from npumatrix.report import wording
from npumatrix.report.contents import Contents, Grid, at_most
from npumatrix.verdict.cells.table import Table

# GitHub takes 1 MiB of job summary.
_MOST_ITEMS = 50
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
    most = contents.limits.notes
    paragraphs = [
        "# " + tr("npumatrix run {run}", run=text(run.header.id)),
        f"**{text(parts.sentences(wording.verdict(run), wording.banner(run)))}**",
    ]
    if doubts := wording.doubts(table):
        paragraphs.append(text(parts.sentences(doubts)))
    paragraphs += text_bullets(tr("Why it is incomplete:"), contents.problems, most)
    paragraphs += map(text_grid, filter(None, [contents.totals_by_env, contents.totals_by_module]))
    paragraphs += text_bullets(tr("Operators most likely at fault:"), map(wording.suspicion, contents.suspects), most)
    paragraphs += rows_of(contents)
    paragraphs += text_bullets(tr("## What was tested"), contents.wheels)
    tallies = [parts.titled(env, wording.tally(counts)) for env, counts in run.counts.items()]
    paragraphs += text_bullets(tr("## Tests"), tallies)
    paragraphs += text_bullets(tr("## Warnings"), contents.warnings, most)
    paragraphs += text_bullets(tr("## Notes"), contents.notes, most)
    paragraphs += text_bullets(tr("## Waivers"), contents.waiver_notices, most)
    paragraphs += _failures(contents)
    return "\n\n".join(paragraphs) + "\n"


def rows_of(contents: Contents) -> list[str]:
    rows = []
    for api, row in contents.rows.items():
        rows.append([code(api), *map(contents.label, row.values())])
    paragraphs = [grid(rows, ["API", *map(text, contents.headings)])] if rows else []
    if contents.rows_left_out:
        paragraphs.append(contents.rows_left_out)
    return paragraphs + contents.legend


def _failures(contents: Contents) -> Iterator[str]:
    limits = contents.limits
    for number, cause in enumerate(contents.new_causes[: limits.causes], 1):
        results = parts.RESULTS.of(len(cause.tests))
        title = tr("## Problem {number}, {results}: {cause}", number=number, results=results, cause=text(cause.summary))
        tests = [f"{text(test.env)}: {code(test.id)} ({tr(test.outcome)})" for test in cause.tests]
        yield from bullets(title, tests, limits.tests_per_cause)
        if command := wording.reproduce(contents.run, cause.tests[0]):
            yield block(command)
    if len(contents.new_causes) > limits.causes:
        yield tr("report.html has {more}.", more=parts.MORE_PROBLEMS.of(len(contents.new_causes) - limits.causes))
    known = [parts.titled(parts.RESULTS.of(len(cause.tests)), cause.summary) for cause in contents.known_causes]
    yield from text_bullets(tr("## Known failures"), known, limits.causes)
