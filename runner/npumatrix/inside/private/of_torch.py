"""The private interfaces of torch that the observer relies on, each with its reason.

They are looked up once, so a test that patches torch afterwards does not reach the observer.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any

from . import report_missing

_CONSEQUENCE = "calls are not watched, and no API is proven"

# Dynamo compiles each frame inside this function, which its module looks up anew for every call. A wrapper there is
# the only sign of a compilation's start and end that `torch._dynamo.reset()` does not remove.
DYNAMO_COMPILE = ("torch._dynamo.convert_frame", "_compile")
# The APIs below these packages may run only while Dynamo compiles.
COMPILER_PACKAGES = ("torch._", "torch.compiler.", "torch.fx.", "torch.export.", "torch_npu._", "torch_npu.dynamo.")
# Its functions replace torch's own. Most only rename devices, and some do nothing.
TRANSFER_TO_NPU = "torch_npu.contrib.transfer_to_npu"
# The folder of op_db, module_db, optim_db and torch's TestCase.
TEST_UTILITIES = "/torch/testing/_internal/"
# A generated test keeps what it was generated for in this default argument.
GENERATED_PARAMETERS = "param_kwargs"
# A module keeps its tensors and children here. Its methods may be overridden, or unusable while it is being built.
MODULE_TABLES = ("_parameters", "_buffers", "_modules")
# Tensors of these classes name a device, and compute nothing on it.
FAKE_TENSOR_CLASSES = frozenset({"FakeTensor", "FunctionalTensor"})
# The C modules that hold operators, beside torch._C._VariableFunctions. Only operators obey a TorchFunctionMode.
_OPERATOR_MODULES = frozenset(f"torch._C._{name}" for name in ("nn", "linalg", "fft", "special", "sparse", "nested"))
# It names a class's device for the tests that are being generated, and starts that device only to learn its index.
ASKS_FOR_DEVICE = "_init_and_get_primary_device"
# torch_npu starts the device through one of these, which its Python code looks up anew for every call.
_STARTS_OF_DEVICE = ("_npu_init", "_npu_setDevice")


def starts_of_device() -> list[tuple[object, str]]:
    """Return the owner and name of each function that starts the NPU. Empty, unless all of them are loaded."""
    native = sys.modules.get("torch_npu._C")
    places: list[tuple[object, str]] = [(native, name) for name in _STARTS_OF_DEVICE]
    return places if all(hasattr(*place) for place in places) else []


class Internals:
    """torch's private functions under plain names. Use `Internals.of`, which checks that all of them exist."""

    def __init__(self, torch: ModuleType) -> None:
        find = functools.partial(find_in, torch)
        # Subclasses and modes under test must not see the observer's questions.
        self.without_torch_function = find("_C.DisableTorchFunction")
        # A subclass may override `device`, `dtype` or `cpu`; the C class's own always tell the truth.
        self.device_of: Callable[[Any], Any] = find("_C.TensorBase.device").__get__
        self.dtype_of: Callable[[Any], Any] = find("_C.TensorBase.dtype").__get__
        self.copy_to_cpu = find("_C.TensorBase.cpu")
        # It takes a number for any tensor, even for `out`. A test may have replaced torch.mul before it is looked up.
        self.multiply = find("_C._VariableFunctions.mul")
        # transfer_to_npu makes torch.Generator a subclass, of which default and cloned generators are no instances.
        self.generator_class: type = find("_C.Generator")
        # A mode's own __enter__ and __exit__ pop whatever is on top, which may by then be the test's.
        self.push_mode = find("_C._push_on_torch_function_stack")
        self.pop_mode = find("_C._pop_torch_function_stack")
        self.count_modes = find("_C._len_torch_function_stack")
        self.mode_at = find("_C._get_function_stack_at")
        # jit.trace records which Python frame called each operator, and fails if a second trace differs in that.
        self.is_tracing: Callable[[], bool] = find("_C._is_tracing")
        # Under a FakeTensorMode nothing computes, even when the arguments are real.
        self.fake_mode = functools.partial(find("_C._get_dispatch_mode"), find("_C._TorchDispatchModeKey.FAKE"))
        # Autograd numbers its nodes, which leads from a step of the backward pass to the call that recorded it.
        self.next_node_number: Callable[[], int] = find("_C._autograd._get_sequence_nr")
        self._running_node = find("_C._current_autograd_node")
        # A C++ symbol names an operator as "add_out", and only the dispatcher knows that this is "aten::add.out".
        self.operator_names: Callable[[], list[str]] = find("_C._dispatch_get_all_op_names")
        # at::native::cpu_fallback, to which torch_npu gives each operator that it lacks, first calls this operator.
        find("ops.aten._to_cpu")
        self._library = find("library.Library")
        self._libraries: list[Any] = []
        # Dynamo compiles every Python function that runs during a compiled one, hooks included, unless told not to.
        self._set_strategy = find("_C._dynamo.eval_frame.set_code_exec_strategy")
        skip = find("_C._dynamo.eval_frame._FrameAction.SKIP")
        self._skip_with_callees = find("_C._dynamo.eval_frame._FrameExecStrategy")(skip, skip)

    @classmethod
    def of(cls, torch: ModuleType) -> Internals | None:
        """Return the interfaces of this torch, or warn and return None if one is missing."""
        try:
            return cls(torch)
        except LookupError as error:
            report_missing(str(error), _CONSEQUENCE)
            return None

    def hide_from_dynamo(self, code: CodeType) -> None:
        self._set_strategy(code, self._skip_with_callees)

    def running_node(self) -> tuple[int, str] | None:
        """Return the number and name of the autograd node that this thread is running, if it is in a backward pass."""
        node = self._running_node()
        if node is None:
            return None
        return node._sequence_nr(), node.name()

    def intercept_fallbacks(self, copy_all_to_cpu: Callable[[list[Any]], list[Any]]) -> None:
        """Have the dispatcher call a function at the start of every CPU fallback, to copy the operator's tensors."""
        library = self._library("aten", "IMPL")
        # Together these keys outrank the operator's own kernel everywhere, and replace none, which would warn.
        for key in ("CompositeExplicitAutograd", "Autograd"):
            library.impl("_to_cpu", copy_all_to_cpu, key)
        self._libraries.append(library)  # Its kernels last only as long as it does.


def is_operator(function: Any) -> bool:
    """Return whether a C function that is no method is one of torch's operators."""
    return function.__qualname__.startswith("_VariableFunctionsClass.") or function.__module__ in _OPERATOR_MODULES


def find_in(torch: ModuleType, path: str) -> Any:
    try:
        return functools.reduce(getattr, path.split("."), torch)
    except AttributeError:
        raise LookupError(f"torch.{path}") from None
