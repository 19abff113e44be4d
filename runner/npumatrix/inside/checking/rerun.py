"""One more run of a test's body, in which the results of one API are spoiled."""

from __future__ import annotations

import random
import sys
import unittest
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import pytest

from ..linking import leaf
from ..observing.framework import Torch
from ..observing.index import Index
from ..observing.targets import Role, Target
from ..private.of_dispatch import OPERATOR_WRAPPERS, Dispatch
from .calls import CallFollower
from .effects import CallEffects, Operator, OperatorRun
from .tensors import Tensors

_SEED = 0
# What these return cannot be reached afterwards: it is Python's own numbers, or a copy of their operator's result.
_SPOILED_AT_ONCE = ("item", "tolist", "is_nonzero", "__bool__", "__int__", "__index__", "__float__", "detach")
# Every test moves its inputs and results with these, so they are no API's own.
_TRANSPORT = frozenset({"_to_copy", "copy", "lift_fresh", "detach", "alias", "_local_scalar_dense"})
_NO_FAILURES = (unittest.SkipTest, pytest.skip.Exception, pytest.xfail.Exception)


class _SeenEnough(BaseException):
    """Ends a rerun early. It is no Exception, so that the test does not catch it."""


@dataclass(frozen=True)
class Subject:
    """An API, and what it takes to follow its calls and operators. Files below `root` are the tests' own."""

    api: str
    index: Index
    root: str
    torch: Torch
    dispatch: Dispatch


class Rerun:
    """A context manager for a test's body. Afterwards, its attributes say what happened."""

    def __init__(self, subject: Subject, *, everywhere: Collection[str] = (), control_of: int | None = None) -> None:
        """The operators named in `everywhere` are spoiled outside the API's calls too.

        A control takes the same steps and spoils nothing. It ends once it has outlived `control_of` calls of the API.
        """
        self._subject = subject
        self._everywhere = everywhere
        self._spoils = control_of is None
        self._most_calls = control_of
        self._tensors = Tensors(subject.torch)
        self._follower = CallFollower(subject.index, subject.api, subject.root, self)
        self._contexts = ExitStack()
        self._effects: CallEffects | None = None
        self._is_an_operator = False
        self._is_stopped = False
        self._own_operators: set[str] = set()
        self._other_operators: set[str] = set()

        self.calls = 0
        self.failed = False
        # Whether results were spoiled that have one right value, and whether the API gave any that have none.
        self.spoiled_definite = False
        self.met_unspecified = False
        self.could_not_spoil = False

    @property
    def operators_used_elsewhere(self) -> set[str]:
        """The API's own operators that the test also ran on the device in another way."""
        return (self._own_operators & self._other_operators) - _TRANSPORT

    def seed(self) -> None:
        """Give every rerun the same random inputs, so that chance does not tell one from its control."""
        torch = self._subject.torch.module
        random.seed(_SEED)
        torch.default_generator.manual_seed(_SEED)
        torch.npu.manual_seed_all(_SEED)
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed(_SEED)

    def note_failure(self, _message: str = "") -> None:
        self.failed |= not self._is_stopped

    def __enter__(self) -> None:
        self._contexts.enter_context(self._subject.dispatch.mode(self._run_operator))
        self._contexts.enter_context(self._follower)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        """Keep a failure from pytest, which takes longer to describe one than most tests take to run."""
        self._contexts.close()
        self._effects = None
        if kind is None or issubclass(kind, _NO_FAILURES):
            return False
        self.note_failure()
        return True

    def call_began(self, target: Target) -> None:
        if self.failed or self.calls == self._most_calls:
            self._is_stopped = True
            raise _SeenEnough
        self.calls += 1
        if not self._only_builds(target):
            self._effects = CallEffects(self._tensors, shows_its_result=type(target.callee) is FunctionType)
            self._is_an_operator = _stands_for_an_operator(target)

    def call_ended(self, returned: Any, arguments: list[Any], *, raised: bool) -> None:
        effects, self._effects = self._effects, None
        if effects is None or raised:
            return
        with self._behind_the_scenes():
            results = effects.results(returned, arguments)
            self._spoil(results.computed, results.views)
            if effects.is_uninitialised or effects.is_unspecified:
                self.met_unspecified = True
            elif results.computed or results.views:
                self.spoiled_definite = True
            if self._is_an_operator:
                self._own_operators.add(effects.last_operator)

    def _only_builds(self, target: Target) -> bool:
        """Whether a call makes an object whose work comes later. A module's first weights are not its results."""
        targets = self._subject.index.targets_of(target.api)
        return target.role is Role.BUILDS and any(other.role is Role.WORKS for other in targets)

    def _run_operator(self, overload: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._is_stopped:  # The test has gone on, as it does after a subtest.
            raise _SeenEnough
        if any(map(self._tensors.takes_operators_over, types)):
            return NotImplemented  # The subclass goes first, and its own operators come back here.
        follower = self._follower
        was_muted, follower.is_muted = follower.is_muted, True
        try:
            result = overload(*args, **kwargs)
            operator = Operator.of(overload)
            if self._effects or operator.name in self._everywhere or operator.name not in self._other_operators:
                with self._behind_the_scenes():
                    result = self._after(operator, operator.bind(args, kwargs), result)
            return result
        finally:
            follower.is_muted = was_muted

    def _after(self, operator: Operator, values: dict[str, Any], result: Any) -> Any:
        """Take note of an operator that has run, and return the result that its caller is to get."""
        tensors = self._tensors
        step = OperatorRun.of(tensors, operator, values, result)
        if self._effects is None:
            if step.made or step.changed or step.views:
                self._other_operators.add(operator.name)
            if operator.name in self._everywhere:
                self._spoil([*step.made, *step.changed], step.views)
            return result

        name = leaf(self._subject.api)
        is_number = isinstance(result, (int, float, complex))
        if name not in _SPOILED_AT_ONCE and not (is_number and name == operator.name):
            assert self._subject.torch.internals is not None
            self._effects.add(step, in_backward_pass=self._subject.torch.internals.running_node() is not None)
            return result
        if not any(map(tensors.is_on_device, tensors.among(values.values()))):
            return result
        self.spoiled_definite = True
        copies = [tensor for tensor in step.made if not tensors.is_on_device(tensor)]
        self._spoil(copies, step.views if name == operator.name else ())
        return tensors.wrong_number(result) if is_number and self._spoils else result

    def _spoil(self, computed: list[Any], views: Collection[Any]) -> None:
        self._tensors.overwrite(computed, wrongly=self._spoils)
        if self._spoils:
            self._tensors.replace(views)

    @contextmanager
    def _behind_the_scenes(self) -> Iterator[None]:
        """An error of the check's own, as with a quantized tensor, must not pass for a failure of the test."""
        try:
            with self._subject.dispatch.unseen():
                yield
        except Exception:
            self.could_not_spoil = True


def _stands_for_an_operator(target: Target) -> bool:
    """Tell such an API from one that runs the operators that it is given, as torch.vmap or a container does."""
    if type(target.callee) is not FunctionType:
        return True
    module = target.callee.__module__ or ""
    return module.startswith(OPERATOR_WRAPPERS) and not module.endswith(".container")
