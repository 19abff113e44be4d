"""Recognising the checkout that a contributor works in, and what they have changed in it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from npumatrix.base.errors import SetupError, UsageError
from npumatrix.config.models import Config
from npumatrix.config.names import is_url
from npumatrix.sources import git

# In place of a ref: the branch of the version that the work is for.
AUTO = "auto"
# As torch_npu names them: v2.7.1, and v2.7.1-26.0.0 for one of its releases.
_VERSION_BRANCH = re.compile(r"master|main|v\d+(\.\d+)+(-[\d.]+)?")


class Base(NamedTuple):
    """Where some work began."""

    commit: str
    # The branch that it left there.
    name: str


def source_cloned_at(config: Config, top: Path) -> str:
    """Return the git source that a checkout, or a fork's, is a clone of. Return "" if there is none."""
    known = {str(top), *_remotes(top).values()}
    for name, source in config.source.items():
        if source.git:
            locations = {config.location_of(name, env) for env in config.env}
            if not known.isdisjoint(locations) or _looks_like(name, top):
                return name
    return ""


def _remotes(top: Path) -> dict[str, str]:
    listed = re.findall(r"(.+)\t(.+) \(fetch\)", git.answer(top, "remote", "--verbose"))
    return {name: place if is_url(place) else str((top / place).resolve()) for name, place in listed}


def _looks_like(source: str, top: Path) -> bool:
    """Recognise a fork, whose remote is another: by the package that has the source's name, or by its patches."""
    if (top / source / "__init__.py").exists():
        return True
    return source == "torch_npu" and (top / "test_upstream").exists()


def envs_of(config: Config, top: Path, envs: Sequence[str]) -> list[str]:
    """Return the environments for a checkout's version, or [] if it does not say which that is."""
    hints = [git.answer(top, "rev-parse", "--abbrev-ref", ref) for ref in ("@{upstream}", "HEAD")]
    with suppress(OSError):
        hints.insert(0, (top / "version.txt").read_text(errors="replace"))
    return envs_named_in(hints, config, envs)


def envs_named_in(hints: Sequence[str], config: Config, envs: Sequence[str]) -> list[str]:
    """Return the environments of the first text that has a version of theirs, or [] if none has."""
    for hint in hints:
        # master builds several versions, and its version.txt lists them all.
        versions = re.findall(r"\d+\.\d+\.\d+", hint)
        if matching := [env for env in envs if env in versions or config.env[env].torch in versions]:
            return matching
    return []


def working_copies(config: Config) -> dict[tuple[str, str], Path]:
    """Return the (source, environment) pairs for which the current folder's checkout stands."""
    top = git.top_of(Path.cwd())
    if top is None or not (name := source_cloned_at(config, top)):
        return {}
    return {(name, env): top for env in envs_of(config, top, list(config.env))}


def base_of(config: Config, top: Path, ref: str = AUTO) -> Base:
    """Return where a checkout's branch left `ref` or, by default, the nearest branch of a version."""
    if ref != AUTO:
        try:
            return _left(top, git.local_commit(top, ref), ref)
        except SetupError as error:
            if Path(ref.partition("::")[0]).exists():
                raise UsageError("--changed takes a ref, and {ref} is a file. Name files first.", ref=ref) from None
            raise UsageError("--changed: {error}", error=error) from None
    bases = [_left(top, tip, name) for name, tip in _version_branches(config, top).items()]
    if bases:
        return min(bases, key=lambda base: int(git.answer(top, "rev-list", "--count", f"{base.commit}..HEAD") or 0))
    if len(_refs(top, "refs/heads", "refs/remotes")) > 1:
        raise UsageError("cannot tell from which branch your work began. Name it, as in --changed origin/master.")
    return base_of(config, top, "HEAD")


def _left(top: Path, tip: str, name: str) -> Base:
    return Base(git.answer(top, "merge-base", tip, "HEAD") or tip, name)


def _version_branches(config: Config, top: Path) -> dict[str, str]:
    """Return the branches that work may start from, with their tips. A branch's own upstream is none of them."""
    source = source_cloned_at(config, top)
    of_matrix = {config.ref_of(source, env) for env in config.env} if source else {"HEAD"}

    def is_version(name: str) -> bool:
        return name in of_matrix or bool(_VERSION_BRANCH.fullmatch(name))

    remote = [ref for ref in _refs(top, "refs/remotes") if is_version(ref.split("/", 3)[-1])]
    locations = {config.location_of(source, env) for env in config.env if source}
    official = [name for name, location in _remotes(top).items() if location in locations]
    # A fork's copy of a branch may be stale, or hold the contributor's own commits.
    if tips := {_short(ref): git.resolve(top, ref) for ref in remote if ref.split("/")[2] in official}:
        return tips
    if tips := {_short(ref): _before_own_pushes(top, ref) for ref in remote}:
        return tips
    local = [ref for ref in _refs(top, "refs/heads") if is_version(_short(ref))]
    local += [ref for ref in _refs(top, "refs/tags") if _short(ref) in of_matrix]
    return {_short(ref): git.resolve(top, ref) for ref in local}


def _before_own_pushes(top: Path, ref: str) -> str:
    updates = git.answer(top, "reflog", "--format=%gs", ref).splitlines()
    pushes = len(list(takewhile("update by push".__eq__, updates)))
    return git.resolve(top, f"{ref}@{{{pushes}}}" if pushes else ref) or git.resolve(top, ref)


def _refs(top: Path, *folders: str) -> list[str]:
    return git.answer(top, "for-each-ref", "--format=%(refname)", *folders).splitlines()


def _short(ref: str) -> str:
    return ref.split("/", 2)[2]


def changed_files(top: Path, base: str) -> list[str]:
    """Return the files that were added, edited or deleted since a commit, whether that is committed or not."""
    changed = git.paths(top, "diff", "--name-only", "--no-renames", base, "--")
    return sorted({*changed, *git.paths(top, "ls-files", "--others", "--exclude-standard")})
