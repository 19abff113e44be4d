"""`--overlay`: carrying a contributor's change over to another branch, whose copy of the file may differ."""

from pathlib import Path
from typing import NamedTuple

from npumatrix.base.errors import SetupError
from npumatrix.messages import planning as messages
from npumatrix.plan.merging import three_way
from npumatrix.sources.repository import Repository
from npumatrix.sources.snapshots import Snapshot


class Overlay(NamedTuple):
    """Files of a checkout to lay over a source."""

    folder: Path
    paths: list[str]
    # The commit at which the contributor's work began. With none, whole files are laid over the source.
    base: str = ""


def contents(overlay: Overlay, branch: Snapshot) -> dict[str, bytes]:
    """Return each file of the overlay as it would be on a branch."""
    found = {}
    for path in overlay.paths:
        mine = (overlay.folder / path).read_bytes()
        base = theirs = None
        if overlay.base and branch.repository:
            base = Repository(overlay.folder, "", branch.repository.cache).read(overlay.base, path)
            theirs = branch.repository.read(branch.commit, path)
        # A new file has no change to carry over, and neither has one that was named but not edited.
        if base is None or theirs is None or base == mine:
            found[path] = mine
            continue
        merged = three_way.merge(path, base, mine, theirs, mine_wins=True)
        if merged.is_conflict:
            raise SetupError(messages.CANNOT_OVERLAY(path=path, ref=branch.ref))
        found[path] = merged.content
    return found
