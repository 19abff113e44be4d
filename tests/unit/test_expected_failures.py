"""A failure that a decorator catches is an expected failure. One that the test itself catches is none."""

# ruff: noqa: PT009, PT027 (the tests under test are unittest's)

import contextlib
import functools
import inspect
import types
import unittest
from unittest import mock

import pytest

from npumatrix.inside.testing.limits import SimulatorLimits
from npumatrix.inside.testing.outcomes import Tally


def result_of(function):
    """The result of a test whose framework reports a pass."""
    tally = Tally(lambda _: None, SimulatorLimits())
    body = types.MethodType(function, unittest.TestCase())
    with contextlib.suppress(AssertionError), tally.following(body):
        body()
    passed = {"when": "call", "outcome": "passed", "passed": True, "failed": False, "skipped": False}
    tally.add_report(types.SimpleNamespace(duration=0, **passed))
    return tally.result("test_a.py::test_it")


def catching(test):
    @functools.wraps(test)
    def wrapper(self):
        try:
            test(self)
        except Exception:
            return

    return wrapper


def catching_without_wraps(test):
    def wrapper(self):
        with contextlib.suppress(AssertionError):
            test(self)

    return wrapper


def catching_by_default(test):
    @functools.wraps(test)
    def wrapper(self, test=test):
        with contextlib.suppress(AssertionError):
            test(self)

    return wrapper


class Catching:
    def __init__(self, test):
        self.test = test
        functools.update_wrapper(self, test)

    def __call__(self, case):
        with contextlib.suppress(AssertionError):
            self.test(case)


def asserting(test):
    return functools.wraps(test)(lambda self: self.assertRaises(AssertionError, test, self))


def for_each_dtype(test):
    @functools.wraps(test)
    def wrapper(self):
        for dtype in ("half", "float"):
            with contextlib.suppress(AssertionError):
                test(self, dtype)

    return wrapper


def twice_if_need_be(test):
    @functools.wraps(test)
    def wrapper(self):
        try:
            test(self)
        except AssertionError:
            test(self)

    return wrapper


def with_seeds(test, retries=2):
    @functools.wraps(test)
    def wrapper(self):
        for seed in range(retries):
            with contextlib.suppress(AssertionError):
                return test(self, seed)
        return None

    return wrapper


def unchanged(test):
    return test


@pytest.mark.parametrize(
    "catcher", [catching, catching_without_wraps, catching_by_default, Catching, asserting, unchanged]
)
@pytest.mark.parametrize("other", [unchanged, mock.patch("os.sep", "/")], ids=["alone", "among others"])
def test_a_failure_that_a_decorator_or_a_plug_in_catches_is_expected(catcher, other):
    def test_it(self):
        self.fail("wrong values")

    result = result_of(other(catcher(test_it)))
    assert (result.outcome, result.reason.values) == ("xfailed", {"error": "AssertionError: wrong values"})


def test_a_pass_for_another_dtype_does_not_make_up_for_it():
    assert result_of(for_each_dtype(lambda self, dtype: self.assertEqual(dtype, "float"))).outcome == "xfailed"


def test_a_skip_that_a_decorator_catches_is_a_skip():
    assert result_of(catching(lambda self: self.skipTest("no"))).outcome == "skipped"


def test_only_the_last_try_counts():
    tries = []

    @twice_if_need_be
    @mock.patch("os.getlogin")
    def test_it(self, new_mock):
        tries.append(new_mock)
        self.assertEqual(len(tries), 2)

    assert result_of(test_it).outcome == "passed"
    assert result_of(with_seeds(lambda self, seed: self.assertTrue(seed))).outcome == "passed"
    assert result_of(with_seeds(lambda self, seed: self.fail())).outcome == "xfailed"


def test_what_a_test_catches_itself_is_its_own_business():
    def api():
        raise ValueError

    @catching
    def test_it(self):
        self.assertRaises(ValueError, api)
        with contextlib.suppress(ValueError):
            api()

    assert result_of(test_it).outcome == "passed"


def test_a_decorator_that_inspects_its_test_gets_the_real_one():
    seen = []

    def test_it(self):
        pass

    @functools.wraps(test_it)
    def wrapper(self):
        seen.append(inspect.getfile(test_it))

    decorated = catching(wrapper)
    assert result_of(decorated).outcome == "passed"
    assert seen == [__file__]
    assert inspect.getclosurevars(decorated).nonlocals["test"] is wrapper


def test_a_catching_decorator_is_seen_below_one_that_inspects_it():
    inner = catching(lambda self: self.fail())

    @functools.wraps(inner)
    def wrapper(self):
        inspect.signature(inner)
        inner(self)

    assert result_of(wrapper).outcome == "xfailed"


def test_an_error_in_the_teardown_does_not_hide_a_failure():
    tally = Tally(lambda _: None, SimulatorLimits())
    tally.add("failed", "call", "wrong values")
    tally.add("error", "teardown", "cannot clean up")
    assert tally.result("test_a.py::test_it").phase == "call"
