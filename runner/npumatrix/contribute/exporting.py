"""Turning a workspace's edits into patches, without dropping anything from the patch files that they replace."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from npumatrix.base import files, tools
from npumatrix.base.errors import SetupError
from npumatrix.contribute.workspace import Edit, Workspace, digest_of
from npumatrix.sources import git, patching
from npumatrix.sources.diffs import Patch

_DIFF_OPTIONS = ("--no-index", "--no-prefix", "--no-color", "--no-ext-diff", "--unified=3")
_NO_SETTINGS = {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}
_START_OF_DIFF = re.compile(rb"^(?:\xef\xbb\xbf)?(?:diff |--- |Index: )", re.MULTILINE)


@dataclass(frozen=True)
class Exported:
    file: Path
    # Empty if the edited file is now the same as the source's.
    content: bytes
    is_merged: bool = False


def export(workspace: Workspace, folder: Path, say: tools.Say) -> list[Exported]:
    """Write a patch for each edited file, with its whole change from the source. If one fails, none is written."""
    edits = []
    for edit in workspace.edits():
        if edit.original is None and edit.opened is None and not edit.path.endswith(".py"):
            say(f"left out {edit.path}: it is new, and not Python")
        else:
            edits.append(edit)
    patches = [_patch_for(edit, folder / workspace.patch_name(edit.path)) for edit in edits]
    for patch in patches:
        if patch.content:
            files.update(patch.file, patch.content)
    workspace.note_exported(edits)
    return patches


def _patch_for(edit: Edit, file: Path) -> Exported:
    wanted, description = edit.edited, b""
    if file.exists():
        present = file.read_bytes()
        wanted = _with_changes_of(Patch(str(file), present), edit)
        description = description_of(present)
    diff = difference(edit.path, edit.original, wanted)
    if not diff:
        return Exported(file, b"")
    report, changes = patching.attempt(Patch(file.name, description + diff), {edit.path: edit.original}.get)
    if report.error or changes.contents != {edit.path: wanted}:
        raise SetupError(f"cannot export {edit.path}: {report.error or 'its patch does not reproduce it'}")
    return Exported(file, description + diff, is_merged=wanted != edit.edited)


def _with_changes_of(present: Patch, edit: Edit) -> bytes | None:
    """Return an edited file, together with whatever its present patch does that the workspace has never held."""
    if not present.content.strip():
        return edit.edited
    if others := present.paths - {edit.path}:
        raise _refusal(present, f"it changes {min(others)}")
    report, changes = patching.attempt(present, {edit.path: edit.original}.get, check_syntax=False)
    if report.error or report.is_partial:
        raise _refusal(present, f"your copy lacks its changes ({report.error or report.notes[0]})")
    theirs = changes.contents.get(edit.path, edit.original)
    if theirs in (edit.edited, edit.original) or digest_of(theirs) in edit.seen:
        return edit.edited
    if theirs is not None and edit.edited is not None:
        merged, is_conflict = git.merge_with_markers(edit.opened or b"", edit.edited, theirs)
        if not is_conflict:
            return merged
    raise _refusal(present, "it has changed since your copy was made, in lines that you have edited too")


def _refusal(present: Patch, reason: str) -> SetupError:
    return SetupError(
        f"no patch was written. Replacing {present.name} would lose part of it: {reason}. "
        "Export to another folder with --to and combine the two, or delete that patch if yours replaces it."
    )


def description_of(patch: bytes) -> bytes:
    """Return the text above a patch's first diff."""
    return _START_OF_DIFF.split(patch, maxsplit=1)[0] if patch.strip() else b""


def difference(path: str, before: bytes | None, after: bytes | None) -> bytes:
    """Return the patch that `git diff` writes with none of the user's settings."""
    if before == after:
        return b""
    with tempfile.TemporaryDirectory() as name:
        sides = []
        for side, content in (("a", before), ("b", after)):
            if content is None:
                sides.append("/dev/null")
            else:
                sides.append(f"{side}/{path}")
                files.write(Path(name, side, path), content)
        git.run(Path(name), ("diff", *_DIFF_OPTIONS, f"--output={name}/diff", "--", *sides), _NO_SETTINGS)
        return Path(name, "diff").read_bytes()
