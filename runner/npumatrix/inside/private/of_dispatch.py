"""The private interfaces of torch's dispatcher that the value check and `triage` rely on, each with its reason."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from . import report_missing
from .of_torch import find_in

# The modules whose Python functions and classes only stand for an operator, as torch.nn.functional.relu does.
OPERATOR_WRAPPERS = ("torch._ops", "torch._tensor", "torch.functional", "torch.nn.functional", "torch.nn.modules.")

# The dispatch key of the kernels that torch_npu has above every mode.
DEVICE_AUTOGRAD = "AutogradPrivateUse1"


class Dispatch:
    """Use `Dispatch.of`, which checks that all the interfaces exist."""

    def __init__(self, torch: ModuleType) -> None:
        find = functools.partial(find_in, torch)
        # Nothing else sees each operator that runs, on autograd's thread too, whatever the device.
        self._mode_class = find("utils._python_dispatch.TorchDispatchMode")
        # The test's own modes, subclasses and transforms must not see what is done to its tensors.
        self._switches = [find(f"_C.{name}") for name in ("DisableTorchFunction", "_DisableTorchDispatch")]
        self._switches.append(find("_C._DisableFuncTorch"))
        # A mode is off the stack while it runs an operator, and torch's own tracing modes lie below all others.
        self._count_modes = find("_C._len_torch_dispatch_stack")

    @classmethod
    def of(cls, torch: ModuleType) -> Dispatch | None:
        try:
            return cls(torch)
        except LookupError as error:
            report_missing(str(error), "no test is known to notice a wrong result")
            return None

    def mode(self, run_operator: Callable[..., Any]) -> Any:
        """Return a context in which each operator is run by `run_operator(operator, types, args, kwargs)`."""
        # A mode that asks to be skipped by Dynamo imports it, which takes longer than most files' tests.
        return self._mode(run_operator, _should_skip_dynamo=False)

    def quiet_mode(self, run_operator: Callable[..., Any]) -> Any:
        """Return such a context in which Dynamo goes on compiling, as it does only under modes of torch's own."""
        return self._mode(run_operator, _should_skip_dynamo="torch._dynamo" in sys.modules, is_infra_mode=True)

    def _mode(self, run_operator: Callable[..., Any], **answers: bool) -> Any:
        def dispatch(_: object, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            __tracebackhide__ = True
            return run_operator(operator, types, args, kwargs or {})

        members = {name: staticmethod(answer.__bool__) for name, answer in answers.items()}
        return type("RerunMode", (self._mode_class,), {"__torch_dispatch__": dispatch, **members})()

    def is_tracing(self) -> bool:
        """Whether, while a mode of ours runs an operator, another waits for it, as a FakeTensorMode may."""
        return bool(self._count_modes())

    @contextmanager
    def unseen(self) -> Iterator[None]:
        functions, operators, transforms = self._switches
        with functions(), operators(), transforms():
            yield


def signature(operator: Any) -> tuple[str, list[Any]]:
    """Return an operator's name, such as "add_", and its declared arguments. Only its schema says which it writes."""
    schema = operator._schema
    return schema.name.rpartition("::")[2], schema.arguments


def composites_of_the_device(torch: ModuleType) -> Iterator[Any]:
    """Yield the operators that PyTorch defines by others, and for which the device has a kernel of its own."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    for name in torch._C._dispatch_get_registrations_for_dispatch_key(DEVICE_AUTOGRAD):
        if name.startswith("aten::") and has_kernel(name, "CompositeImplicitAutograd") and not has_kernel(name, "CPU"):
            packet, _, overload = name.removeprefix("aten::").partition(".")
            yield getattr(getattr(torch.ops.aten, packet), overload or "default")


def decompose(torch: ModuleType, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run PyTorch's definition of a composite operator. The public `decompose` prefers those written for tracing."""
    return operator._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def withdraw(library: Any) -> None:
    """Bring back the kernels that a library has overridden. Publicly, that waits for the garbage collector."""
    library._destroy()
