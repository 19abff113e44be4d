"""The only writes to the user's repository: new objects, and branches that did not exist."""

import itertools
import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from npumatrix.base.language import for_reader
from npumatrix.base.text import slug
from npumatrix.contribute.porting import change as changes
from npumatrix.contribute.porting.change import CommitRange, File
from npumatrix.sources import git, remote
from npumatrix.sources.repository import Repository

_VERSION = re.compile(r"[-_/]?v?\d+\.\d+(?:\.\d+)?")


def fetch(mine: Repository, origin: Repository, ref: str) -> str:
    """Return the commit of a version's branch, after making sure that the user's repository has it."""
    commit = origin.tip(ref)
    if git.resolve(mine.folder, commit):
        return commit
    location = origin.url or str(origin.folder)
    mine.cache.say(for_reader("fetching {ref} of {url}", ref=ref, url=location))
    # By URL and with no destination, so that no ref of the user's moves.
    options = ["--progress", "--no-tags", "--no-auto-gc", "--no-recurse-submodules", "--no-write-fetch-head"]
    if (mine.git_folder / "shallow").exists():
        options.append("--depth=1")
    arguments = ["fetch", *options, "--", location, commit]
    fetched = git.run(mine.folder, arguments, {}, timeout=remote.LONGEST_FETCH_SECONDS, silence=remote.silent_seconds())
    fetched.checked(f"fetching {ref}")
    return commit


def branch_for(change: CommitRange, ref: str, target: str, files: Mapping[str, File | None]) -> str:
    """Return a branch with a change on top of `target`.

    One that was made for the very same change is used as it is now, since its conflicts may have been resolved.
    """
    top = change.repository.folder
    origin = f"npumatrix port {change.digest[:16]}"
    name = f"{_topic(top)}-{slug(ref)}"
    for branch in itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2))):
        if not git.answer(top, "for-each-ref", f"refs/heads/{branch}"):
            break
        if origin in git.answer(top, "reflog", "--format=%gs", f"refs/heads/{branch}", "--").splitlines():
            return branch
    commit = changes.commit(top, _tree_with(top, target, files), target, change.message_for(ref))
    # With an empty old value, git refuses if the branch has come to exist.
    creation = git.git(top, "update-ref", "--create-reflog", "-m", origin, f"refs/heads/{branch}", commit, "")
    creation.checked(f"creating the branch {branch}")
    return branch


def current(top: Path) -> str:
    """Return the branch that is checked out, or "" if none is."""
    return git.answer(top, "branch", "--show-current")


def _topic(top: Path) -> str:
    """Return the name of the user's branch without its version: "histc" of "histc-v2.7.1"."""
    return _VERSION.sub("", current(top)).strip("-_/.") or "port"


def _tree_with(top: Path, commit: str, files: Mapping[str, File | None]) -> str:
    with tempfile.TemporaryDirectory(prefix="npumatrix-index-") as scratch:

        def run(*arguments: str, given: bytes = b"") -> str:
            settings = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")
            output = git.git(top, *settings, *arguments, given=given, GIT_INDEX_FILE=f"{scratch}/index")
            return output.checked(f"git {arguments[0]} in {top}").strip()

        run("read-tree", commit)
        listing = ""
        for path, file in files.items():
            if file is None:
                listing += f"0 {'0' * len(commit)}\t{path}\0"
            else:
                listing += f"{file.mode} {run('hash-object', '-w', '--stdin', given=file.content)}\t{path}\0"
        run("update-index", "-z", "--index-info", given=os.fsencode(listing))
        # A partial clone lacks the content of files that nobody has asked for.
        return run("write-tree", "--missing-ok")
