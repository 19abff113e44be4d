"""Running `uv pip` for one venv, on the host or in a container."""

import json
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from npumatrix.base import tools
from npumatrix.envs import mirrors

# Runs uv with these arguments, where the venv is.
Uv = Callable[[Sequence[str]], tools.Output]


def uv_binary() -> str:
    from uv import find_uv_bin

    try:
        return find_uv_bin()
    except FileNotFoundError:
        return shutil.which("uv") or "uv"


class Pip:
    """`uv pip`, for one venv, with the user's indexes."""

    def __init__(self, uv: Uv, venv: Path, project: Path) -> None:
        self._uv = uv
        self._python = ["--python", str(venv / "bin/python")]
        self._indexes = mirrors.index_options(project)

    def install(self, *arguments: str) -> tools.Output:
        return self._uv(["pip", "install", *self._python, *self._indexes, *arguments])

    def compile(self, *arguments: str) -> tools.Output:
        return self._uv(["pip", "compile", *self._python, *self._indexes, *arguments])

    def installed(self) -> tuple[str, ...]:
        """Return each package as name==version."""
        listing = self._uv(["pip", "list", *self._python, "--format=json"]).checked("listing packages")
        return tuple(f"{canonicalize_name(package['name'])}=={package['version']}" for package in json.loads(listing))
