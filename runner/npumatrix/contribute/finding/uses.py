"""Finds the tests that use an API."""

import ast
import functools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from npumatrix.base import files
from npumatrix.contribute.finding import entries
from npumatrix.contribute.finding.entries import DatabaseEntry
from npumatrix.inside.linking import leaf
from npumatrix.sources import patching
from npumatrix.sources.checkout import Checkout
from npumatrix.sources.diffs import Patch
from npumatrix.subjects import plumbing, syntax
from npumatrix.subjects.uses import FACTORIES, MODULE, TENSOR, FileUses, Uses, is_class, members_of
from npumatrix.support_docs.pages.names import npu_name

_TEST_FOLDERS = ("test", "tests")
_FROM_IMPORT = re.compile(rb"from [\w.]+ import (\([^)]*\)|.*)")


class Patching(NamedTuple):
    """What a patch does to a test."""

    # Empty if the test's file has no patch.
    name: str = ""
    applies: bool = False
    changes_test: bool = False


class _Place(NamedTuple):
    line: int
    certain: bool
    # The lines of the definition that holds it.
    span: slice


@dataclass(frozen=True)
class Use:
    file: str
    # The definition that holds the line, as Class.function.
    owner: str
    line: int
    # False for another spelling of the name, or an attribute of that name on an object whose class cannot be told.
    certain: bool
    # The text of the definition, and that of the line.
    code: bytes = field(repr=False)
    statement: str
    file_content: bytes = field(repr=False)
    patch: Patching

    @classmethod
    def at(cls, place: _Place, owner: str, file: str, source: bytes, patch: Patching) -> Self:
        lines = _lines_of(source)
        code, statement = b"\n".join(lines[place.span]), lines[place.line - 1].strip().decode(errors="replace")
        return cls(file, owner, place.line, place.certain, code, statement, source, patch)

    @property
    def id(self) -> str:
        return self._id_of(self.owner)

    @property
    def is_test(self) -> bool:
        return leaf(self.owner).startswith("test")

    @property
    def is_of_npu_file(self) -> bool:
        return re.search(rb"npu(?<!inpu)", self.file_content) is not None

    def runnable_id(self) -> str:
        """Return its own id or, for a helper, that of the first test that names it. Return "" if there is none."""
        if self.is_test:
            return self.id
        holder, _, name = self.owner.rpartition(".")
        if name.startswith("setUp"):
            return self._id_of(holder)
        # A test names a model, and not the model's methods.
        helper = leaf(holder) if holder and "Test" not in holder else name
        mentions = re.compile(rb"\b%s\b" % re.escape(helper.encode())).search
        tree = syntax.parse(syntax.abridged(self.file_content, lambda function: bool(mentions(function))))
        callers = [caller for caller, node in syntax.definitions(tree or ast.Pass()) if node.name.startswith("test")]
        return self._id_of(callers[0]) if callers else ""

    def _id_of(self, definition: str) -> str:
        return self.file if definition == syntax.MODULE_LEVEL else f"{self.file}::{definition.replace('.', '::')}"


def find(api: str, checkout: Checkout, patches: Sequence[Patch]) -> Iterator[Use]:
    """Yield the first use of an API in each test or helper of a checkout, and those that its patches add."""
    name = leaf(api).encode()
    added_by = _by_target([patch for patch in patches if _adds(api, patch)])
    sources = dict.fromkeys(added_by, b"")
    sources |= {file: source for file, source in python_files(checkout) if name in source or file in added_by}
    for file, source in sorted(sources.items()):
        if file not in added_by and not _places(api, source):
            continue
        patch, patched = _patch_of(file, source, patches, checkout)
        changed = syntax.touched(_abridged(api, source), _abridged(api, patched)) if patch.applies else []
        # Lines are those of the original, except in what the patch adds.
        places = {owner: (place, patched) for owner, place in _places(api, patched).items()} if file in added_by else {}
        places |= {owner: (place, source) for owner, place in _places(api, source).items()}
        for owner, (place, text) in places.items():
            yield Use.at(place, owner, file, text, patch._replace(changes_test=owner in changed))


def generated_from(entry: DatabaseEntry, checkout: Checkout, patches: Sequence[Patch]) -> Iterator[Use]:
    """Yield the tests that are generated from an entry. Each is shown at its decorator."""
    for file, source in python_files(checkout):
        for owner, node, line in entries.generators_in(source, entry):
            patch = _by_target(_mentioning(file, patches)).get(file)
            place = _Place(line, certain=True, span=_span_of(node))
            yield Use.at(place, owner, file, source, Patching(patch.name, applies=True) if patch else Patching())


def _patch_of(file: str, source: bytes, patches: Sequence[Patch], checkout: Checkout) -> tuple[Patching, bytes]:
    """Return how a file is patched, and its content with the patch."""
    patch = _by_target(_mentioning(file, patches)).get(file)
    if patch is None:
        return Patching(), source
    report, changes = patching.attempt(patch, patching.reader_of(checkout.root), check_syntax=False)
    return Patching(patch.name, applies=not report.error), changes.contents.get(file, source) or b""


def _mentioning(file: str, patches: Sequence[Patch]) -> list[Patch]:
    return [patch for patch in patches if os.fsencode(file) in patch.content]


@functools.lru_cache(maxsize=2)
def _lines_of(source: bytes) -> list[bytes]:
    return source.splitlines()


def _span_of(node: syntax.Definition) -> slice:
    return slice(syntax.first_line(node) - 1, node.end_lineno)


def _adds(api: str, patch: Patch) -> bool:
    """Return whether a patch adds a line that may use an API."""
    name = leaf(api).encode()
    if name not in patch.content:
        return False
    before = rb"\." if plumbing.is_common_word(api) else rb"\b"
    return re.search(rb"^\+.*%s%s\b" % (before, re.escape(name)), patch.content, re.MULTILINE) is not None


def python_files(checkout: Checkout) -> Iterator[tuple[str, bytes]]:
    """Yield the Python files in a checkout's test folders or, if it has none, all that it has."""
    folders = [f"{folder}/" for folder in _TEST_FOLDERS if (checkout.root / folder).is_dir()]
    for folder in folders or [""]:
        for path in files.walk(checkout.root / folder):
            if path.endswith(".py") and os.path.isfile(f"{checkout.root}/{folder}{path}"):
                yield folder + path, checkout.read(folder + path)


def _by_target(patches: Sequence[Patch]) -> dict[str, Patch]:
    by_target = {}
    for patch in patches:
        for target in patch.targets:
            if target.endswith(".py"):
                by_target[target] = patch
    return by_target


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
        if first_use := _first_use(api, uses):
            line, certain = first_use
            if node := file_uses.definitions.get(owner):
                places[owner] = _Place(line, certain, _span_of(node))
            else:
                places.setdefault(syntax.MODULE_LEVEL, _Place(line, certain, slice(line - 1, line)))
    return dict(sorted(places.items(), key=lambda item: item[1].line))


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


def _first_use(api: str, uses: Uses) -> tuple[int, bool] | None:
    """Return the line at which some code first uses an API, and whether that is certain."""
    lines = uses.names | uses.members
    for name, line in lines.items():
        if f".{api}." in f".{name}." and (name.startswith(api) or name.endswith(api)):
            return line, True
    for name, line in lines.items():
        if _may_be_the_same(api, name):
            return line, False
    owner, _, member = api.rpartition(".")
    if not is_class(owner) or member not in uses.attributes:
        return None
    if _needs_its_owner(api) and not any(map(uses.touches, _signs_of_owner(api))):
        return None
    return uses.attributes[member], False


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
