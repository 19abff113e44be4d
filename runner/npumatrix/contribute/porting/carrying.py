"""Works out what a change makes of another version's files. Nothing is written."""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, field

from npumatrix.base.errors import SetupError
from npumatrix.contribute.porting.change import CommitRange, EditedPath, File, edits_between, file_at
from npumatrix.messages import Message, planning
from npumatrix.messages import porting as messages
from npumatrix.plan.merging import three_way
from npumatrix.sources.repository import LINK_MODE, SUBMODULE_MODE


@dataclass
class Carried:
    # The files that must change there. None deletes one.
    files: dict[str, File | None] = field(default_factory=dict)
    # Why parts of the change are not needed there.
    left_out: list[Message] = field(default_factory=list)

    def merge(self, path: str, base: bytes | None, mine: bytes | None, theirs: bytes | None) -> bytes | None:
        """Return their content with my change, and note what is left out. None is a file that does not exist."""
        if theirs is None and base is not None:
            self.left_out.append(messages.NO_SUCH_FILE(path=path))
            return None
        if mine is None and theirs == base:
            return None
        if theirs not in (base, mine) and b"\0" in (base or b"") + (mine or b"") + (theirs or b""):
            raise SetupError(messages.CANNOT_MERGE(path=path))
        if mine is None:
            return three_way.in_conflict(b"", theirs or b"").content
        merged = three_way.merge(path, base or b"", mine, theirs or b"")
        if merged.absent:
            self.left_out.append(messages.NO_SUCH_TEST(path=path, names=planning.listed(merged.absent)))
        elif merged.content == theirs and base != mine:
            self.left_out.append(messages.ALREADY_THERE(path=path))
        return merged.content


class FileCarrier:
    """Carries the edits of ordinary files, such as torch_npu's own tests, to one commit."""

    def __init__(self, change: CommitRange, target: str, carried: Carried) -> None:
        self._change = change
        self._target = target
        self._carried = carried

    def carry(self, edits: Iterable[EditedPath]) -> None:
        for edit in edits:
            self._carry(edit)

    def _carry(self, edit: EditedPath) -> None:
        repository, files = self._change.repository, self._carried.files
        base = file_at(repository, self._change.base, edit.old_path)
        mine = file_at(repository, self._change.head, edit.path)
        if any(file and file.mode == SUBMODULE_MODE for file in (base, mine)):
            self._carried.left_out.append(messages.SUBMODULE(path=edit.path))
            return
        their_path = self._their_path(edit) if base else edit.path
        theirs = file_at(repository, self._target, their_path)
        if theirs and theirs not in (base, mine) and LINK_MODE in (theirs.mode, mine and mine.mode):
            raise SetupError(messages.CANNOT_MERGE(path=their_path))

        new_path = their_path if edit.path == edit.old_path else edit.path
        if new_path != their_path and theirs:
            if new_path in repository.items(self._target):
                raise SetupError(messages.CANNOT_MERGE(path=new_path))
            files[their_path] = None
        content = self._carried.merge(their_path, *(file and file.content for file in (base, mine, theirs)))
        merged = None if content is None else File(content, _merged_mode(base, mine, theirs))
        if merged != theirs or (merged and new_path != their_path):
            files[new_path] = merged

    def _their_path(self, edit: EditedPath) -> str:
        """Return where they keep a file that I edited. Either of us may have renamed it."""
        present = self._change.repository.items(self._target)
        for path in (edit.old_path, edit.path):
            if path in present:
                return path
        # Looking for every rename between two versions would read thousands of files.
        namesakes = [path for path in present if posixpath.basename(path) == posixpath.basename(edit.old_path)]
        moves = edits_between(self._change.repository, self._change.base, self._target, [edit.old_path, *namesakes])
        return next((move.path for move in moves if move.old_path == edit.old_path), edit.old_path)


def _merged_mode(base: File | None, mine: File | None, theirs: File | None) -> str:
    i_changed_it = mine and base and mine.mode != base.mode
    chosen = mine if i_changed_it or theirs is None else theirs
    assert chosen
    return chosen.mode
