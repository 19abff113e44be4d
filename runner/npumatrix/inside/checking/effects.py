"""What an operator did to tensors, and which of all that a call of an API did are its results.

Only results are spoiled, and only once the call has returned. If the steps on the way were, an API might refuse its own
intermediate values, and so fail a test that checks nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..private.of_dispatch import signature
from .tensors import Tensors

# Their values are whatever the memory held before.
_UNINITIALISED = ("empty", "new_empty", "resize", "_resize_output")
# They are declared to write a tensor, and leave its values alone.
_BOOKKEEPING = ("record_stream", "set")


class Operator(NamedTuple):
    # Shared by all its overloads and its in-place form, as a kernel usually is.
    name: str
    arguments: Sequence[Any]
    tags: frozenset[str]

    @staticmethod
    @functools.cache
    def of(overload: Any) -> Operator:
        name, arguments = signature(overload)
        return Operator(name.removesuffix("_"), arguments, frozenset(tag.name for tag in overload.tags))

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        values = {argument.name: argument.default_value for argument in self.arguments}
        return values | dict(zip(values, args)) | kwargs

    def draws_at_random(self, values: dict[str, Any]) -> bool:
        """Attention and `rrelu` are declared random, but are so only with dropout, or while training."""
        if "nondeterministic_seeded" not in self.tags and "dropout" not in self.name:
            return False
        return values.get("dropout_p") != 0 and values.get("train", values.get("training")) is not False


class OperatorRun(NamedTuple):
    """One run of an operator. Its lists are empty unless it involved the device."""

    operator: Operator
    is_random: bool
    made: Sequence[Any] = ()
    changed: Sequence[Any] = ()
    views: Sequence[Any] = ()

    @classmethod
    def of(cls, tensors: Tensors, operator: Operator, values: dict[str, Any], result: Any) -> OperatorRun:
        is_random = operator.draws_at_random(values)
        inputs, outputs = tensors.among(values.values()), tensors.among([result])
        if operator.name in _BOOKKEEPING or not any(map(tensors.is_on_device, inputs + outputs)):
            return cls(operator, is_random)
        if "inplace_view" in operator.tags:
            return cls(operator, is_random, views=outputs)

        written = [argument for argument in operator.arguments if argument.alias_info and argument.alias_info.is_write]
        changed = tensors.among(values[argument.name] for argument in written)
        input_memory = set(map(tensors.memory_of, inputs))
        made, views = [], []
        for output in outputs:
            if tensors.memory_of(output) not in input_memory:
                made.append(output)
            elif not changed:
                views.append(output)
        return cls(operator, is_random, made, changed, views)

    @property
    def is_uninitialised(self) -> bool:
        return self.operator.name.startswith(_UNINITIALISED)


class CallResults(NamedTuple):
    computed: list[Any]
    # Only of a call that computed nothing.
    views: list[Any]


class CallEffects:
    """Gathers the steps of one call of an API."""

    def __init__(self, tensors: Tensors, *, shows_its_result: bool) -> None:
        """A C function does not show its result, so all that it wrote is taken for that."""
        self._tensors = tensors
        self._shows_its_result = shows_its_result
        # Intermediate tensors are known only by their memory, so that they are freed as usual.
        self._made: set[int] = set()
        self._written: set[int] = set()
        self._certain: list[Any] = []
        self._views: list[Any] = []
        self.is_unspecified = False
        self._has_left_memory_unset = False
        self._last_to_compute = self._last_to_view = ""

    @property
    def last_operator(self) -> str:
        """The name of the operator that gave the call's result."""
        return self._last_to_compute or self._last_to_view

    @property
    def is_uninitialised(self) -> bool:
        return self._has_left_memory_unset and not self._written

    def add(self, step: OperatorRun, *, in_backward_pass: bool) -> None:
        memory_of = self._tensors.memory_of
        self.is_unspecified |= step.is_random
        self._made.update(map(memory_of, step.made))
        if step.is_uninitialised:
            self._has_left_memory_unset |= bool(step.made or step.views)
            return
        for tensor in (*step.made, *step.changed):
            self._written.add(memory_of(tensor))
            # Gradients, and the tensors that were there before the call, need not be reachable from its arguments.
            if not self._shows_its_result or in_backward_pass or memory_of(tensor) not in self._made:
                self._certain.append(tensor.data)
            if not in_backward_pass:
                self._last_to_compute = step.operator.name
        for view in step.views:
            if memory_of(view) not in self._made:
                self._views.append(view)
                self._last_to_view = step.operator.name

    def results(self, returned: Any, arguments: Sequence[Any]) -> CallResults:
        tensors = self._tensors
        computed, views = self._certain, self._views
        if self._shows_its_result and (self._written or views):
            outputs, inputs = tensors.reachable_from([returned]), tensors.reachable_from(arguments)
            computed = computed + [tensor for tensor in outputs + inputs if tensors.memory_of(tensor) in self._written]
            # They are known by their memory, since `detach` returns another tensor than its operator made.
            viewed, given = set(map(tensors.memory_of, views)), set(map(id, inputs))
            views = [tensor for tensor in outputs if tensors.memory_of(tensor) in viewed and id(tensor) not in given]
        return CallResults(computed, [] if computed else views)
