"""Which tests a change to some patches can affect. The patched files are compared, and not the patches' text."""

from collections.abc import Mapping
from dataclasses import replace

from npumatrix.config.models import PATCHED, SITE_PACKAGES, Config
from npumatrix.plan.changes.affected import AffectedTests, Functions
from npumatrix.plan.changes.references import SourceTree, is_installed
from npumatrix.plan.choosing import entries
from npumatrix.plan.choosing.python_files import PythonFiles
from npumatrix.plan.trees import assembly
from npumatrix.plan.trees.checkouts import Checkouts
from npumatrix.sources.blueprint import Blueprint
from npumatrix.sources.diffs import Patch, targets_of

# A patch's name -> what it was before, or None if it is new.
OldPatches = Mapping[str, bytes | None]


def set_of_tests(config: Config, patch_set: str) -> str:
    """Return a patch set itself or, for one that patches installed packages, the set of test patches beside it."""
    if config.patches[patch_set].to != SITE_PACKAGES:
        return patch_set
    suite = config.suite_of_patch_set(patch_set)
    return "" if suite.source == SITE_PACKAGES else next(iter(config.sets_for_tree(suite)), "")


def affected_by(
    old: OldPatches, checkouts: Checkouts, patch_set: str, env: str
) -> tuple[dict[str, Functions], set[str]]:
    """Return the affected tests among those that run with a patch set, and the patches that lead to no test.

    Edits that are taken from an editable copy count as changes too.
    """
    suite = checkouts.config.suite_of_patch_set(patch_set)
    blueprint = assembly.assemble(checkouts, patch_set, suite, env).blueprint
    tree = checkouts.tree(blueprint, user=env, label=assembly.label(suite, env))
    installed = checkouts.patches(suite.patches, SITE_PACKAGES, env)
    changed = [patch for patch in [*blueprint.patches, *installed] if patch.name in old]
    changed += [Patch(name, content) for name, content in old.items() if content]
    # An installed file is not in the tree, so all of it counts as changed.
    paths = targets_of(changed).union(blueprint.edits)
    contents = _as_it_was(blueprint, old).read({path for path in paths if not is_installed(path)})

    is_test = PythonFiles(tree.root)
    patched = targets_of(blueprint.patches) | paths
    listed = [entry for user in checkouts.config.users_of(patch_set) for entry in user.entries if entry != PATCHED]

    def is_run(path: str) -> bool:
        return is_test(path) and (path in patched or any(entries.covers(entry, path, is_test) for entry in listed))

    affected = AffectedTests(SourceTree(tree.root, tree.files), {path: contents.get(path) for path in paths}, is_run)
    tests = affected.by_file()
    # A new patch that changes no test is there to have the whole file run.
    new = targets_of(patch for patch in changed if old[patch.name] is None)
    tests |= dict.fromkeys(filter(is_run, new.intersection(tree.files) - affected.touched().keys()), ())
    failed = [report for report in tree.patches if report.error and report.name in old]
    for report in failed:
        # These are chosen so that the error shows. That of a helper's patch shows in any test.
        tests |= dict.fromkeys(list(filter(is_test, report.targets)) or sorted(filter(is_test, patched))[:1], ())
    idle = {patch.name for patch in changed if set(affected.unused()).issuperset(patch.targets)}
    return tests, idle - {report.name for report in failed}


def _as_it_was(blueprint: Blueprint, old: OldPatches) -> Blueprint:
    place = {patch.name: place for place, patch in enumerate(blueprint.patches)}
    patches = [patch for patch in blueprint.patches if patch.name not in old]
    patches += [Patch(name, content) for name, content in old.items() if content]
    return replace(blueprint, edits={}, patches=tuple(sorted(patches, key=lambda patch: place.get(patch.name, 0))))
