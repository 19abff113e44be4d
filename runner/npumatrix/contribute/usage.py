"""Finds the tests that use an API, and proposes the APIs that a test file is about."""

import ast
import functools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from npumatrix.base import files
from npumatrix.inside.linking import leaf
from npumatrix.sources import patching
from npumatrix.sources.checkout import Checkout
from npumatrix.sources.diffs import Patch
from npumatrix.subjects import plumbing, syntax
from npumatrix.subjects.inference import Inference
from npumatrix.subjects.uses import FACTORIES, MODULE, TENSOR, FileUses, Uses, is_class, members_of
from npumatrix.support_docs.pages.names import npu_name

_TEST_FOLDERS = ("test", "tests")
_FROM_IMPORT = re.compile(rb"from [\w.]+ import (\([^)]*\)|.*)")


@dataclass(frozen=True)
class Use:
    file: str
    line: int
    # The definition that holds the line, as Class.function.
    owner: str
    # False for another spelling of the name, or an attribute of that name on an object whose class cannot be told.
    certain: bool
    # What a patch does to it, in words.
    coverage: str = ""
    # A patch of its file applies.
    is_patched: bool = False

    @property
    def test(self) -> str:
        if self.owner == syntax.MODULE_LEVEL:
            return self.file
        return f"{self.file}::{self.owner.replace('.', '::')}"


class _Place(NamedTuple):
    line: int
    certain: bool


def find(api: str, checkout: Checkout, patches: Sequence[Patch]) -> Iterator[Use]:
    """Yield the first use of an API in each test or helper of a checkout, and those that its patches add."""
    name = leaf(api).encode()
    added_by = _by_target([patch for patch in patches if _adds(api, patch)])
    for file in sorted({*_python_files(checkout), *added_by}):
        source = checkout.read(file) if os.path.isfile(f"{checkout.root}/{file}") else b""
        places = _places(api, source) if name in source else {}
        if not places and file not in added_by:
            continue
        patch = _by_target([patch for patch in patches if os.fsencode(file) in patch.content]).get(file)
        if patch is None:
            yield from (Use(file, place.line, owner, place.certain) for owner, place in places.items())
        else:
            yield from _under_patch(api, file, source, patch, checkout)


def _adds(api: str, patch: Patch) -> bool:
    """Return whether a patch adds a line that may use an API."""
    name = leaf(api).encode()
    if name not in patch.content:
        return False
    before = rb"\." if plumbing.is_common_word(api) else rb"\b"
    return re.search(rb"^\+.*%s%s\b" % (before, re.escape(name)), patch.content, re.MULTILINE) is not None


def _python_files(checkout: Checkout) -> Iterator[str]:
    """Yield the Python files in a checkout's test folders or, if it has none, all that it has."""
    folders = [f"{folder}/" for folder in _TEST_FOLDERS if (checkout.root / folder).is_dir()]
    for folder in folders or [""]:
        for path in files.walk(checkout.root / folder):
            if path.endswith(".py"):
                yield folder + path


def _by_target(patches: Sequence[Patch]) -> dict[str, Patch]:
    by_target = {}
    for patch in patches:
        for target in patch.targets:
            if target.endswith(".py"):
                by_target[target] = patch
    return by_target


def _under_patch(api: str, file: str, source: bytes, patch: Patch, checkout: Checkout) -> Iterator[Use]:
    report, changes = patching.attempt(patch, patching.reader_of(checkout.root), check_syntax=False)
    if report.error:
        for owner, place in _places(api, source).items():
            yield Use(file, place.line, owner, place.certain, f"patch fails: {patch.name}")
        return
    patched = changes.contents.get(file) or b""
    changed = syntax.touched(_abridged(api, source), _abridged(api, patched))
    # Lines are those of the original, except in what the patch adds.
    places = _places(api, source)
    if _adds(api, patch):
        places = _places(api, patched) | places
    for owner, place in places.items():
        extent = "test" if owner in changed else "file"
        yield Use(file, place.line, owner, place.certain, f"{extent} patched: {patch.name}", is_patched=True)


# Most files are the same on several branches.
@functools.lru_cache(maxsize=2048)
def _places(api: str, source: bytes) -> dict[str, _Place]:
    """Return where each definition of a file first uses an API."""
    abridged = _abridged(api, source)
    if not abridged:
        return {}
    tree = syntax.parse(abridged) or syntax.parse(source)
    if tree is None:
        return {}
    file_uses = FileUses(tree)
    places: dict[str, _Place] = {}
    for owner, uses in file_uses.own.items():
        if place := _first_use(api, uses):
            places.setdefault(owner if owner in file_uses.definitions else syntax.MODULE_LEVEL, place)
    return dict(sorted(places.items(), key=lambda item: item[1]))


def _abridged(api: str, source: bytes) -> bytes:
    """Return the parts of a file that can bear on an API, or nothing if it cannot use the API."""
    signs = [sign.encode() for sign in _signs_of_owner(api)]
    if _needs_its_owner(api) and not any(sign in source for sign in signs):
        return b""
    has_name = _spellings(api, source).search
    if not has_name(source):
        return b""
    # A helper such as setUp may make the instance whose member a test then uses.
    owner = api.rpartition(".")[0]
    needs_helpers = is_class(owner) and owner != TENSOR

    def is_wanted(function: bytes) -> bool:
        if has_name(function):
            return True
        return needs_helpers and not function.lstrip().startswith(b"def test") and any(map(function.count, signs))

    return syntax.abridged(source, is_wanted)


def _spellings(api: str, source: bytes) -> re.Pattern[bytes]:
    """Return a pattern for an API's name in a file: after a dot, given to getattr, or bare if the file imports it."""
    name = re.escape(leaf(api).encode())
    spellings = [rb"\.%s\b" % name, rb"getattr\(.*[\"']%s\b" % name]
    for statement in _FROM_IMPORT.findall(source):
        if imported := re.search(rb"\b%s\b(?: as (\w+))?" % name, statement):
            spellings.append(rb"\b%s\b" % (imported[1] or name))
    return re.compile(b"|".join(spellings))


def _first_use(api: str, uses: Uses) -> _Place | None:
    lines = uses.names | uses.members
    for name, line in lines.items():
        if f".{api}." in f".{name}." and (name.startswith(api) or name.endswith(api)):
            return _Place(line, certain=True)
    for name, line in lines.items():
        if _may_be_the_same(api, name):
            return _Place(line, certain=False)
    owner, _, member = api.rpartition(".")
    if not is_class(owner) or member not in uses.attributes:
        return None
    if _needs_its_owner(api) and not any(map(uses.touches, _signs_of_owner(api))):
        return None
    return _Place(uses.attributes[member], certain=False)


def _may_be_the_same(api: str, other: str) -> bool:
    """Return whether two names may be spellings of one API, such as torch.fx.Graph and torch.fx.graph.Graph."""
    if npu_name(api, {}) == npu_name(other, {}):
        return True
    parts, other_parts = api.split("."), other.split(".")
    if parts[0] != other_parts[0] or parts[-1] != other_parts[-1]:
        return False
    if parts[-2:] == other_parts[-2:]:
        return True
    # One is the other, imported into a package further up. A short name there is more often another API.
    outer, inner = sorted([parts[:-1], other_parts[:-1]], key=len)
    is_distinctive = is_class(api) or "_" in parts[-1].strip("_")
    return inner[: len(outer)] == outer and is_distinctive and not is_class(inner[-1])


def _needs_its_owner(api: str) -> bool:
    """Return whether a name is so common that it means something else where its class or module is not in sight."""
    owner, _, name = api.rpartition(".")
    if owner in (TENSOR, MODULE):
        return False
    return plumbing.is_common_word(api) or name in members_of(TENSOR) or name in members_of(MODULE)


def _signs_of_owner(api: str) -> list[str]:
    """Return the name of a member's class, and those of the functions that make its instances."""
    owner = api.rpartition(".")[0]
    return [leaf(owner), *(leaf(factory) for factory, made in FACTORIES.items() if made == owner)]


def propose(tree: ast.Module, file: str) -> tuple[dict[str, str], list[str]]:
    """Return the APIs that a file is about, each with why that seems so, and the others that it uses."""
    inference = Inference(tree, file)
    subjects = inference.subjects()
    reasons = dict.fromkeys(inference.documented, "in the docstring")
    for test, apis in subjects.by_test:
        for api in apis:
            reasons.setdefault(api, f"named by {test}")
    others = [api for api in inference.used() if api not in subjects.apis]
    return {api: reasons[api] for api in subjects.apis}, others
