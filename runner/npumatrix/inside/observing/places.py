"""Works out where a call worked, from the objects that it was given and gave back.

Objects are opened through the garbage collector's view of them, so that none of the test's code runs.
"""

from __future__ import annotations

import logging
import types
import unittest
from collections import deque
from collections.abc import Iterable
from contextlib import nullcontext
from enum import Enum
from gc import get_referents
from typing import Any

from ..private.of_torch import FAKE_TENSOR_CLASSES, MODULE_TABLES
from .framework import Torch
from .shielded import shield

shield(globals())

# The values of `Place` in facts.py.
DEVICE, CPU, META, UNKNOWN, NOWHERE, STUB = "device", "cpu", "meta", "unknown", "nowhere", "stub"
NAMED = "named"
# A call that involves several places counts for the one that comes first here.
_ORDER = (STUB, DEVICE, CPU, META, UNKNOWN, NOWHERE)
_BY_DEVICE_TYPE = {"npu": DEVICE, "cpu": CPU, "meta": META}
_DLPACK_CPU = 1

# A search gives up after this many objects. Once a test's searches have met very many, they give up much sooner.
_MOST_OBJECTS = 3000
_MOST_OBJECTS_IN_A_TEST = 30_000
_MOST_OBJECTS_THEREAFTER = 100

_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
_CONTAINERS = (tuple, list, dict, set, frozenset, deque, slice)
# Code and its surroundings lead to every object of the test, whether or not the call uses it.
_NOT_DATA = (
    type,
    types.ModuleType,
    types.FunctionType,
    types.BuiltinFunctionType,
    types.CodeType,
    types.FrameType,
    BaseException,
    logging.Logger,
    unittest.TestCase,
)


class _Kind(Enum):
    TENSOR = "a tensor"
    FAKE = "a tensor that computes nothing"
    PROXY = "a tensor's stand-in, while fx traces"
    HAS_DEVICE = "a generator of random numbers, or a storage"
    ARRAY = "another library's array, such as NumPy's or Paddle's"
    CONTAINER = "a tuple, list or the like"
    MODULE = "a torch.nn.Module"
    LAZY = "a Python generator, which may yet make tensors"
    OPAQUE = "an object that may hold tensors where Python cannot see them"
    HOLDER = "any other object"
    NOT_DATA = "a function, class or the like"


def best(*places: str) -> str:
    return min(places, key=_ORDER.index)


def named_by(values: Iterable[Any]) -> str:
    """Return the place that some values name, as "npu:0" or torch.device("cpu") does."""
    place = NOWHERE
    for value in values:
        if type(value) is str or type(value).__name__ == "device":
            device_type = str(value).partition(":")[0]
            if device_type in ("npu", "cpu"):
                place = best(place, _BY_DEVICE_TYPE[device_type])
    return place


def of_call(found: str, named: str, *, raised: bool) -> str:
    """Return a call's place, from that of the tensors that were found and that which its arguments name."""
    # Module.to("npu") that raises has been refused by the device, though its tensors are still on the CPU.
    if raised and named == DEVICE:
        return DEVICE
    if found != NOWHERE:
        return found
    return NAMED if named == DEVICE else named


class Locator:
    """Finds the places of one test's values, by a breadth-first search of each for the tensors nearest to it."""

    def __init__(self, torch: Torch | None) -> None:
        self.torch = torch
        self._kinds: dict[type, _Kind] = {}
        self._objects_met = 0

    def place_of(self, values: Iterable[Any], *, traces: bool = False) -> str:
        """Return the best place among some values. With `traces`, the API builds graphs, so a proxy is its data."""
        place = NOWHERE
        with self.torch.quietly() if self.torch else nullcontext():
            for value in values:
                if type(value) not in _PLAIN:
                    place = best(place, self._search(value, traces))
                if place == DEVICE:
                    break
        return place

    def _search(self, start: Any, traces: bool) -> str:
        limit = _MOST_OBJECTS if self._objects_met < _MOST_OBJECTS_IN_A_TEST else _MOST_OBJECTS_THEREAFTER
        # The objects are kept, so that their ids stay their own.
        seen: dict[int, Any] = {}
        place, level = NOWHERE, [start]
        while level and place in (NOWHERE, UNKNOWN):
            # What a container holds is as near as the container. What any other object holds is a step further.
            holders: list[Any] = []
            for value in level:
                if type(value) in _PLAIN or id(value) in seen:
                    continue
                seen[id(value)] = value
                self._objects_met += 1
                place = best(place, self._visit(value, traces, level, holders))
                if place == DEVICE or len(seen) > limit:
                    return best(place, UNKNOWN)
            level = get_referents(*holders)
        return place

    def _visit(self, value: Any, traces: bool, level: list[Any], holders: list[Any]) -> str:
        """Return a value's own place, and add what it holds to the level, or itself to the holders."""
        kind = self._kind_of(type(value))
        if kind is _Kind.TENSOR:
            assert self.torch is not None
            return _BY_DEVICE_TYPE.get(self.torch.device_type(value), UNKNOWN)
        if kind is _Kind.FAKE or (kind is _Kind.PROXY and not traces):
            return META
        if kind is _Kind.HAS_DEVICE:
            return _BY_DEVICE_TYPE.get(value.device.type, UNKNOWN)
        if kind is _Kind.ARRAY:
            return _place_of_array(value)
        if kind is _Kind.CONTAINER:
            level.extend(get_referents(value))
        elif kind is _Kind.MODULE:
            level.extend(self._members_of(value))
        elif kind is _Kind.LAZY and value.gi_frame is not None:
            # `model.parameters()` cannot be run without using it up, but its variables lead to the model.
            level.extend(value.gi_frame.f_locals.values())
        elif kind in (_Kind.HOLDER, _Kind.OPAQUE):
            holders.append(value)
        if kind in (_Kind.LAZY, _Kind.OPAQUE):
            return UNKNOWN
        return NOWHERE

    def _members_of(self, module: Any) -> list[Any]:
        """Return a module's parameters, buffers and children, and the other tensors and modules that it keeps."""
        attributes, members = vars(module), []
        for table in MODULE_TABLES:
            for _, member in attributes.get(table, {}).items():
                members.append(member)
        # An instance of a ScriptModule subclass has no tables. It keeps the module that has them.
        for value in attributes.values():
            if self._kind_of(type(value)) in (_Kind.TENSOR, _Kind.MODULE):
                members.append(value)
        return members

    def _kind_of(self, cls: type) -> _Kind:
        if cls not in self._kinds:
            self._kinds[cls] = _kind_in_torch(self.torch, cls) or _kind_in_python(cls)
        return self._kinds[cls]


def _kind_in_torch(torch: Torch | None, cls: type) -> _Kind | None:
    if torch is None:
        return None
    names = {base.__name__ for base in cls.__mro__}
    if issubclass(cls, torch.tensor_class):
        return _Kind.FAKE if names & FAKE_TENSOR_CLASSES else _Kind.TENSOR
    if issubclass(cls, torch.module_class):
        return _Kind.MODULE
    if issubclass(cls, torch.generator_class) or "StorageBase" in names:
        return _Kind.HAS_DEVICE
    if "Proxy" in names and cls.__module__.startswith("torch."):
        return _Kind.PROXY
    if hasattr(cls, "next_functions"):  # A node of autograd's graph.
        return _Kind.OPAQUE
    return None


def _kind_in_python(cls: type) -> _Kind:
    if issubclass(cls, _CONTAINERS):
        return _Kind.CONTAINER
    if issubclass(cls, _NOT_DATA) or hasattr(cls, "__members__"):  # The latter is an enumeration, from C++ or not.
        return _Kind.NOT_DATA
    if cls is types.GeneratorType:
        return _Kind.LAZY
    if hasattr(cls, "__dlpack_device__"):
        return _Kind.ARRAY
    for base in cls.__mro__:
        # torch_npu's own C++ objects, such as graphs and memory pools, have no counterpart on the CPU.
        if base.__module__.startswith("torch_npu._C"):
            break
        if base.__name__ == "pybind11_object":
            return _Kind.OPAQUE
    return _Kind.HOLDER


def _place_of_array(array: Any) -> str:
    try:
        device_type, _ = array.__dlpack_device__()
    except Exception:
        return UNKNOWN
    return CPU if device_type == _DLPACK_CPU else UNKNOWN
