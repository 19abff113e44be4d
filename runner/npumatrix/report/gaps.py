"""The APIs that still need a test, as text or CSV."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from npumatrix.messages import parts
from npumatrix.messages.translation import tr
from npumatrix.report import wording
from npumatrix.store.run import Run
from npumatrix.verdict import status
from npumatrix.verdict.cells.gaps import Gap


def as_text(run: Run, gaps: Sequence[Gap]) -> str:
    nowhere = [gap for gap in gaps if not gap.tested_on]
    somewhere = [gap for gap in gaps if gap.tested_on]
    lines = [parts.sentences(tr("Gaps in run {run}", run=run.header.id), wording.banner(run))]
    if status.problems(run) or status.filters_of(run):
        lines.append(
            tr("The run was filtered or is incomplete, so some of these may have a test that it did not reach.")
        )
    lines += _section(tr("Documented APIs that no test of this run is about"), nowhere)
    lines += _section(tr("APIs that are tested on some branches only"), somewhere)
    return "\n".join(lines)


def as_csv(gaps: Sequence[Gap]) -> str:
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(["module", "api", "untested_on", "tested_on", "exercised", "documented_as_unsupported"])
    for gap in gaps:
        envs = [" ".join(gap.untested_on), " ".join(gap.tested_on)]
        writer.writerow([gap.module, gap.api, *envs, int(gap.exercised), int(gap.documented_as_unsupported)])
    return stream.getvalue().rstrip("\n")


def _section(title: str, gaps: Sequence[Gap]) -> Iterator[str]:
    yield f"\n{parts.titled(title, len(gaps))}"
    for module, grouped in groupby(gaps, attrgetter("module")):
        members = list(grouped)
        yield f"\n  {module} ({parts.APIS.of(len(members))})"
        yield from map(_line, members)


def _line(gap: Gap) -> str:
    remarks = []
    if gap.tested_on:
        remarks.append(
            tr(
                "tested on {some}, but not on {others}",
                some=", ".join(gap.tested_on),
                others=", ".join(gap.untested_on),
            )
        )
    if gap.exercised:
        remarks.append(tr("exercised"))
    if gap.documented_as_unsupported:
        remarks.append(tr("documented as unsupported"))
    return f"    {gap.api}  ({parts.with_semicolons(remarks)})" if remarks else f"    {gap.api}"
