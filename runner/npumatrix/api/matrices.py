"""Finding the matrix that a stored run came from, as it is today."""

import os
from collections.abc import Iterator
from pathlib import Path

from npumatrix.base.text import Redactor
from npumatrix.config import toml
from npumatrix.config.load import load
from npumatrix.config.models import Config
from npumatrix.messages import Message
from npumatrix.messages import signoff as messages
from npumatrix.store.run import Run


def matrix_of(run: Run, named: Path | None) -> Config | None:
    """Load the file that the user named or else the run's own, which may have moved with its results folder."""
    if named:
        return load(named)
    if not run.header.config:
        return None
    recorded = Path(run.header.config)
    for file in (recorded, run.folder.parent.parent / recorded.name, Path(recorded.name)):
        if file.is_file():
            return load(file)
    return None


def faults(run: Run, matrix: Config | None) -> Iterator[Message]:
    """Yield why the run cannot stand for today's matrix. The first release recorded no digest to compare."""
    if not run.header.config_digest:
        return
    if matrix is None:
        yield messages.MATRIX_NOT_FOUND(file=run.header.config)
    elif matrix.digest != run.header.config_digest:
        yield messages.MATRIX_CHANGED(file=matrix.file)


def texts(matrix: Config) -> dict[str, str]:
    """Return the matrix and the files that it extends, without secrets, by their names in a bundle."""
    redact = Redactor([os.environ, *matrix.variables()])
    found = {"matrix.toml": redact(toml.read_text(matrix.file))}
    for number, file in enumerate(matrix.files[1:], 1):
        found[f"extends/{number}/{file.name}"] = redact(toml.read_text(file))
    return found
