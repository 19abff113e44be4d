"""A project: its matrix file, its results folder and its secrets. The command line and the Python API share it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from npumatrix.base import files, redaction
from npumatrix.base.errors import UsageError

if TYPE_CHECKING:
    from npumatrix.config.models import Config

PathLike = str | os.PathLike[str]
_MATRIX = "matrix.toml"
_RESULTS = "results"


@dataclass(frozen=True)
class Project:
    # What -c and --results name, if they are given.
    named_matrix: Path | None = None
    named_results: Path | None = None

    @classmethod
    def of(cls, config: PathLike | None = None, results: PathLike | None = None) -> Self:
        """Return the project that the arguments of a function of the Python API name."""
        return cls(optional_path("config", config), optional_path("results", results))

    @property
    def matrix_file(self) -> Path:
        return self.named_matrix or Path(_MATRIX)

    @property
    def results_folder(self) -> Path:
        return self.named_results or self.matrix_file.parent / _RESULTS

    @property
    def has_matrix(self) -> bool:
        """Whether a matrix was named, or the current folder has one."""
        return self.named_matrix is not None or self.matrix_file.exists()

    def load_matrix(self, *, or_default: bool = False) -> "Config":
        """Load the matrix, and hide its secrets from now on.

        With `or_default`, a folder that has none, such as a torch_npu checkout, gets the default pairs.
        """
        from npumatrix.config.load import load  # pydantic is slow to import, and reading a run does not need it

        is_default = or_default and not self.has_matrix
        matrix = load(files.shipped(_MATRIX) if is_default else self.matrix_file)
        for variables in matrix.variables():
            redaction.learn(variables)
        locations = [source.git or "" for source in matrix.source.values()]
        for env in matrix.env.values():
            locations += [*env.packages, env.torch_npu or ""]
        redaction.learn({"URLS": " ".join(locations)})
        return matrix


def optional_path(argument: str, path: PathLike | None) -> Path | None:
    """Return an argument of the Python API as a path."""
    refuse_empty(**{argument: path})
    return None if path is None else Path(path)


def refuse_empty(**arguments: object) -> None:
    """Refuse an empty string or list. It comes from a variable that was not set, and must not mean the default."""
    for name, value in arguments.items():
        if value in ([], ()) or (isinstance(value, str) and not value.strip()):
            raise UsageError("{name} is empty. Give it a value, or leave it out.", name=name)
