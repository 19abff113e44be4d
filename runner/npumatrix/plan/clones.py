"""Recognising the checkout that a contributor works in."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from npumatrix.config.load import is_url
from npumatrix.config.models import Config
from npumatrix.errors import SetupError, UsageError
from npumatrix.sources import git

UPSTREAM = "@{upstream}"


def source_cloned_at(config: Config, top: Path) -> str:
    """The git source that this checkout, or a fork's, is a clone of."""
    remotes = re.findall(r"\t(.+) \(fetch\)", git.git(top, "remote", "--verbose").stdout)
    known = {str(top), *(remote if is_url(remote) else str((top / remote).resolve()) for remote in remotes)}
    for name, source in config.source.items():
        location = source.git and (source.git if is_url(source.git) else str(config.path(source.git).resolve()))
        looks_like_it = (top / name / "__init__.py").exists() or (
            name == "torch_npu" and (top / "test_upstream").exists()
        )
        if location and (location in known or looks_like_it):
            return name
    return ""


def envs_of(config: Config, top: Path, envs: Sequence[str]) -> list[str]:
    """A checkout is one branch, and so one version. Empty if it does not say which."""
    hints = [git.git(top, "rev-parse", "--abbrev-ref", ref).stdout for ref in (UPSTREAM, "HEAD")]
    with suppress(OSError):
        hints.insert(0, (top / "version.txt").read_text(errors="replace"))
    for version in re.findall(r"\d+\.\d+\.\d+", " ".join(hints)):
        if matching := [env for env in envs if version in (config.env[env].torch, env)]:
            return matching
    return []


def working_copies(config: Config) -> dict[tuple[str, str], Path]:
    """The (source, environment) pairs for which the current folder's checkout stands."""
    top = git.top_of(Path.cwd())
    if top is None or not (name := source_cloned_at(config, top)):
        return {}
    return {(name, env): top for env in envs_of(config, top, list(config.env))}


def changed_files(top: Path, ref: str) -> list[str]:
    """New and changed since the branch left `ref`, committed or not."""
    if ref == UPSTREAM and git.git(top, "rev-parse", "--verify", "--quiet", ref).status:
        ref = "HEAD"
    try:
        commit = git.local_commit(top, ref)
    except SetupError as error:
        raise UsageError(f"--changed: {error}") from None
    base = git.git(top, "merge-base", commit, "HEAD").stdout.strip() or commit
    changed = git.paths(top, "diff", "--name-only", "--diff-filter=d", base, "--")
    return sorted({*changed, *git.paths(top, "ls-files", "--others", "--exclude-standard")})
