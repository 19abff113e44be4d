"""Telling one npumatrix from another. The version number cannot, since the code changes between releases."""

import functools
from pathlib import Path

from npumatrix.base import files

_PACKAGE = Path(__file__).parent.parent
# The runner, and the simulator that it builds. Editors and tools leave other files in a checkout.
_CODE = (".py", ".cpp", ".h", ".sh", ".toml", ".csv", ".sql")


@functools.cache
def code_digest(package: Path = _PACKAGE) -> str:
    """Return the SHA-256 of this program's code. It is the same for a checkout and for the wheel built from it."""
    names = files.walk(package, skip=lambda folder: folder == package / "shipped")
    code = [name for name in names if name.endswith(_CODE) and (package / name).is_file()]
    return files.digest({name: files.file_digest(package / name) for name in code})
