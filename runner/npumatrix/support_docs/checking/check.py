"""Checks a run, or a matrix, against the support docs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from npumatrix.base.errors import Exit, UsageError, require_known
from npumatrix.base.text import counted
from npumatrix.config.models import Config, split_location
from npumatrix.config.overrides import with_overrides
from npumatrix.store.attachments import CheckedDocs, DocsCheck
from npumatrix.support_docs.checking.contradictions import (
    NO_ENTRY,
    Discrepancy,
    contradictions,
    lacks_note_of_rank,
    unmentioned_limits,
)
from npumatrix.support_docs.checking.evidence import MeasuredEnv
from npumatrix.support_docs.pages import folders
from npumatrix.support_docs.pages.entries import Docs
from npumatrix.support_docs.pages.reading import read_docs
from npumatrix.verdict.cells.cell import Cell

DEFAULT_SOURCE, DEFAULT_REF = "torch_npu", "master"


@dataclass
class DocsComparison:
    # One line for each environment, on what was checked there.
    scope: list[str] = field(default_factory=list)
    findings: list[Discrepancy] = field(default_factory=list)
    checked: int = 0
    # The same, to be kept with the run.
    by_version: DocsCheck = field(default_factory=DocsCheck)

    @property
    def status(self) -> Exit:
        if self.findings:
            return Exit.FAILED
        return Exit.GOOD if self.checked else Exit.INCOMPLETE


@dataclass(frozen=True)
class Location:
    """Where a matrix keeps the docs."""

    # The matrix, with the source at the docs' ref.
    config: Config
    source: str
    folder: str


def locate(config: Config, source: str | None, ref: str | None) -> Location:
    """Return where the docs are: as the user says, or else as `[surface]` says, or else on torch_npu's master."""
    folder = ""
    if config.surface and source in (None, split_location(config.surface.docs)[0]):
        source, folder = split_location(config.surface.docs)
        ref = ref or config.surface.ref
    else:
        source, ref = source or DEFAULT_SOURCE, ref or DEFAULT_REF
    require_known("source", [source], config.source, "--source")
    if ref and config.source[source].git:
        config = with_overrides(config, refs=[(source, ref)])
    return Location(config, source, folder)


def read_version(root: Path, torch: str) -> Docs | None:
    """Return the docs of one version of torch, or None if a checkout has docs only for others."""
    if not folders.holds_docs(root):
        raise UsageError(
            "found no {names} in the checkout that should have the support docs. Check --docs or --ref.",
            names=" or ".join(folders.FOLDERS),
        )
    folder = folders.version_folder(root, torch)
    return None if folder is None else read_docs(folder)


def check(
    columns: Sequence[MeasuredEnv], root_for: Callable[[str], Path], exempt: Sequence[str] = ()
) -> DocsComparison:
    """Compare each environment with its version's docs. `root_for` gives the checkout for an environment."""
    report = DocsComparison()
    for column in columns:
        docs = read_version(root_for(column.env), column.torch)
        if docs is None:
            report.scope.append(f"{column.env}: exempt, because this version has no docs folder")
            report.by_version.versions[column.env] = None
        else:
            _check_column(column, docs, exempt, report)
    return report


def _check_column(column: MeasuredEnv, docs: Docs, exempt: Sequence[str], report: DocsComparison) -> None:
    cells = column.cells_needing_docs(exempt)
    caveat = _why_no_evidence(column)
    checked = report.by_version.versions[column.env] = CheckedDocs()
    for cell in cells:
        if not docs.entries_of(cell.api):
            report.findings.append(Discrepancy(column.env, cell.api, NO_ENTRY))
            checked.unlisted.append(cell.api)
            continue
        checked.listed.append(cell.api)
        if not caveat:
            for problem in contradictions(cell, docs.claim(cell.api, column.hardware)):
                report.findings.append(Discrepancy(column.env, cell.api, problem))
                checked.contradicted.append((cell.api, problem))
    report.checked += len(cells)

    scope = (
        f"the docs list {len(docs.apis)} APIs, among them {len(checked.listed)} of {counted(len(cells), 'public row')}"
    )
    if exempted := len(column.cells) - len(cells):
        scope += f" ({exempted} more exempt)"
    if caveat:
        scope += f"; {caveat}, so no entry is contradicted. Only missing entries were looked for"
    report.scope.append(f"{column.env}: {scope}")
    if column.simulated or not caveat:
        _check_limits(column, cells, docs, report)


def _check_limits(column: MeasuredEnv, cells: Sequence[Cell], docs: Docs, report: DocsComparison) -> None:
    """Report the limits on inputs that the docs do not mention. Those of a simulated chip are only shown."""
    limited_in_rank = 0
    for cell in cells:
        if not docs.claim(cell.api, column.hardware).supported:
            continue
        mentioned = docs.mentioned_inputs(cell.api)
        limited_in_rank += lacks_note_of_rank(cell, mentioned)
        for problem in unmentioned_limits(cell, mentioned):
            if column.simulated:
                report.scope.append(f"{column.env}: on the simulator, {cell.api}: {problem}")
            else:
                report.findings.append(Discrepancy(column.env, cell.api, problem))
    if limited_in_rank:
        apis = counted(limited_in_rank, "API")
        report.scope.append(f"{column.env}: more than 8 dimensions are refused, with no note of that, by {apis}")


def _why_no_evidence(column: MeasuredEnv) -> str:
    if column.simulated:
        return "the simulator says nothing about hardware"
    if not column.chips:
        return "not an NPU run"
    if column.hardware is None:
        return f"the docs have no single hardware type that matches {column.chips}"
    return ""
