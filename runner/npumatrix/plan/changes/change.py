"""The change that `--changed` is about: the work in a checkout, or a ref that is under review."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from npumatrix.base.cache import Cache
from npumatrix.base.errors import UsageError
from npumatrix.config import starter
from npumatrix.config.load import load
from npumatrix.config.models import Config
from npumatrix.plan.changes.references import SourceTree
from npumatrix.plan.trees import clones
from npumatrix.plan.trees.checkouts import Checkouts
from npumatrix.plan.trees.clones import Base
from npumatrix.sources import git, snapshots
from npumatrix.sources.blueprint import Blueprint
from npumatrix.sources.repository import Repository
from npumatrix.sources.snapshots import Snapshot


@dataclass(frozen=True)
class Change:
    # What the user calls it: a folder or a ref.
    name: str
    base: Base
    # The files as they are now.
    tree: SourceTree
    # Each added, edited or deleted file as it was. None if it is new, or git lacks that content.
    before: dict[str, bytes | None]
    # Empty for a checkout, whose files may belong to several.
    source: str = ""


def in_checkout(config: Config, top: Path, ref: str, cache: Cache) -> Change:
    """Return a checkout's commits since its branch left `ref`, together with its uncommitted work."""
    base = clones.base_of(config, top, ref)
    changed = [path for path in clones.changed_files(top, base.commit) if not starter.is_untouched(top / path)]
    listed = git.paths(top, "ls-files", "--cached", "--others", "--exclude-standard")
    present = set(listed).difference(path for path in changed if not (top / path).is_file())
    then = snapshots.of_commit(Repository(top, "", cache), base.commit)
    return Change(str(top), base, SourceTree(top, present), _contents(then, changed))


def under_review(checkouts: Checkouts, source: str, envs: Sequence[str], ref: str) -> Change:
    """Return what the commit that `--ref` names has changed since it left `ref`."""
    now = checkouts.pin(source, envs[0])
    assert isinstance(now, snapshots.Commit)
    name = _branch_of_version(checkouts.config, source, envs) if ref == clones.AUTO else ref
    try:
        # A server knows its branches without the name that a clone has for it.
        on_server = name.removeprefix("origin/") if now.repository.url else name
        tip = now.repository.commit_at(on_server, now.commit)
    except git.UnknownRefError as error:
        raise UsageError("--changed: {error}", error=error) from None
    commit = tip and now.repository.merge_base(tip, now.commit)
    if not commit:
        raise UsageError(
            "--changed: {ref} and {name} have no commit in common. Name the branch that it is for.",
            ref=now.ref,
            name=name,
        )
    return between(checkouts, source, envs[0], Base(commit, name))


def between(checkouts: Checkouts, source: str, env: str, base: Base) -> Change:
    """Return all that differs between any commit of a source and the one that an environment takes."""
    now = checkouts.pin(source, env)
    assert isinstance(now, snapshots.Commit)
    then = snapshots.of_commit(now.repository, base.commit)
    changed = sorted(path for path in {*now.items, *then.items} if now.items.get(path) != then.items.get(path))
    tree = SourceTree(checkouts.source(source, env).root, now.items)
    return Change(now.ref, base, tree, _contents(then, changed), source)


def _branch_of_version(config: Config, source: str, envs: Sequence[str]) -> str:
    without_overrides = load(config.file)
    branches = {without_overrides.ref_of(source, env) for env in envs}
    if len(branches) > 1:
        raise UsageError(
            "--changed: cannot tell which branch that ref is for. Name it, as in --changed {name}.", name=min(branches)
        )
    return branches.pop()


def _contents(snapshot: Snapshot, paths: list[str]) -> dict[str, bytes | None]:
    contents = Blueprint(snapshot).read(paths) if paths else {}
    return {path: contents.get(path) for path in paths}
