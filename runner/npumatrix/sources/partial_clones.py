"""Completing a blobless or treeless clone. Left to itself, git opens a connection for each file that it lacks."""

from collections.abc import Collection
from pathlib import Path

from npumatrix.sources import git, remote

# The options with which git fetches missing objects itself: no ref, tag or FETCH_HEAD of the clone changes.
_FETCH = (
    *("-c", "fetch.negotiationAlgorithm=noop", "fetch", "--progress", "--filter=blob:none", "--stdin"),
    *("--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--recurse-submodules=no"),
)


def missing_from(folder: Path, commit: str) -> set[str]:
    """Return the ids of a commit's objects that a repository lacks. Nothing is fetched."""
    listing = git.git(folder, "rev-list", "--objects", "--no-walk", "--missing=print", "--quiet", commit)
    return {line[1:] for line in listing.checked(f"reading {commit}").splitlines() if line.startswith("?")}


def fetch(folder: Path, ids: Collection[str]) -> None:
    """Fetch objects over one connection, if this is a partial clone. Raise a SetupError if that fails."""
    if server := _promisor_of(folder):
        wanted = "".join(f"{each}\n" for each in ids).encode()
        arguments = (*_FETCH, "--", server)
        limits = {"timeout": remote.LONGEST_FETCH_SECONDS, "silence": remote.silent_seconds()}
        git.run(folder, arguments, {}, given=wanted, **limits).checked(f"fetching the files that {folder} lacks")


def _promisor_of(folder: Path) -> str:
    """Return the remote that has promised the objects which a clone lacks, or "" if none has."""
    keys = git.answer(folder, "config", "--name-only", "--get-regexp", r"^remote\..*\.promisor$", "true").split()
    if keys:
        return keys[0].removeprefix("remote.").removesuffix(".promisor")
    return git.answer(folder, "config", "extensions.partialClone")
