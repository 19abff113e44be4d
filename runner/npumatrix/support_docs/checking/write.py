"""Writes a run's results into a checkout's support docs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from npumatrix.base import files
from npumatrix.base.errors import UsageError
from npumatrix.messages.planning import listed
from npumatrix.support_docs.checking.check import read_version
from npumatrix.support_docs.checking.evidence import MeasuredEnv, measure
from npumatrix.support_docs.pages import editing, folders
from npumatrix.support_docs.pages.editing import DocsChange
from npumatrix.support_docs.pages.entries import encode
from npumatrix.verdict.cells import words
from npumatrix.verdict.cells.cell import Cell

_WHY_UNSETTLED = {
    words.UNCHECKED: "no test was shown to notice a wrong result",
    words.IN_DOUBT: "a test that called them failed",
    words.RAISES: "their tests only check errors, and no suite lists them in `unsupported`",
}


@dataclass
class DocsUpdate:
    # The run was simulated, so the changes were worked out but not written.
    is_preview: bool
    # One line for each environment that was left out, and for the APIs that were left as they are, with the reason.
    left_out: list[str] = field(default_factory=list)
    # Environment -> its changes.
    changes: dict[str, list[DocsChange]] = field(default_factory=dict)
    written: list[Path] = field(default_factory=list)


def write(columns: Sequence[MeasuredEnv], root: Path, exempt: Sequence[str] = ()) -> DocsUpdate:
    """Bring the docs below `root` up to date. If any environment was simulated, nothing is written."""
    outcome = DocsUpdate(is_preview=any(column.simulated for column in columns))
    _require_one_column_per_folder(columns, root)
    texts: dict[Path, str] = {}
    for column in columns:
        docs = read_version(root, column.torch)
        if docs is None:
            outcome.left_out.append(f"{column.env}: left out, because this version has no docs folder")
        elif not column.chips:
            outcome.left_out.append(f"{column.env}: left out, because nothing was measured on an NPU")
        elif column.hardware is None:
            outcome.left_out.append(
                f"{column.env}: left out, because the docs have no single hardware type that matches {column.chips}"
            )
        else:
            cells = column.cells_needing_docs(exempt)
            measurements = {cell.api: measure(cell, column.why_incomplete(cell)) for cell in cells}
            revision = editing.revise(docs, measurements, column.hardware)
            outcome.changes[column.env] = revision.changes
            outcome.left_out += _unsettled(column.env, cells)
            texts |= revision.texts
    if not outcome.is_preview:
        for path, text in texts.items():
            files.update(path, encode(text))
            outcome.written.append(path)
    return outcome


def _unsettled(env: str, cells: Sequence[Cell]) -> Iterator[str]:
    """Say why APIs whose tests passed have changed nothing."""
    for word, why in _WHY_UNSETTLED.items():
        if apis := [cell.api for cell in cells if cell.word == word]:
            yield f"{env}: left as they are, because {why}: {listed(apis)}"


def _require_one_column_per_folder(columns: Sequence[MeasuredEnv], root: Path) -> None:
    users: dict[Path, str] = {}
    for column in columns:
        folder = folders.version_folder(root, column.torch)
        if folder is None or not column.chips:
            continue
        if folder in users:
            raise UsageError(
                "{user} and {env} would both write {name}. Choose one with --env.",
                user=users[folder],
                env=column.env,
                name=folder.name,
            )
        users[folder] = column.env
