"""The APIs that still need a test, as text or CSV."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from npumatrix.messages import parts
from npumatrix.messages.translation import tr
from npumatrix.report import wording
from npumatrix.store.run import Run
from npumatrix.verdict import status
from npumatrix.verdict.cells.gaps import Gap

_CSV_COLUMNS = ("module", "api", "untested_on", "tested_on", "exercised", "documented_as_unsupported", "unchecked_on")


def as_text(run: Run, gaps: Sequence[Gap]) -> str:
    nowhere = [gap for gap in gaps if not gap.tested_on]
    somewhere = [gap for gap in gaps if gap.tested_on and gap.untested_on]
    lines = [parts.sentences(tr("Gaps in run {run}", run=run.header.id), wording.banner(run))]
    if status.problems(run) or status.filters_of(run):
        lines.append(
            tr("The run was filtered or is incomplete, so some of these may have a test that it did not reach.")
        )
    lines += _section(tr("Documented APIs that no test of this run is about"), nowhere, _remarks)
    lines += _section(tr("APIs that are tested on some branches only"), somewhere, _remarks)
    if unchecked := [gap for gap in gaps if gap.unchecked_on]:
        lines += _section(tr("APIs whose tests do not notice a wrong result"), unchecked, attrgetter("unchecked_on"))
    return "\n".join(lines)


def as_csv(gaps: Sequence[Gap]) -> str:
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(_CSV_COLUMNS)
    for gap in gaps:
        envs = [" ".join(gap.untested_on), " ".join(gap.tested_on)]
        flags = [int(gap.exercised), int(gap.documented_as_unsupported)]
        writer.writerow([gap.module, gap.api, *envs, *flags, " ".join(gap.unchecked_on)])
    return stream.getvalue().rstrip("\n")


def _section(title: str, gaps: Sequence[Gap], remarks_on: Callable[[Gap], Sequence[str]]) -> Iterator[str]:
    yield f"\n{parts.titled(title, len(gaps))}"
    for module, grouped in groupby(gaps, attrgetter("module")):
        members = list(grouped)
        yield f"\n  {module} ({parts.APIS.of(len(members))})"
        for gap in members:
            remarks = parts.with_semicolons(remarks_on(gap))
            yield f"    {gap.api}  ({remarks})" if remarks else f"    {gap.api}"


def _remarks(gap: Gap) -> list[str]:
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
    return remarks
