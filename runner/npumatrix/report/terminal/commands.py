"""Commands for the reader to type, which still work when they are broken over several lines."""

import os
import shlex
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from npumatrix.base.layout import Screen, start_of, width_of
from npumatrix.base.text import one_line
from npumatrix.report.contents import Contents
from npumatrix.store import findings
from npumatrix.store.run import Run

_CONTINUED = " \\"
_INDENT = "      "


def what_next(contents: Contents) -> str:
    """Return the command that takes the reader further. Empty if there is none, or if a cause already has it."""
    run, causes = contents.run, contents.open_causes
    if run.header.origin == "run" and (run.left_out or not run.finished):
        return _about(run, "run", "--resume")
    if causes:
        if contents.is_of_one_file or not causes[0].tests[0].failed:
            return ""
        is_triaged = any(finding.tried for finding in findings.read(run.folder))
        is_unsorted = any(cause.origin == "unknown" for cause in causes) and not is_triaged
        if is_unsorted and run.header.origin != "import":
            return _about(run, "triage")
        _, first_listed = next(contents.under_headings(causes))
        return _about(run, "explain", first_listed[0].id)
    doubtful = [cell for cell in contents.table.cells if cell.status == "unproven" and not cell.is_file]
    if doubtful:
        return _about(run, "explain", max(doubtful, key=lambda cell: cell.word.urgency).api)
    if _could_be_simulated(run):
        return f"{run.header.command} --device sim"
    return ""


def _about(run: Run, *words: str) -> str:
    """Return a command about a run, which is named unless it is the one that commands take by default."""
    is_default = Path("results/latest").resolve() == run.folder.resolve()
    return shlex.join(["npumatrix", *words, *([] if is_default else [shortest(run.folder)])])


def _could_be_simulated(run: Run) -> bool:
    header = run.header
    is_on_cpu_for_want_of_a_chip = not header.selection.device and not header.selection.rerun_of
    has_only_cpu = all(column.device == "cpu" and column.torch_npu for column in header.columns.values())
    return header.command.startswith("npumatrix run") and is_on_cpu_for_want_of_a_chip and has_only_cpu


def shortest(path: Path) -> str:
    return min(str(path), os.path.relpath(path), key=len)


def lines(prompt: str, command: str, screen: Screen) -> Iterator[str]:
    words = _as_typed_here(shlex.split(command))
    if not screen.columns:
        yield prompt + one_line(shlex.join(words))
        return
    room = screen.columns - len(_CONTINUED)
    line = prompt + words[0]
    for word, following in pairwise([*words[1:], ""]):
        quoted = one_line(shlex.quote(word))
        # An option stays beside its value.
        value = f" {following}" if word.startswith("-") else ""
        if width_of(f"{line} {quoted}{value}") <= room:
            line += f" {quoted}"
            continue
        yield line + _CONTINUED
        line = _INDENT
        # A word that is wider than the terminal goes on at the very start of the next line.
        while width_of(line + one_line(shlex.quote(word))) > room:
            piece = _start_that_fits(word, room - len(line))
            yield f"{line}{one_line(shlex.quote(piece))}\\"
            line, word = "", word[len(piece) :]
        line += one_line(shlex.quote(word))
    yield line


def _start_that_fits(word: str, room: int) -> str:
    piece = start_of(word, room)
    while width_of(one_line(shlex.quote(piece))) > room:
        piece = piece[:-1]
    return piece


def _as_typed_here(words: list[str]) -> list[str]:
    """Shorten the matrix's path, or leave it out if it is the one that this folder's commands take by default."""
    if "-c" in words[:3]:
        place = words.index("-c")
        matrix = shortest(Path(words[place + 1]))
        words[place : place + 2] = [] if matrix == "matrix.toml" else ["-c", matrix]
    return words
