"""Works out where a call worked, from the objects that it was given and gave back.

Objects are opened through the garbage collector's view of them, so that none of the test's code runs.
"""

from __future__ import annotations

import logging
import types
import unittest
from collections import deque
from collections.abc import Iterable
from gc import get_referents
from itertools import islice
from typing import Any

from ..private.of_torch import FAKE_TENSOR_CLASSES, MODULE_TABLES
from .framework import Torch
from .shielded import __builtins__  # noqa: F401

# The values of `Place` in store/events.py.
DEVICE, CPU, META, UNKNOWN, NOWHERE, STUB = "device", "cpu", "meta", "unknown", "nowhere", "stub"
# A call that involves several places counts for the one that comes first here.
_ORDER = (STUB, DEVICE, CPU, META, UNKNOWN, NOWHERE)
_BY_DEVICE_TYPE = {"npu": DEVICE, "cpu": CPU, "meta": META}
_DLPACK_CPU = 1

# A scheduler holds an optimizer, which holds tensors: that is two steps. Anything much further is not the call's own.
_MOST_STEPS = 4
_MOST_OBJECTS = 3000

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


def best(*places: str) -> str:
    return min(places, key=_ORDER.index)


def of_values(torch: Torch | None, values: Iterable[Any], *, traces: bool = False) -> str:
    """Return the place of the tensors, generators and storages in some values.

    `traces` says that the API builds graphs, so that an fx proxy is its ordinary data and not a tensor's stand-in.
    """
    if torch is None:
        return _Search(None, traces).place_of_all(values)
    with torch.quietly():
        return _Search(torch, traces).place_of_all(values)


def names_the_device(values: Iterable[Any]) -> bool:
    """Return whether one of the values is "npu", "npu:0" or such a torch.device."""
    for value in values:
        if type(value) is str and value.partition(":")[0] == "npu":
            return True
        if type(value).__name__ == "device" and str(value).partition(":")[0] == "npu":
            return True
    return False


class _Search:
    """A breadth-first search of each value for the tensors that are nearest to it."""

    def __init__(self, torch: Torch | None, traces: bool) -> None:
        self._torch = torch
        self._traces = traces
        self._seen: dict[int, Any] = {}

    def place_of_all(self, values: Iterable[Any]) -> str:
        place = NOWHERE
        for value in values:
            if type(value) not in _PLAIN:
                place = best(place, self._place_of(value))
            if place == DEVICE:
                break
        return place

    def _place_of(self, value: Any) -> str:
        self._seen.clear()
        place, level = NOWHERE, [value]
        for _ in range(_MOST_STEPS):
            found, holders = self._open(level)
            place = best(place, found)
            if place not in (NOWHERE, UNKNOWN) or not holders:
                break
            level = get_referents(*holders)
        return place

    def _open(self, level: list[Any]) -> tuple[str, list[Any]]:
        """Return the place of some values and of all that their containers hold, and the other objects among them."""
        place, holders = NOWHERE, []
        for value in level:
            if type(value) in _PLAIN or id(value) in self._seen:
                continue
            if len(self._seen) > _MOST_OBJECTS:
                return best(place, UNKNOWN), []
            self._seen[id(value)] = value
            own = self._own_place(value)
            if own == DEVICE:
                return DEVICE, []
            if own:
                place = best(place, own)
                continue
            contents = self._contents(value)
            if contents is not None:
                level.extend(contents[:_MOST_OBJECTS])
                if len(contents) > _MOST_OBJECTS:
                    place = best(place, UNKNOWN)
                continue
            if _hides_its_contents(value):
                place = best(place, UNKNOWN)
            if type(value) is not types.GeneratorType:
                holders.append(value)
            elif value.gi_frame is not None:
                # `model.parameters()` cannot be run without using it up, but its variables lead to the model.
                level.extend(value.gi_frame.f_locals.values())
        return place, holders

    def _own_place(self, value: Any) -> str:
        """Return the place of a value that is itself on a device or holds no data, or "" for any other."""
        kind, torch = type(value), self._torch
        if torch and issubclass(kind, torch.tensor_class):
            if kind is not torch.tensor_class and not FAKE_TENSOR_CLASSES.isdisjoint(_class_names(kind)):
                return META
            return _BY_DEVICE_TYPE.get(torch.device_type(value), UNKNOWN)
        if issubclass(kind, _CONTAINERS):
            return ""
        if issubclass(kind, _NOT_DATA):
            return NOWHERE
        names = _class_names(kind)
        if torch and (issubclass(kind, torch.generator_class) or "StorageBase" in names):
            return _BY_DEVICE_TYPE.get(value.device.type, UNKNOWN)
        if "Proxy" in names and kind.__module__.startswith("torch.fx"):
            return NOWHERE if self._traces else META
        if hasattr(kind, "__dlpack_device__"):
            return _place_of_array(value)
        return ""

    def _contents(self, value: Any) -> list[Any] | None:
        """Return what a container or module holds, or None for any other value."""
        if issubclass(type(value), _CONTAINERS):
            return get_referents(value)
        if self._torch is None or not issubclass(type(value), self._torch.module_class):
            return None
        attributes, contents = vars(value), []
        for table in MODULE_TABLES:
            for _, member in islice(attributes.get(table, {}).items(), _MOST_OBJECTS + 1):
                contents.append(member)
        if not contents:
            for member in attributes.values():
                if issubclass(type(member), self._torch.tensor_class):
                    contents.append(member)
        return contents


def _class_names(kind: type) -> list[str]:
    return [base.__name__ for base in kind.__mro__]


def _place_of_array(array: Any) -> str:
    """Return the place of another library's array, such as NumPy's or Paddle's."""
    try:
        device_type, _ = array.__dlpack_device__()
    except Exception:
        return UNKNOWN
    return CPU if device_type == _DLPACK_CPU else UNKNOWN


def _hides_its_contents(value: Any) -> bool:
    """Return whether an object may hold or make tensors where Python cannot see them."""
    kind = type(value)
    if kind is types.GeneratorType:
        return True
    if hasattr(kind, "next_functions"):  # A node of autograd's graph.
        return True
    if hasattr(kind, "__members__"):  # An enumeration, from C++ or not.
        return False
    for base in kind.__mro__:
        # torch_npu's own C++ objects, such as graphs and memory pools, have no counterpart on the CPU.
        if base.__module__.startswith("torch_npu._C"):
            return False
        if base.__name__ == "pybind11_object":
            return True
    return False
