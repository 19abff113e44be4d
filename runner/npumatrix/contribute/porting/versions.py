"""Ports a change to each version of a matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from npumatrix.base.errors import SetupError, UsageError, message_of
from npumatrix.config.models import SITE_PACKAGES
from npumatrix.contribute.porting import branches
from npumatrix.contribute.porting import change as changes
from npumatrix.contribute.porting.carrying import Carried, FileCarrier
from npumatrix.contribute.porting.change import CommitRange
from npumatrix.contribute.porting.patches import PatchCarrier, PatchedTree, Upstream
from npumatrix.messages import Message, planning
from npumatrix.plan.trees import clones
from npumatrix.plan.trees.checkouts import Checkouts
from npumatrix.sources import git
from npumatrix.sources.blueprint import Blueprint
from npumatrix.sources.repository import Repository


@dataclass
class PortedVersion:
    """What became of the change in one environment."""

    env: str
    # The version's branch, which a pull request would go to.
    ref: str
    # The change as it stands on `branch`. None if the version does not need it, or if there is an `error`.
    change: CommitRange | None = None
    branch: str = ""
    # It is the version that the contributor worked on, so nothing was carried.
    is_own: bool = False
    conflicts: list[str] = field(default_factory=list)
    left_out: list[Message] = field(default_factory=list)
    error: Message | None = None


class Porter:
    """Ports the change in the current folder's checkout."""

    def __init__(self, checkouts: Checkouts) -> None:
        self._checkouts = checkouts
        self._config = config = checkouts.config
        top = git.top_of(Path.cwd())
        self.source = clones.source_cloned_at(config, top) if top else ""
        if top is None or not self.source:
            raise UsageError("port works in a clone of a git source of the matrix, such as torch_npu. Run it from one.")
        base = clones.base_of(config, top)
        # One version of torch can have several branches, such as v2.7.1 and that of a release, v2.7.1-26.0.0.
        of_version = clones.envs_of(config, top, list(config.env))
        of_branch = [env for env in of_version if f"/{base.name}".endswith(f"/{config.ref_of(self.source, env)}")]
        self._own_envs = of_branch or of_version
        self.change = changes.of_checkout(Repository(top, "", checkouts.cache), base.commit)

    def port_to(self, env: str) -> PortedVersion:
        ref = self._config.ref_of(self.source, env)
        mine = self.change.repository
        if env in self._own_envs:
            return PortedVersion(env, ref, self.change, branches.current(mine.folder), is_own=True)
        try:
            origin = Repository.at(self._config.location_of(self.source, env), self._checkouts.cache)
            target = branches.fetch(mine, origin, ref)
            carried = carry(self.change, target, self._patch_sets(env))
            if not carried.files:
                return PortedVersion(env, ref, left_out=carried.left_out)
            branch = branches.branch_for(self.change, ref, target, carried.files)
        except SetupError as error:
            return PortedVersion(env, ref, error=message_of(error))
        head = git.local_commit(mine.folder, branch)
        ported = CommitRange(mine, git.answer(mine.folder, "merge-base", target, head) or target, head)
        return PortedVersion(env, ref, ported, branch, conflicts=ported.conflicts(), left_out=carried.left_out)

    def _patch_sets(self, env: str) -> list[tuple[Upstream, Upstream]]:
        pairs = []
        for name in self._config.patches:
            if self._config.patches_at(name, env)[0] != self.source:
                continue
            theirs = self._upstream(name, env)
            if self._own_envs:
                pairs.append((self._upstream(name, self._own_envs[0]), theirs))
            elif any(theirs.holds(edit.path) for edit in self.change.edits):
                raise UsageError(
                    "your patches are for one version of PyTorch, but no environment has the version of your checkout. "
                    "Add one to the matrix."
                )
        return pairs

    def _upstream(self, patch_set: str, env: str) -> Upstream:
        patch_sets = self._config.patches
        sources = [patch_sets[patch_set].to]
        # The Python files that a wheel installs are also in its source, at the same paths.
        if sources == [SITE_PACKAGES]:
            sources = [other.to for other in patch_sets.values() if other.to != SITE_PACKAGES]

        @cache
        def read(path: str) -> bytes | None:
            for source in sources:
                snapshot = self._checkouts.pin(source, env)
                if path not in snapshot.files:
                    continue
                if found := Blueprint(snapshot).read([path]):
                    return found[path]
                raise SetupError(planning.CONTENT_LACKING(path=path, origin=snapshot.origin))
            return None

        return Upstream(self._config.patches_at(patch_set, env)[1], read)


def carry(change: CommitRange, target: str, patch_sets: Sequence[tuple[Upstream, Upstream]] = ()) -> Carried:
    """Return what a change makes of the commit `target`. Each patch set is given for my version, and for theirs."""
    carried = Carried()
    edits = change.edits
    for own, theirs in patch_sets:
        patch_edits = [edit for edit in edits if own.holds(edit.path)]
        PatchCarrier(change, own, PatchedTree(change.repository, target, theirs), carried).carry(patch_edits)
        edits = [edit for edit in edits if edit not in patch_edits]
    FileCarrier(change, target, carried).carry(edits)
    return carried
