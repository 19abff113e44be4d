"""Running git. A user's repository is only read, apart from the missing files that a partial clone fetches."""

import math
import os
import re
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

from npumatrix.base import tools
from npumatrix.base.errors import SetupError, suggestion
from npumatrix.messages import planning as messages
from npumatrix.messages.sources import ANOTHER_USERS_CHECKOUT

# A git hook exports these, and they would point every command at the hook's repository.
_LOCAL_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
_OUR_VARIABLES = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "GIT_LFS_SKIP_SMUDGE": "1", "LC_ALL": "C"}
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=")
_REFUSED_OWNER = re.compile(r"(?:dubious ownership in repository at |unsafe repository \()'(.*)'")
# Even a local command can hang: on a network file system, or when a partial clone fetches by itself.
_LOCAL_SECONDS = 600
# What the markers of a conflict call the side that is merged into.
THEIR_LABEL = "this version"


class UnknownRefError(SetupError):
    """A repository was reached, and has no such branch, tag or commit."""


class ForeignCheckoutError(SetupError):
    """A repository belongs to another user, and git's `safe.directory` does not name it."""


def git(folder: Path, *arguments: str, given: bytes = b"", **variables: str) -> tools.Output:
    """Run a git command that needs no server."""
    return run(folder, arguments, variables, given=given)


def run(
    folder: Path,
    arguments: Sequence[str],
    variables: dict[str, str],
    *,
    given: bytes = b"",
    timeout: float = _LOCAL_SECONDS,
    silence: float = math.inf,
) -> tools.Output:
    """Run a git command with variables or time limits of its own."""
    command = ["git", "-C", str(folder), *_NO_HOOKS, *without_foreign_filters(folder), *arguments]
    output = tools.run(command, variables=_variables() | variables, given=given, timeout=timeout, silence=silence)
    if output.status and (refusal := _REFUSED_OWNER.search(output.stderr)):
        raise ForeignCheckoutError(ANOTHER_USERS_CHECKOUT(folder=refusal[1], quoted=shlex.quote(refusal[1])))
    return output


def without_foreign_filters(folder: Path) -> list[str]:
    """Return the options that keep git from running the filter programs that another user's repository names."""
    if not folder.exists() or folder.stat().st_uid == os.geteuid():
        return []
    listing = ["git", "-C", str(folder), "config", "--local", "--includes", "--name-only", "--get-regexp", r"^filter\."]
    keys = tools.run(listing, variables=_variables(), timeout=_LOCAL_SECONDS).stdout.splitlines()
    return [word for key in keys for word in ("-c", f"{key}=")]


def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _LOCAL_VARIABLES} | _OUR_VARIABLES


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


def merge_with_markers(base: bytes, mine: bytes, theirs: bytes, *, showing_base: bool = False) -> tuple[bytes, bool]:
    """Return a text with both sides' changes from `base`, and whether they conflict. It then has git's markers."""
    sides = {THEIR_LABEL: theirs, "base": base, "my change": mine}
    with tempfile.TemporaryDirectory(prefix="npumatrix-merge-") as folder:
        for name, content in sides.items():
            Path(folder, name).write_bytes(content)
        output = git(Path(folder), "merge-file", "--stdout", "--diff3" if showing_base else "--no-diff3", *sides)
    return os.fsencode(output.stdout), bool(output.status)
