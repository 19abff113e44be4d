"""Putting together the tree that one suite needs in one environment."""

import posixpath
from dataclasses import dataclass, field, replace

from npumatrix.base.errors import SetupError, message_of, suggestion
from npumatrix.base.text import counted
from npumatrix.config.models import PATCHED, Include, Suite
from npumatrix.messages import Message
from npumatrix.messages import planning as messages
from npumatrix.plan.choosing import entries, lists
from npumatrix.plan.trees.checkouts import Checkouts
from npumatrix.sources.blueprint import Blueprint, Part
from npumatrix.sources.diffs import targets_of


@dataclass
class Assembly:
    blueprint: Blueprint
    # The submodules that may hold tests of the suite but could not be fetched, and why.
    unfetched: dict[str, Message] = field(default_factory=dict)
    warnings: list[Message] = field(default_factory=list)
    # The paths to include that their source lacks.
    absent: list[str] = field(default_factory=list)
    # Included files that the tests may import, but that are not run as tests.
    not_run: set[str] = field(default_factory=set)

    @property
    def left_out(self) -> list[str]:
        """The submodules that nothing in the suite's keys leads into."""
        submodules = self.blueprint.submodules
        return sorted(path for path, is_held in submodules.items() if not is_held and path not in self.unfetched)


def assemble(checkouts: Checkouts, name: str, suite: Suite, env: str) -> Assembly:
    """Return the blueprint of a suite's tree: its source, submodules, included files and patches."""
    patches = tuple(checkouts.patches(suite.patches, suite.source, env))
    blueprint = replace(checkouts.blueprint(suite.source, env), patches=patches, edits=checkouts.edits(suite, env))
    assembly = Assembly(checkouts.with_submodules(blueprint, _paths_needed(suite, blueprint)))
    if suite.tests != PATCHED:
        _add_submodules_with_tests(assembly, checkouts, suite)
    _require_named_submodules(assembly.blueprint, suite)
    for include in suite.include:
        _add_included(assembly, checkouts, name, include, env)
    return assembly


def label(suite: Suite, env: str) -> str:
    """Return what a suite's tree is called. Suites that agree on this share their tree."""
    own = f"{env}: {suite.source}"
    return f"{own} with {', '.join(suite.patches)}" if suite.patches else own


def _paths_needed(suite: Suite, blueprint: Blueprint) -> list[str]:
    """Return the paths without which none of a suite's tests can be trusted."""
    needed = [*suite.submodules, *targets_of(blueprint.patches)]
    # A folder that is imported from or run in needs the submodule that it lies in, but not all those below it.
    for folder in [*suite.pythonpath, suite.cwd or "."]:
        needed.append(f"{folder}/*")
    importable = set(map(posixpath.normpath, suite.pythonpath))
    for path in blueprint.submodules:
        if posixpath.normpath(posixpath.dirname(path)) in importable:
            needed.append(path)
    return list(map(posixpath.normpath, needed))


def _add_submodules_with_tests(assembly: Assembly, checkouts: Checkouts, suite: Suite) -> None:
    """Add each submodule that `tests` leads into. If one cannot be fetched, the other tests still run."""
    parts = assembly.blueprint.all_parts
    for part in parts:  # grows as it is read
        for path in part.submodules:
            if assembly.blueprint.submodules.get(path) or not _may_hold_tests(path, part, suite):
                continue
            try:
                parts.append(checkouts.submodule(part, path))
            except SetupError as error:
                assembly.unfetched[path] = message_of(error)
    assembly.blueprint = replace(assembly.blueprint, parts=tuple(parts[1:]))


def _may_hold_tests(submodule: str, parent: Part, suite: Suite) -> bool:
    ways_in = [submodule]
    for link, target in parent.snapshot.links.items():
        leads_to = posixpath.normpath(posixpath.join(posixpath.dirname(parent.prefix + link), target))
        if f"{leads_to}/".startswith(f"{submodule}/") or submodule.startswith(f"{leads_to}/"):
            ways_in.append(parent.prefix + link)
    for path in ways_in:
        if entries.any_reaches(suite.entries, path) and not entries.any_holds(suite.exclude, path):
            return True
    return False


def _require_named_submodules(blueprint: Blueprint, suite: Suite) -> None:
    known = list(blueprint.submodules)
    # A path source holds the files of the submodules that are checked out.
    present = [*known, *blueprint.base.files]
    for path in suite.submodules:
        if not any(entries.holds(path, other) for other in present):
            hint = suggestion(path, known)
            raise SetupError(messages.NO_SUCH_SUBMODULE(origin=blueprint.base.origin, path=path, hint=hint))


def _add_included(assembly: Assembly, checkouts: Checkouts, suite: str, include: Include, env: str) -> None:
    wanted = list(map(posixpath.normpath, include.paths))
    for location in include.lists:
        wanted += lists.read_paths(checkouts.read(location, env), location)
    source = checkouts.with_submodules(checkouts.blueprint(include.source, env), wanted)
    parts = []
    found = set()
    for part in source.all_parts:
        taken = set()
        for file in part.snapshot.files:
            if named := _named_among(part.prefix + file, wanted):
                taken.add(file)
                found |= named
        parts.append(Part(part.snapshot, part.prefix, frozenset(taken)))
    assembly.blueprint = replace(assembly.blueprint, parts=(*assembly.blueprint.parts, *parts))
    if not include.run:
        # An absent helper shows in the test that imports it.
        assembly.not_run.update(path for part in parts for path in part.files)
    elif absent := [path for path in dict.fromkeys(wanted) if path not in found]:
        assembly.absent += absent
        count, paths = counted(len(absent), "path"), messages.listed(absent)
        assembly.warnings.append(messages.INCLUDED_ABSENT(suite=suite, source=include.source, count=count, paths=paths))


def _named_among(file: str, paths: list[str]) -> set[str]:
    """Return those of `paths` that are a file's own, or that of a folder above it."""
    own = {".", file}
    while file := posixpath.dirname(file):
        own.add(file)
    return own.intersection(paths)
