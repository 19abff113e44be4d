"""Recognising the checkout that a contributor works in, and what they have changed in it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from npumatrix.base.errors import SetupError, UsageError
from npumatrix.config.models import Config
from npumatrix.config.names import is_url
from npumatrix.sources import git

UPSTREAM = "@{upstream}"


def source_cloned_at(config: Config, top: Path) -> str:
    """Return the git source that a checkout, or a fork's, is a clone of. Return "" if there is none."""
    known = {str(top)}
    for remote in re.findall(r"\t(.+) \(fetch\)", git.answer(top, "remote", "--verbose")):
        known.add(remote if is_url(remote) else str((top / remote).resolve()))
    for name, source in config.source.items():
        if source.git:
            locations = {config.location_of(name, env) for env in config.env}
            if not known.isdisjoint(locations) or _looks_like(name, top):
                return name
    return ""


def _looks_like(source: str, top: Path) -> bool:
    """Recognise a fork, whose remote is another: by the package that has the source's name, or by its patches."""
    if (top / source / "__init__.py").exists():
        return True
    return source == "torch_npu" and (top / "test_upstream").exists()


def envs_of(config: Config, top: Path, envs: Sequence[str]) -> list[str]:
    """Return the environments for a checkout's version, or [] if it does not say which that is."""
    hints = [git.answer(top, "rev-parse", "--abbrev-ref", ref) for ref in (UPSTREAM, "HEAD")]
    with suppress(OSError):
        hints.insert(0, (top / "version.txt").read_text(errors="replace"))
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


def base_commit(top: Path, ref: str) -> str:
    """Return the commit at which a checkout's branch left `ref`. With no upstream branch, that is HEAD."""
    if ref == UPSTREAM and not git.resolve(top, ref):
        ref = "HEAD"
    try:
        commit = git.local_commit(top, ref)
    except SetupError as error:
        raise UsageError("--changed: {error}", error=error) from None
    return git.answer(top, "merge-base", commit, "HEAD") or commit


def changed_files(top: Path, ref: str) -> list[str]:
    """Return the files that are new or changed since the branch left `ref`, committed or not."""
    changed = git.paths(top, "diff", "--name-only", "--diff-filter=d", base_commit(top, ref), "--")
    return sorted({*changed, *git.paths(top, "ls-files", "--others", "--exclude-standard")})
