"""report.html: one file that works offline.

All that a reader sees at first is plain HTML, from `templates/`. `scripts/` moves between the views, filters the table,
and shows the details that `packing` has compressed.
"""

from collections.abc import Iterator
from pathlib import Path

import jinja2

from npumatrix.base.text import one_line
from npumatrix.messages import parts, translation
from npumatrix.report import details, notes, tasks, wording
from npumatrix.report.contents import Contents
from npumatrix.report.page import news, overview, packing, release
from npumatrix.verdict import status
from npumatrix.verdict.causes import listing
from npumatrix.verdict.cells import totals
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.changes.history import History
from npumatrix.verdict.release.signoff import Decision


def render(table: Table, history: History, decision: Decision | None = None) -> Iterator[str]:
    """Yield the page in pieces. `decision` is that of the sign-off into whose bundle the page goes."""
    contents = Contents(table, everything=True)
    causes = listing.causes_of(table)
    changes = news.since_last_night(table, history)
    modules = overview.modules(contents, changes)
    rows = [row for module in modules for row in module.rows]
    return _template().generate(
        run=table.run,
        envs=table.envs,
        contents=contents,
        exit_status=status.exit_status(table.run).name.lower(),
        is_of_npu=overview.is_of_npu(table),
        layout=overview.layout(contents, modules),
        modules=modules,
        versions=totals.by_env(table),
        filters=overview.filters(rows),
        footnotes=overview.footnotes(contents, rows),
        answer=release.answer(table, decision),
        changes=changes,
        trends=news.trends(table, history),
        causes=causes,
        place_of_cause={cause.id: place for place, cause in enumerate(causes)},
        input_meanings={kind: translation.tr(meaning) for kind, meaning in details.INPUT_MEANINGS.items()},
        packed_rows=packing.rows(table, rows, causes, history),
        packed_causes=packing.causes(table, causes),
    )


def _template() -> jinja2.Template:
    folder = Path(__file__).parent
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder / name for name in ("templates", "styles", "scripts")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"one_line": one_line, "by_origin": listing.by_origin}
    templates.globals |= {
        "tr": translation.tr,
        "language": translation.current(),
        "parts": parts,
        "wording": wording,
        "notes": notes,
        "tasks": tasks,
        "address": overview.address,
        "STATUSES": totals.STATUSES,
        "ITEMS_PER_CHUNK": packing.ITEMS_PER_CHUNK,
    }
    return templates.get_template("page.html")
