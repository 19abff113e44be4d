"""The private interfaces of torch's dispatcher that the value check relies on, each with its reason."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from . import report_missing
from .of_torch import find_in

# The modules whose Python functions and classes only stand for an operator, as torch.nn.functional.relu does.
OPERATOR_WRAPPERS = ("torch._ops", "torch._tensor", "torch.functional", "torch.nn.functional", "torch.nn.modules.")


class Dispatch:
    """Use `Dispatch.of`, which checks that all the interfaces exist."""

    def __init__(self, torch: ModuleType) -> None:
        find = functools.partial(find_in, torch)
        # Nothing else sees each operator that runs, on autograd's thread too, whatever the device.
        self._mode_class = find("utils._python_dispatch.TorchDispatchMode")
        # The test's own modes, subclasses and transforms must not see what is done to its tensors.
        self._switches = [find(f"_C.{name}") for name in ("DisableTorchFunction", "_DisableTorchDispatch")]
        self._switches.append(find("_C._DisableFuncTorch"))

    @classmethod
    def of(cls, torch: ModuleType) -> Dispatch | None:
        try:
            return cls(torch)
        except LookupError as error:
            report_missing(str(error), "no test is known to notice a wrong result")
            return None

    def mode(self, run_operator: Callable[..., Any]) -> Any:
        """Return a context in which each operator is run by `run_operator(operator, types, args, kwargs)`."""

        def dispatch(_: object, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return run_operator(operator, types, args, kwargs or {})

        # A mode that asks to be skipped by Dynamo imports it, which takes longer than most files' tests.
        members = {"__torch_dispatch__": dispatch, "_should_skip_dynamo": classmethod(lambda _: False)}
        return type("ValueCheckMode", (self._mode_class,), members)()

    @contextmanager
    def unseen(self) -> Iterator[None]:
        functions, operators, transforms = self._switches
        with functions(), operators(), transforms():
            yield


def signature(operator: Any) -> tuple[str, list[Any]]:
    """Return an operator's name, such as "add_", and its declared arguments. Only its schema says which it writes."""
    schema = operator._schema
    return schema.name.rpartition("::")[2], schema.arguments
