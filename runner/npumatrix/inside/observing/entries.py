"""Finds the entry of op_db, module_db or optim_db, and the dtype, that a test was generated for."""

from __future__ import annotations

from collections.abc import Mapping
from sys import modules
from types import FunctionType
from typing import Any

from ..private.of_torch import GENERATED_PARAMETERS
from .names import class_member, find
from .shielded import IgnoringErrors, shield

shield(globals())


def entry_of(item: Any) -> tuple[str, ...]:
    """Return the APIs of a test's entry, the main one first. It is empty for a test that was not generated from one."""
    for value in _parameters(item).values():
        with IgnoringErrors():  # A test may have an OpInfo of its own, which only shares the name.
            if apis := _apis_of(value):
                return apis
    return ()


def dtype_of(item: Any) -> str:
    """Return the name of the dtype that a test was generated for, such as "float16", or ""."""
    dtype = _parameters(item).get("dtype")
    if type(dtype).__name__ != "dtype" or type(dtype).__module__ != "torch":
        return ""
    return str(dtype).removeprefix("torch.")


def _parameters(item: Any) -> Mapping[str, Any]:
    """Return what pytest's parametrize, or torch's instantiate_device_type_tests and its like, pass to a test."""
    parameters: dict[str, Any] = {}
    if hasattr(item, "callspec"):
        parameters.update(item.callspec.params)
    if getattr(item, "cls", None) is None:
        return parameters
    function = class_member(item.cls, item.name)
    # Decorators are applied both inside and outside the generated function.
    while type(function) is FunctionType:
        code = function.__code__
        names = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(names, reversed(function.__defaults__ or ())))
        if isinstance(defaults.get(GENERATED_PARAMETERS), dict):
            parameters.update(defaults[GENERATED_PARAMETERS])
        function = vars(function).get("__wrapped__")
    return parameters


def _apis_of(value: Any) -> tuple[str, ...]:
    classes = [base.__name__ for base in type(value).__mro__]
    if "OpInfo" in classes:
        return _apis_of_operator(value)
    if "ModuleInfo" in classes:
        return (_public_name(value.module_cls),)
    if "OptimizerInfo" in classes:
        return (_public_name(value.optim_cls),)
    return ()


def _apis_of_operator(operator: Any) -> tuple[str, ...]:
    """Return those of an operator's function, method, in-place and alias forms that exist."""
    apis = []
    for name in (operator.name, *(alias.name for alias in operator.aliases or ())):
        name = name.removeprefix("torch.")
        for api in (f"torch.{name}", f"torch.Tensor.{name}", f"torch.Tensor.{name}_", f"torch.{name}_"):
            found = find(api, {})
            # The entry "float" is Tensor.float, not the dtype torch.float; "H" is a property.
            if found and (callable(found.member) or isinstance(found.parent, type)):
                apis.append(api)
    return tuple(dict.fromkeys(apis))


def _public_name(kind: type) -> str:
    """Return the shortest name of a class: torch.nn.Linear, rather than torch.nn.modules.linear.Linear."""
    parts = kind.__module__.split(".")
    for length in range(1, len(parts)):
        package = ".".join(parts[:length])
        if getattr(modules.get(package), "__dict__", {}).get(kind.__name__) is kind:
            return f"{package}.{kind.__name__}"
    return f"{kind.__module__}.{kind.__name__}"
