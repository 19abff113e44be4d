"""Which of a file's tests the run is about, and which of those this process runs."""

from __future__ import annotations

import fnmatch
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import pytest

from .. import wire
from ..linking import Names


@dataclass
class Test:
    """One test of the file."""

    id: str
    # None for a test that pytest could not collect.
    item: pytest.Item | None
    # Why it is reported as skipped without being run, if it is.
    left_out: wire.Reason | None = None
    # The APIs and the dtype of its `api` markers.
    marks: list[str] = field(default_factory=list)
    dtype: str = ""
    # The APIs of the op_db, module_db or optim_db entry that it was generated from. Only `--api` needs them.
    entry: Sequence[str] = ()
    # See identity.py.
    identity: str = ""
    # The key that names it in the list of disabled tests, in a run of only those.
    disabled_entry: str = ""


def choose(tests: Sequence[Test], task: wire.RunTests, names: Names) -> list[Test]:
    """Return the tests that the suite and the command line ask for. `-k` is applied by pytest."""
    selectors = set(task.selectors)
    chosen = []
    for test in tests:
        if not task.whole and selectors.isdisjoint(_selectors_of(test.id)):
            continue
        if task.functions and not any(_comes_from(test.id, function) for function in task.functions):
            continue
        if task.wanted_apis and not _may_be_about(test, task.wanted_apis, names):
            continue
        chosen.append(test)
    return chosen


def unmatched_selectors(tests: Sequence[Test], task: wire.RunTests) -> list[str]:
    if not task.selectors:
        return []
    matched: set[str] = set()
    for test in tests:
        matched.update(_selectors_of(test.id))
    return [selector for selector in task.selectors if selector not in matched]


def _selectors_of(test: str) -> list[str]:
    """Return the node ids that select a test: those of its file, its classes and its function, and its own."""
    parts = test.partition("[")[0].split("::")
    return [test, *("::".join(parts[:length]) for length in range(1, len(parts) + 1))]


def _may_be_about(test: Test, globs: Sequence[str], names: Names) -> bool:
    named = names.candidates(test.id, test.marks or test.entry)
    if not named:  # it may still turn out to call a wanted API
        return True
    return any(fnmatch.filter(named, glob) for glob in globs)


def _comes_from(test: str, function: str) -> bool:
    """Whether a test is, or was generated from, a function written as "test_x" or "Class.test_x"."""
    *_, owner, name = test.partition("[")[0].split("::")
    written_owner, _, written_name = function.rpartition(".")
    # torch appends the device to a class's name, and the parameters to a function's.
    if not owner.startswith(written_owner.rpartition(".")[2]):
        return False
    return name == written_name or name.startswith(f"{written_name}_")


def share_of(tests: Sequence[Test], task: wire.RunTests) -> set[str]:
    """Return the ids of the tests that fall to this process."""
    if task.only:
        return set(task.only)
    groups = _inseparable_groups(tests)
    start = len(groups) * task.part // task.parts
    end = len(groups) * (task.part + 1) // task.parts
    in_part = groups[start:end]
    done = set(task.done)
    undone = [group for group in in_part if not done.issuperset(group)]
    if undone:
        return _ids_in(undone)
    # With every test done, what is missing is the process's exit, and only running them again shows that.
    return _ids_in(in_part)


def _inseparable_groups(tests: Sequence[Test]) -> list[list[str]]:
    """Group the tests of a function with numbered parameters, as two processes may number them differently."""
    groups: dict[str, list[str]] = {}
    for test in tests:
        key = test.id.partition("[")[0] if test.identity else test.id
        groups.setdefault(key, []).append(test.id)
    # Sorted, because two processes may collect in different orders.
    return [groups[key] for key in sorted(groups)]


def _ids_in(groups: Collection[list[str]]) -> set[str]:
    return {test for group in groups for test in group}
