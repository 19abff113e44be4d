"""Putting together the tree that one suite needs in one environment."""

import posixpath
from dataclasses import dataclass, field, replace

from npumatrix.config.models import PATCHED, Include, Suite
from npumatrix.errors import SetupError, message_of, suggestion
from npumatrix.messages import Message
from npumatrix.messages import planning as messages
from npumatrix.plan import entries, lists
from npumatrix.plan.checkouts import Checkouts
from npumatrix.sources.blueprint import Blueprint, Part
from npumatrix.text import counted


@dataclass
class Assembly:
    blueprint: Blueprint
    # The submodules that may hold tests of the suite but could not be fetched, and why.
    unfetched: dict[str, Message] = field(default_factory=dict)
    warnings: list[Message] = field(default_factory=list)

    @property
    def left_out(self) -> list[str]:
        """The submodules that nothing in the suite's keys leads into."""
        parts = [part for part in self.blueprint.all_parts if part.only is None]
        every = {part.prefix + path for part in parts for path in part.snapshot.submodules}
        return sorted(every - {part.prefix.removesuffix("/") for part in parts} - self.unfetched.keys())


def assemble(checkouts: Checkouts, name: str, suite: Suite, env: str) -> Assembly:
    """Return the blueprint of a suite's tree: its source, submodules, included files and patches."""
    patches = tuple(checkouts.patches(suite.patches, suite.source, env))
    blueprint = replace(checkouts.blueprint(suite.source, env), patches=patches)
    needed = [*suite.submodules, *(path for patch in patches for path in patch.targets)]
    # A folder that is imported from or run in needs the submodule that it lies in, but not all those below it.
    needed += [f"{folder}/*" for folder in [*suite.pythonpath, suite.cwd] if folder]
    importable = {posixpath.normpath(folder) for folder in suite.pythonpath}
    needed += [path for path in blueprint.base.submodules if (posixpath.dirname(path) or ".") in importable]
    assembly = Assembly(checkouts.with_submodules(blueprint, map(posixpath.normpath, needed)))
    if suite.tests != PATCHED:
        _add_submodules_with_tests(assembly, checkouts, suite)
    _require_named_submodules(assembly.blueprint, suite)
    for include in suite.include:
        _add_included(assembly, checkouts, name, include, env)
    return assembly


def _add_submodules_with_tests(assembly: Assembly, checkouts: Checkouts, suite: Suite) -> None:
    """Add each submodule that `tests` leads into. One that cannot be had does not stop the suite's other tests."""
    parts = assembly.blueprint.all_parts
    for part in parts:  # grows as it is read
        for own_path in part.snapshot.submodules:
            path = part.prefix + own_path
            if any(known.prefix == f"{path}/" for known in parts) or not _may_hold_tests(path, part, suite):
                continue
            try:
                parts.append(Part(checkouts.submodule(part.snapshot, own_path), f"{path}/"))
            except SetupError as error:
                assembly.unfetched[path] = messages.SUBMODULE_LACKING(path=path, cause=message_of(error))
    assembly.blueprint = replace(assembly.blueprint, parts=tuple(parts[1:]))


def _may_hold_tests(submodule: str, parent: Part, suite: Suite) -> bool:
    ways_in = [submodule]
    for link, target in parent.snapshot.links.items():
        leads_to = posixpath.normpath(posixpath.join(posixpath.dirname(parent.prefix + link), target))
        if f"{leads_to}/".startswith(f"{submodule}/") or submodule.startswith(f"{leads_to}/"):
            ways_in.append(parent.prefix + link)
    open_ways = [path for path in ways_in if not entries.is_excluded(path, suite.exclude)]
    return any(entries.reaches(entry, path) for entry in suite.entries for path in open_ways)


def _require_named_submodules(blueprint: Blueprint, suite: Suite) -> None:
    known = [part.prefix + path for part in blueprint.all_parts for path in part.snapshot.submodules]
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
    if absent := [path for path in dict.fromkeys(wanted) if path not in found]:
        count, paths = counted(len(absent), "path"), messages.listed(absent)
        assembly.warnings.append(messages.INCLUDED_ABSENT(suite=suite, source=include.source, count=count, paths=paths))


def _named_among(file: str, paths: list[str]) -> set[str]:
    """Return those of `paths` that are a file's own, or that of a folder above it."""
    own = {".", file}
    while file := posixpath.dirname(file):
        own.add(file)
    return own.intersection(paths)
