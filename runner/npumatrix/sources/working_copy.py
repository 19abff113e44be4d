"""A real git checkout of a snapshot, with all its submodules, for a build that asks git about its source."""

from pathlib import Path

from npumatrix.base.errors import SetupError
from npumatrix.base.language import for_reader
from npumatrix.messages import planning as messages
from npumatrix.sources import git, lfs, snapshots, submodules
from npumatrix.sources.repository import Repository
from npumatrix.sources.snapshots import Snapshot


def check_out(snapshot: Snapshot, target: Path) -> None:
    """Make `target` a checkout of a snapshot. A folder's uncommitted changes are uncommitted there too."""
    lacking = snapshot.write(target)
    if lacking:
        raise SetupError(messages.CONTENT_LACKING(path=lacking[0], origin=snapshot.origin))
    pointers = lfs.replace_pointers(target, snapshot.files, snapshot.repository)
    if not snapshot.repository:
        return
    # They stay, as in a clone without Git LFS. Most are pictures in the docs of a submodule, which no build reads.
    if pointers:
        names = messages.listed(sorted(pointers))
        snapshot.repository.cache.say(
            for_reader(
                "{origin}: the build gets only Git LFS pointers for {names}", origin=snapshot.origin, names=names
            )
        )
    if snapshot.repository.prefix:
        return
    _attach_history(target, snapshot.repository, snapshot.commit)
    commit = snapshots.of_commit(snapshot.repository, snapshot.commit)
    skipped = _not_to_be_updated(target)
    for path in commit.submodules:
        if path in skipped:
            continue
        try:
            checked_out = snapshot.repository.folder / path
            if path in snapshot.submodules:
                check_out(submodules.fetch(snapshot, path), target / path)
            elif (checked_out / ".git").exists():
                check_out(snapshots.of_folder(snapshot.repository.cache, checked_out), target / path)
        except SetupError as error:
            raise SetupError(messages.SUBMODULE_LACKING(path=path, cause=error)) from None
    _git(target, "submodule", "--quiet", "init")


def _attach_history(target: Path, repository: Repository, commit: str) -> None:
    """Make a repository in `target` that borrows another's objects, with HEAD at `commit`."""
    _git(target, "init", "--quiet")
    shared = repository.git_folder
    (target / ".git/objects/info/alternates").write_text(f"{shared / 'objects'}\n")
    if (shared / "shallow").exists():
        (target / ".git/shallow").write_bytes((shared / "shallow").read_bytes())
    _git(target, "update-ref", "--no-deref", "HEAD", commit)
    _git(target, "read-tree", commit)
    # Relative URLs of submodules start at this one.
    origin = repository.url or git.answer(repository.folder, "config", "remote.origin.url")
    _git(target, "remote", "add", "--", "origin", origin or str(repository.folder))


def _not_to_be_updated(target: Path) -> set[str]:
    """Return the submodules with `update = none`, which git would not fetch either."""
    skipped = set()
    keys = git.answer(target, "config", "--file=.gitmodules", "--name-only", "--get-regexp", r"\.update$", "^none$")
    for key in keys.splitlines():
        skipped.add(git.answer(target, "config", "--file=.gitmodules", key.removesuffix("update") + "path"))
    return skipped


def _git(target: Path, *arguments: str) -> None:
    git.git(target, *arguments).checked(f"git {arguments[0]} in {target}")


def check_out_for_sending(snapshot: Snapshot, target: Path) -> None:
    """As `check_out`, but needing nothing else of this host. Each repository in it has only its present commit."""
    check_out(snapshot, target)
    for borrowed in list(target.glob("**/.git/objects/info/alternates")):
        top = borrowed.parents[3]
        (top / ".git/shallow").write_text(f"{git.resolve(top, 'HEAD')}\n")
        _git(top, "repack", "-a", "-d", "-q", "--window=0")
        borrowed.unlink()
