"""Making pytest's items agree with the tests that unittest has loaded for a script."""

from __future__ import annotations

import inspect
import unittest
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from ..private import of_python
from .narrowing import Narrowing


class LoadedTests:
    """The tests that a script was about to run, after `load_tests` and anything else that it did to them."""

    def __init__(self, narrowing: Narrowing) -> None:
        self.narrowing = narrowing
        self._cases: list[unittest.TestCase] = []
        # The cases that unittest made from their class alone, as pytest does, by id. The others may hold state.
        self._ordinary: dict[int, unittest.TestCase] = {}

    def noting(self, load_class: Callable[..., unittest.TestSuite]) -> Callable[..., unittest.TestSuite]:
        """Wrap `TestLoader.loadTestsFromTestCase`, so as to learn which cases it made."""

        def load_and_note(loader: unittest.TestLoader, owner: type) -> unittest.TestSuite:
            suite = load_class(loader, owner)
            self._ordinary.update((id(case), case) for case in _cases_in(suite))
            return suite

        return load_and_note

    def take(self, suite: unittest.TestSuite) -> None:
        self._cases = list(_cases_in(suite))

    def reconcile(self, module: pytest.Module, items: list[pytest.Item]) -> tuple[list[pytest.Item], list[pytest.Item]]:
        """Return an item for each loaded test, in unittest's order, and the items that unittest would not have run."""
        if not self._cases and not any(map(_is_unittest_item, items)):
            return items, []  # its tests are all pytest's, and the block is only a habit

        collected: dict[tuple[object, str], list[pytest.Item]] = defaultdict(list)
        for item in items:
            collected[getattr(item, "cls", None), item.name].append(item)
        # The names that pytest's own items will take.
        ordinary = [case for case in self._cases if id(case) in self._ordinary and collected[_key_of(case)]]
        names = Counter({f"{type(case).__name__}::{of_python.method_name(case)}" for case in ordinary})
        classes: dict[type, _ClassOfCases] = {}
        in_order = []
        for case in self._cases:
            twins = collected[_key_of(case)]
            if twins and id(case) in self._ordinary:
                in_order.append(twins.pop(0))
                continue
            if type(case) not in classes:
                classes[type(case)] = _ClassOfCases.from_parent(module, name=type(case).__name__, owner=type(case))
            parent = classes[type(case)]
            in_order.append(_Case.from_parent(parent, name=_unused_name(parent.name, case, names), case=case))

        loaded = set(map(_key_of, self._cases))
        left_out: list[pytest.Item] = []
        for key, twins in collected.items():
            if key not in loaded:
                left_out.extend(filter(_looks_like_a_test, twins))
        return in_order, left_out


def _cases_in(suite: Any) -> Iterator[unittest.TestCase]:
    if isinstance(suite, unittest.TestCase):
        yield suite
        return
    for member in suite:
        yield from _cases_in(member)


def _key_of(case: unittest.TestCase) -> tuple[object, str]:
    return type(case), of_python.method_name(case)


def _is_unittest_item(item: pytest.Item) -> bool:
    return issubclass(getattr(item, "cls", None) or object, unittest.TestCase)


def _looks_like_a_test(item: pytest.Item) -> bool:
    """Tell a test that was left out from a helper that pytest takes for one, such as `test_all(model, device)`."""
    if _is_unittest_item(item) or hasattr(item, "callspec") or not isinstance(item, pytest.Function):
        return True
    return not inspect.signature(item.obj).parameters


def _unused_name(class_name: str, case: unittest.TestCase, names: Counter[str]) -> str:
    """Name a case after its method or function, with a number if that name is taken."""
    name = of_python.method_name(case)
    if name == "runTest":
        name = case.id().rpartition(".")[2]
    names[f"{class_name}::{name}"] += 1
    count = names[f"{class_name}::{name}"]
    return name if count == 1 else f"{name}[{count}]"


class _ClassOfCases(pytest.Collector):
    """Runs the set-up and teardown of a class whose cases pytest did not collect."""

    def __init__(self, *, owner: type[unittest.TestCase], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._owner = owner

    def collect(self) -> list[pytest.Item]:
        return []

    def setup(self) -> None:
        if not getattr(self._owner, "__unittest_skip__", False):
            self.addfinalizer(self._owner.doClassCleanups)
            self._owner.setUpClass()
            self.addfinalizer(self._owner.tearDownClass)


class _Case(pytest.Item):
    """A test that only unittest could have made, such as a `FunctionTestCase` or a doctest."""

    def __init__(self, *, case: unittest.TestCase, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._case = case
        method = getattr(case, of_python.method_name(case))
        self.own_markers.extend(getattr(method, "pytestmark", ()))

    def runtest(self) -> None:
        result = _Result()
        self._case(result)
        if result.exceptions:
            raise result.exceptions[0]
        if result.unexpectedSuccesses:
            pytest.fail("Unexpected success", pytrace=False)
        if result.skipped:
            pytest.skip(result.skipped[0][1])
        if result.expectedFailures:
            pytest.xfail("")

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, self.name


class _Result(unittest.TestResult):
    """Keeps the exceptions themselves, and not only their text."""

    def __init__(self) -> None:
        super().__init__()
        self.exceptions: list[BaseException] = []

    def addError(self, test: object, err: Any) -> None:  # noqa: N802
        self.exceptions.append(err[1])

    addFailure = addError  # noqa: N815

    def addSubTest(self, test: object, subtest: object, err: Any) -> None:  # noqa: N802
        if err is not None:
            self.addError(subtest, err)
