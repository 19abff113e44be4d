"""The files that `npumatrix init` starts a project with."""

import os
from pathlib import Path

import tomli

from npumatrix.base import files
from npumatrix.base.errors import UsageError

MATRIX = "matrix.toml"
_RELEASE = "release.toml"
_SUITES = "suites"
_LATEST_PAIRS = Path(__file__).with_name("latest.toml")


def write(folder: Path, *, latest: bool = False) -> list[str]:
    """Write the files, and return the names of those at the top. Nothing is written if anything would be lost."""
    top = [MATRIX, _RELEASE, "nightly.toml", "matrix.schema.json"]
    names = top + [f"{_SUITES}/{name}" for name in files.walk(files.shipped(_SUITES))]
    contents = {folder / name: files.shipped(name).read_bytes() for name in names}
    if latest:
        for name in (MATRIX, _RELEASE):
            contents[folder / name] = _with_latest_pairs(contents[folder / name].decode()).encode()
    taken = [str(path) for path, content in contents.items() if os.path.lexists(path) and not _holds(path, content)]
    if taken:
        raise UsageError(
            "{names}: already there, with other content. Nothing was written. "
            "Move the existing files away, or name another folder.",
            names=", ".join(taken),
        )
    for path, content in contents.items():
        if not path.exists():
            files.write(path, content)
    return [*top, _SUITES]


def is_untouched(file: Path) -> bool:
    """Return whether a file is one of the bundled suites, just as `init` wrote it, and so nobody's own work."""
    _, found, below = file.as_posix().rpartition(f"/{_SUITES}/")
    shipped = files.shipped(_SUITES) / below
    if not found or not shipped.is_file():
        return False
    # In a checkout of npumatrix itself, the bundled suites are somebody's work.
    if shipped == file and not shipped.is_relative_to(Path(files.__file__).parent.parent):
        return False
    return _holds(file, shipped.read_bytes())


def _holds(file: Path, content: bytes) -> bool:
    return file.is_file() and file.read_bytes() == content


def _with_latest_pairs(matrix: str) -> str:
    """Replace a matrix's environments, and keep each suite on the versions of torch that it had."""
    pairs = _LATEST_PAIRS.read_text(encoding="utf-8")
    old, new = tomli.loads(matrix)["env"], tomli.loads(pairs)["env"]
    name_by_torch = {env["torch"]: name for name, env in new.items()}
    before = matrix[: matrix.index("[env.")]
    after = matrix[matrix.index("[source.") :]
    for name, env in old.items():
        after = after.replace(f'"{name}"', f'"{name_by_torch[env["torch"]]}"')
    return f"{before}{pairs}\n{after}"
