"""Running `patch -p1 -f`, as torch_npu's own scripts do, on copies of the files that a patch names."""

import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from npumatrix.base import files, tools
from npumatrix.base.text import last_lines
from npumatrix.messages import Message
from npumatrix.messages import planning as messages
from npumatrix.sources.diffs import PatchError

# The content of each file, or None for one that does not exist.
Contents = Mapping[str, bytes | None]

# --unified keeps it from taking any part of a patch for a script, which it would hand to ed.
_COMMAND = ("patch", "--force", "-p1", "--no-backup-if-mismatch", "--unified", "--verbose", "--reject-file=-")
_SECONDS = 120
_PROGRESS = re.compile(
    r"^patching file (?P<file>.*)$|^Hunk #(?P<hunk>\d+) (?P<word>\w+) at (?P<line>\d+)(?P<detail>.*)\.$", re.MULTILINE
)
_COMPLAINT = re.compile(r"^(?:Not deleting|File .* is not|Cannot|can't find|Invalid|Ignoring|No file).*", re.MULTILINE)


class Applied(NamedTuple):
    contents: Contents
    # The hunks that landed with fuzz, or at another line.
    notes: list[Message]


def apply(patch: bytes, before: Contents, hunk_count: int) -> Applied:
    """Return what a patch makes of some files. Raise a PatchError unless so many hunks all landed."""
    applied = _apply(patch, before, hunk_count)
    if patch.endswith(b"\n"):
        return applied
    # GNU patch cannot read a last line that has no ending, and reports fuzz for context that does match.
    with_ending = _apply(patch + b"\n", before, hunk_count)
    return with_ending if with_ending.contents == applied.contents else applied


def _apply(patch: bytes, before: Contents, hunk_count: int) -> Applied:
    output, after = _run(patch, before)
    notes = []
    landed = 0
    file = ""
    for step in _PROGRESS.finditer(output.stdout):
        if step["file"]:
            file = step["file"]
            continue
        if step["word"] == "FAILED":
            raise PatchError(f"hunk {step['hunk']} does not apply to {file} at line {step['line']}{step['detail']}")
        landed += step["word"] == "succeeded"
        if step["detail"]:
            template = messages.HUNK_FUZZY if "fuzz" in step["detail"] else messages.HUNK_MOVED
            notes.append(template(number=step["hunk"], detail=step["detail"]))
    if output.status:
        raise PatchError(_why_rejected(output, before))
    if landed != hunk_count or after.keys() != before.keys():
        raise PatchError("`patch -p1` reads it as other hunks or files than its headers say. Generate the patch again")
    return Applied(after, notes)


def _run(patch: bytes, before: Contents) -> tuple[tools.Output, Contents]:
    variables = {"PATH": os.environ.get("PATH", ""), "LC_ALL": "C", "QUOTING_STYLE": "literal"}
    with tempfile.TemporaryDirectory(prefix="npumatrix-patch-") as scratch:
        root = Path(scratch, "files")
        root.mkdir()
        Path(scratch, "diff").write_bytes(patch)
        for name, content in before.items():
            if content is not None:
                files.write(root / name, content)
        output = tools.run([*_COMMAND, "--input=../diff"], cwd=root, variables=variables, timeout=_SECONDS)
        written = [path for path in root.rglob("*") if path.is_file() and not path.is_symlink()]
        return output, dict.fromkeys(before) | {str(path.relative_to(root)): path.read_bytes() for path in written}


def _why_rejected(output: tools.Output, before: Contents) -> str:
    absent = [name for name, content in before.items() if content is None]
    if absent and "can't find file to patch" in output.stdout:
        return f"{' or '.join(absent)} does not exist"
    complaint = _COMPLAINT.search(output.stdout)
    cause = output.stderr.strip() or (complaint[0] if complaint else last_lines(output.stdout, 3))
    return f"`patch -p1` rejects it: {' '.join(cause.split())}"
