"""Finding the matrix that a stored run came from, as it is today."""

from collections.abc import Iterator
from pathlib import Path

from npumatrix.base import redaction
from npumatrix.config import toml
from npumatrix.config.models import Config
from npumatrix.config.project import Project
from npumatrix.messages import Message
from npumatrix.messages import signoff as messages
from npumatrix.store.results import matrix_file_of
from npumatrix.store.run import Run


def matrix_of(run: Run, named: Path | None) -> Config | None:
    """Load the file that the user named or else the run's own, which may have moved with its results folder."""
    file = named or matrix_file_of(run.header, run.folder)
    if file is None and (in_current_folder := Path(Path(run.header.config).name)).is_file():
        file = in_current_folder
    return Project(file).load_matrix() if file else None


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
    redact = redaction.redactor()
    found = {"matrix.toml": redact(toml.read_text(matrix.file))}
    for number, file in enumerate(matrix.files[1:], 1):
        found[f"extends/{number}/{file.name}"] = redact(toml.read_text(file))
    return found
