"""The APIs that still need a test, as text or CSV."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from npumatrix.report import wording
from npumatrix.store.run import Run
from npumatrix.text import counted
from npumatrix.verdict import status
from npumatrix.verdict.gaps import Gap


def as_text(run: Run, gaps: Sequence[Gap]) -> str:
    nowhere = [gap for gap in gaps if not gap.tested_on]
    somewhere = [gap for gap in gaps if gap.tested_on]
    lines = [f"Gaps in run {run.header.id}. {wording.banner(run)}."]
    if status.problems(run) or status.filters_of(run):
        lines.append("The run was filtered or is incomplete, so some of these may have a test that it did not reach.")
    lines += _section(f"Documented APIs that no test of this run is about: {len(nowhere)}", nowhere)
    lines += _section(f"APIs that are tested on some branches only: {len(somewhere)}", somewhere)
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
    yield f"\n{title}"
    for module, grouped in groupby(gaps, attrgetter("module")):
        members = list(grouped)
        yield f"\n  {module} ({counted(len(members), 'API')})"
        yield from map(_line, members)


def _line(gap: Gap) -> str:
    remarks = []
    if gap.tested_on:
        remarks.append(f"tested on {', '.join(gap.tested_on)}, but not on {', '.join(gap.untested_on)}")
    if gap.exercised:
        remarks.append("exercised")
    if gap.documented_as_unsupported:
        remarks.append("documented as unsupported")
    return f"    {gap.api}  ({'; '.join(remarks)})" if remarks else f"    {gap.api}"
