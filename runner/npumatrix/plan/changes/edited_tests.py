"""What an edit to one file affects: which of its tests, and which of the names that other files may import.

A test counts if its own code differs, or that of something that it depends on: a helper, a constant, a fixture, an
imported name, or its class's `setUp`. Comments and layout do not count. Where it cannot be told, every test counts.
"""

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from operator import attrgetter

from npumatrix.plan.changes.file_parts import Kind, ParsedFile, Part

# Importing these changes nothing: torch loads torch_npu by itself.
_ALWAYS_LOADED = {"torch", "torch_npu", "numpy", "pytest"}
# It turns every use of CUDA in a file into one of the NPU.
_REWIRING = b"transfer_to_npu"
# Stands for a change that may affect anything.
WHOLE_FILE = Part(Kind.SHARED, "", (), ast.Pass())


@dataclass
class Effect:
    """What a change comes to in one file."""

    # Every test of the file is affected and, if it happens on import, every test of the files that import it.
    is_whole: bool = False
    is_on_import: bool = False
    # As `test_x`, `Class.test_x` or `Class.*`.
    tests: set[str] = field(default_factory=set)
    # The module's names that now mean something else.
    names: set[str] = field(default_factory=set)
    # Each test class of which only some tests and helpers are affected, with their names.
    members: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def functions(self, file: ParsedFile | None) -> list[str] | None:
        """Return the tests to run. None means all of them."""
        if self.is_whole or file is None:
            return None
        is_every_test = file.tests and self.tests.issuperset(file.tests)
        return None if is_every_test else sorted(self.tests)


def edited_tests(before: bytes, after: bytes) -> list[str] | None:
    """Return the tests that an edit affects, as `test_x` or `Class.test_x`. None means all of them."""
    old, new = ParsedFile.of(before), ParsedFile.of(after)
    if old is None or new is None:
        return None
    return effect_of(changed_parts(old, new), new).functions(new)


def changed_parts(old: ParsedFile, new: ParsedFile) -> list[Part]:
    """Return the parts that only one side has, each as the kind that says how far it reaches."""
    removed, added = old.parts, new.parts
    for identity in (attrgetter("owner", "condition", "text"), attrgetter("owner", "condition", "code")):
        shared = set(map(identity, removed)) & set(map(identity, added))
        removed = [part for part in removed if identity(part) not in shared]
        added = [part for part in added if identity(part) not in shared]
    changed = [widened(part, old, new) for part in removed] + [widened(part, new, old) for part in added]
    if _imports_before_rewiring(old, new) != _imports_before_rewiring(new, old):
        changed.append(WHOLE_FILE)
    return changed


def effect_of(changed: Iterable[Part], file: ParsedFile) -> Effect:
    """Follow some changed parts to all that name them, directly or through others."""
    effect = Effect()
    reached = list(changed)
    seen = set(reached)
    for part in reached:  # grows as it is read
        _add(part, file, effect)
        users = [user for user in file.users_of(part) if user not in seen]
        seen.update(users)
        reached += [widened(user, file, file) for user in users]
    return effect


def _add(part: Part, file: ParsedFile, effect: Effect) -> None:
    if part.kind is Kind.TEST:
        effect.tests.update(set(file.names_of(part)).intersection(file.tests))
    elif part.kind is Kind.SHARED and part.owner:
        effect.tests.update(file.tests_of(part.owner))
        for owner in file.with_subclasses(part.owner):
            effect.names.add(owner)
            effect.members[owner].update(test.rpartition(".")[2] for test in file.tests if test.startswith(f"{owner}."))
    elif part.kind in (Kind.SHARED, Kind.STATEMENT):
        effect.is_whole = True
        effect.is_on_import |= "__name__" not in part.condition
    if not part.owner:
        effect.names.update(part.names)
    elif part.names:
        for owner in file.with_subclasses(part.owner):
            effect.members[owner].update(part.names)


def widened(part: Part, file: ParsedFile, other_side: ParsedFile) -> Part:
    """Return a part as one that matters to its whole class or file, if it may act without being named there."""
    if part.kind is Kind.STATEMENT:
        # The line that makes the tests of a new class does nothing to the others.
        new_classes = part.uses & (file.bases.keys() - other_side.bases.keys())
        return replace(part, kind=Kind.SHARED, owner=min(new_classes)) if new_classes else part
    if part.kind is Kind.IMPORT:
        part = _with_submodule_name(part, other_side)
        return replace(part, kind=Kind.SHARED) if _acts_on_import(part, file, other_side) else part
    if part.kind is Kind.HELPER and _is_used_from_elsewhere(part, file):
        return replace(part, kind=Kind.SHARED)
    return part


def _with_submodule_name(part: Part, other_side: ParsedFile) -> Part:
    """Return `import torch.fx` as what defines `.fx`, if `torch` is there without it."""
    if not isinstance(part.node, ast.Import) or part.node.names[0].asname or "." not in _module_of(part):
        return part
    has_package = any(other.kind is Kind.IMPORT and other.names == part.names for other in other_side.parts)
    return replace(part, names=(f".{_module_of(part).rpartition('.')[2]}",)) if has_package else part


def _acts_on_import(part: Part, file: ParsedFile, other_side: ParsedFile) -> bool:
    """Return whether an import is there for what it does, or for the tests that it brings, rather than for a name."""
    if _REWIRING in part.text:
        return True
    module = _module_of(part)
    if module in _ALWAYS_LOADED or module.partition(".")[0] in sys.stdlib_module_names or file.users_of(part):
        return False
    is_on_both_sides = any(module == _module_of(other) for other in other_side.parts if other.kind is Kind.IMPORT)
    brings_tests = "Test" in part.names[0] and not part.names[0].endswith("TestCase")
    return brings_tests or part.names[0].startswith("test_") or not is_on_both_sides


def _module_of(part: Part) -> str:
    if isinstance(part.node, ast.Import):
        return part.node.names[0].name
    assert isinstance(part.node, ast.ImportFrom)
    module = "." * part.node.level + (part.node.module or "")
    # What `from torch_npu import _inductor` takes is a module too.
    return f"{module}.{part.node.names[0].name}" if module in _ALWAYS_LOADED else module


def _is_used_from_elsewhere(helper: Part, file: ParsedFile) -> bool:
    """Return whether a base class in another file, a decorator or a computed name may be what uses a helper."""
    decorators = list(map(ast.unparse, getattr(helper.node, "decorator_list", ())))
    if not helper.owner:
        # An ordinary fixture acts only where it is named.
        registers_it = any(re.search(r"register|impl|custom_op|name=", decorator) for decorator in decorators)
        return registers_it or (not file.users_of(helper) and _computes_names(file))
    if not file.users_of(helper) or file.may_inherit_tests(helper.owner):
        return True
    name = helper.names[0]
    is_setting = isinstance(helper.node, ast.Assign | ast.AnnAssign) and not name.isupper()
    overrides = is_setting or "property" in decorators or "super" in helper.uses or name.startswith("assert")
    return overrides and bool(file.foreign_bases(helper.owner))


def _computes_names(file: ParsedFile) -> bool:
    lookups = (b"globals()[", b"getfixturevalue(", b"sys.modules[__name__]")
    return any(lookup in part.text for part in file.parts for lookup in lookups)


def _imports_before_rewiring(file: ParsedFile, other_side: ParsedFile) -> set[bytes]:
    """Return the imports of both sides that come before transfer_to_npu here, and so still see the real CUDA."""
    imports = [part.text for part in file.parts if part.kind is Kind.IMPORT]
    place = next((place for place, text in enumerate(imports) if _REWIRING in text), 0)
    return {text for text in imports[:place] if b"torch." in text} & {part.text for part in other_side.parts}
