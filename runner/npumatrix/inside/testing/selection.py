"""Which of a file's tests the run is about, and which of those this process runs."""

from __future__ import annotations

import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import pytest

from .. import patterns, wire
from ..linking import Names
from ..node_ids import TestId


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
    templates = [] if task.whole else _not_among_ids(tests, task.selectors)
    chosen = []
    for test in tests:
        is_named = task.whole or not selectors.isdisjoint(TestId.parse(test.id).selectors())
        if not is_named and not any(_is_made_from(test, template) for template in templates):
            continue
        if task.functions and not _comes_from_any(test, task.functions):
            continue
        if task.wanted_apis and not _may_be_about(test, task.wanted_apis, names):
            continue
        chosen.append(test)
    return chosen


def _comes_from_any(test: Test, functions: Sequence[str]) -> bool:
    test_id, written = TestId.parse(test.id), _written_as(test)
    # A test may have been copied to a class of another name.
    if written in functions:
        return True
    own_name = written.rpartition(".")[2]
    for function in filter(test_id.comes_from, functions):
        # test_add_dense is no variant of test_add, if it is a function of its own.
        is_namesake = own_name.startswith(f"{function.rpartition('.')[2]}_") and test_id.comes_from(own_name)
        if not is_namesake:
            return True
    return False


def _written_as(test: Test) -> str:
    """Return `Class.test_x` for the function under a test's decorators, or "" if it was made in another way."""
    try:
        function = inspect.unwrap(test.item.function)  # type: ignore[union-attr]
        return str(function.__qualname__) if function.__code__.co_name == function.__name__ else ""
    except (AttributeError, ValueError):
        return ""


def unmatched_selectors(tests: Sequence[Test], task: wire.RunTests) -> list[str]:
    absent = _not_among_ids(tests, task.selectors)
    return [selector for selector in absent if not any(_is_made_from(test, selector) for test in tests)]


def _is_made_from(test: Test, selector: str) -> bool:
    """Return whether a selector names a test as it is written, before torch adds a device and a dtype to its id."""
    own, named = TestId.parse(test.id), TestId.parse(selector)
    if named.parameters or not own.classes:
        return False
    written_class = named.as_written.rpartition(".")[0].rpartition(".")[2]
    # A device is added in capitals. Anything else is another class, or a typing mistake.
    is_of_class = re.fullmatch(rf"{re.escape(written_class)}([A-Z][A-Z0-9]+)?", own.classes[-1])
    return bool(is_of_class) and _comes_from_any(test, [named.as_written])


def _not_among_ids(tests: Sequence[Test], selectors: Sequence[str]) -> list[str]:
    if not selectors:
        return []
    matched: set[str] = set()
    for test in tests:
        matched.update(TestId.parse(test.id).selectors())
    return [selector for selector in selectors if selector not in matched]


def _may_be_about(test: Test, globs: Sequence[str], names: Names) -> bool:
    named = names.candidates(test.id, test.marks or test.entry)
    if not named:  # it may still turn out to call a wanted API
        return True
    return any(patterns.matches_any(globs, api) for api in named)


def slice_of(tests: list[Test], task: wire.RunTests) -> list[Test]:
    """Return the tests that fall to this shard. That depends on nothing but their ids."""
    if task.parts == 1 or task.only:
        return tests
    if len(tests) < wire.FEWEST_TESTS_SHARED:
        return tests if task.part == task.home_part else []
    # Sorted, because two hosts may collect in different orders.
    groups = sorted(set(map(_group_of, tests)))
    mine = set(groups[len(groups) * task.part // task.parts : len(groups) * (task.part + 1) // task.parts])
    return [test for test in tests if _group_of(test) in mine]


def share_of(tests: Sequence[Test], task: wire.RunTests) -> set[str]:
    """Return the ids of the tests that fall to this process."""
    if task.only:
        return set(task.only)
    if task.failed_before:
        return set(task.failed_before)
    done = set(task.done)
    undone_groups = {_group_of(test) for test in tests if test.id not in done}
    undone = [test.id for test in tests if _group_of(test) in undone_groups]
    # With every test done, what is missing is the process's exit, and only running them again shows that.
    return set(_first_part(undone or [test.id for test in tests], task))


def _first_part(tests: list[str], task: wire.RunTests) -> list[str]:
    begin = next((tests.index(test) for test in task.begin_at if test in tests), 0)
    starts = set(task.part_starts)
    end = next((index for index in range(begin + 1, len(tests)) if tests[index] in starts), len(tests))
    return tests[begin:end]


def _group_of(test: Test) -> str:
    """Keep together the tests of a function with numbered parameters, which another run may number differently."""
    return TestId.parse(test.id).function if test.identity else test.id
