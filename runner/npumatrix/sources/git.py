"""Running git. A user's repository is only ever read."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

from npumatrix.base import tools
from npumatrix.base.errors import SetupError, suggestion
from npumatrix.messages import planning as messages

# A git hook exports these, and they would point every command at the hook's repository.
_LOCAL_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
_OUR_VARIABLES = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "GIT_LFS_SKIP_SMUDGE": "1", "LC_ALL": "C"}
# Even a local command can hang: on a network file system, or when a partial clone fetches by itself.
_LOCAL_SECONDS = 600


class UnknownRefError(SetupError):
    """A repository was reached, and has no such branch, tag or commit."""


def git(folder: Path, *arguments: str, **variables: str) -> tools.Output:
    """Run a git command that needs no server."""
    return run(folder, arguments, variables, timeout=_LOCAL_SECONDS)


def run(
    folder: Path, arguments: Sequence[str], variables: dict[str, str], *, timeout: float, silence: float = math.inf
) -> tools.Output:
    """Run a git command with time limits of its own."""
    inherited = {name: value for name, value in os.environ.items() if name not in _LOCAL_VARIABLES}
    command = ["git", "-C", str(folder), *arguments]
    return tools.run(command, variables=inherited | _OUR_VARIABLES | variables, timeout=timeout, silence=silence)


def paths(folder: Path, command: str, *arguments: str) -> list[str]:
    """Return the lines of a command that lists files."""
    return git(folder, command, "-z", *arguments).checked(f"git {command} in {folder}").split("\0")[:-1]


def answer(folder: Path, *arguments: str) -> str:
    """Return what a command prints, or "" if it fails."""
    output = git(folder, *arguments)
    return "" if output.status else output.stdout.rstrip("\n")


def top_of(folder: Path) -> Path | None:
    """Return the top of the checkout that holds a folder."""
    top = answer(folder, "rev-parse", "--show-toplevel")
    return Path(top) if top else None


def resolve(folder: Path, revision: str) -> str:
    """Return the commit that a revision names, or "" if there is none."""
    return answer(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")


def local_commit(folder: Path, ref: str) -> str:
    """Return the commit that a ref names. Branches come before tags, and a clone's remote branches count as its own."""
    spellings = [ref] if ref.startswith("HEAD") else [f"refs/heads/{ref}", f"refs/remotes/origin/{ref}", ref]
    for spelling in spellings:
        if commit := resolve(folder, spelling):
            return commit
    refs = git(folder, "for-each-ref", "--format=%(refname:short)").checked(f"reading {folder}").split()
    raise UnknownRefError(messages.NO_LOCAL_REF(folder=folder, ref=ref, hint=suggestion(ref, refs)))
