"""Commands for the reader to type, which still work when they are broken over several lines."""

import os
import shlex
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from npumatrix.base.layout import Screen, start_of, width_of
from npumatrix.base.text import one_line

_CONTINUED = " \\"
_INDENT = "      "


def about(folder: Path, command: str) -> str:
    """Return a command about a run, which is named unless it is the one that commands take by default."""
    is_default = Path("results/latest").resolve() == folder.resolve()
    return command if is_default else f"{command} {shlex.quote(shortest(folder))}"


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
