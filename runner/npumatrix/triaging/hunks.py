"""The hunks of the patches that may bear on a failure, and those patches with some of them left out."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from npumatrix.sources.diffs import Patch
from npumatrix.store.events import Result
from npumatrix.store.findings import Culprit

# Where a hunk begins, and where the header of a file does.
_SECTION = re.compile(rb"^(?=@@ -\d|diff |--- [^\n]*\n\+\+\+ [^\n]*\n@@ -)", re.MULTILINE)
_RANGES = re.compile(rb"@@ [^@]*@@")
# A shorter line may be anywhere in a traceback by chance.
_SHORTEST_TELLING_LINE = 12


@dataclass(frozen=True)
class Hunk:
    patch: Patch
    # Its place among the sections of the patch.
    place: int
    text: bytes

    @property
    def culprit(self) -> Culprit:
        ranges = _RANGES.match(self.text)
        return Culprit(patch=self.patch.name, hunk=os.fsdecode(ranges[0]) if ranges else "")

    @property
    def added_lines(self) -> list[str]:
        return [line[1:].strip() for line in os.fsdecode(self.text).splitlines() if line.startswith("+")]

    def is_in_traceback_of(self, failure: Result) -> bool:
        if not any(target in failure.message for target in self.patch.targets):
            return False
        shown = set(map(str.strip, failure.message.splitlines()))
        return any(len(line) >= _SHORTEST_TELLING_LINE and line in shown for line in self.added_lines)


def bearing_on(failure: Result, text: str, of_tree: Sequence[Patch], of_packages: Sequence[Patch]) -> list[Hunk]:
    """Return the hunks to suspect, in an order in which each can be applied without those that follow it.

    `text` is that of the test's file. Leaving out a hunk of an installed package takes a new environment, so such a
    hunk is suspected only if the traceback goes through it.
    """
    own = [patch for patch in of_tree if failure.file in patch.targets]
    of_helpers = [patch for patch in of_tree if patch not in own and _is_for_a_helper(patch, failure, text)]
    hunks = [hunk for patch in (*of_helpers, *own) for hunk in hunks_of(patch)]
    return hunks + [hunk for patch in of_packages for hunk in hunks_of(patch) if hunk.is_in_traceback_of(failure)]


def _is_for_a_helper(patch: Patch, failure: Result, text: str) -> bool:
    for target in map(PurePosixPath, patch.targets):
        if target.name == "conftest.py" and target.parent in PurePosixPath(failure.file).parents:
            return True
        if target.stem not in text and target.name not in failure.message:
            continue
        if f"{target}:" in failure.message or f'{target}"' in failure.message:
            return True
        if _is_imported(target, text):
            return True
    return False


def _is_imported(module: PurePosixPath, text: str) -> bool:
    """Whether a file imports a module by a name that its path ends in, as `jit.test_list` does for test/jit/."""
    path = ".".join(module.with_suffix("").parts)
    for package, names in re.findall(r"^\s*(?:from +\.*([\w.]*) +)?import +(\([^)]*\)|.*)", text, re.MULTILINE):
        imported = [package, *(f"{package}.{name}".lstrip(".") for name in re.findall(r"[\w.]+", names))]
        if any(name and f".{path}".endswith(f".{name}") for name in imported):
            return True
    return False


def hunks_of(patch: Patch) -> Iterator[Hunk]:
    for place, section in enumerate(_SECTION.split(patch.content)):
        if section.startswith(b"@@"):
            yield Hunk(patch, place, section)


def without(left_out: Sequence[Hunk]) -> tuple[Patch, ...]:
    """Return the patches of some hunks, as they are without these. A patch of which nothing is left has no content."""
    patches = []
    for patch in dict.fromkeys(hunk.patch for hunk in left_out):
        places = {hunk.place for hunk in left_out if hunk.patch == patch}
        content, header, is_in_header = b"", b"", True
        for place, section in enumerate(_SECTION.split(patch.content)):
            if not section.startswith(b"@@"):
                header = header + section if is_in_header else section
            elif place not in places:
                content, header = content + header + section, b""
            is_in_header = not section.startswith(b"@@")
        patches.append(Patch(patch.name, content))
    return tuple(patches)
