"""Bugs that Ascend/op-plugin has fixed, each rebuilt as a fault for the input that its fix names, and no other.

Each gave a wrong value, shape or dtype, or an error, for an input that the CPU computes. The conditions are
model-labelled, from the commits' changes. conformance_bare.py plants them, one at a time.
"""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


class Fix(NamedTuple):
    commit: str
    # An aten operator. It stands for all overloads, and the in-place form.
    operator: str
    # The suite's tests that are run, as a glob below `torch.`.
    apis: str
    input: str
    # Of the call's arguments, by their names in the operator's schema. One that the overload lacks is None.
    applies: Callable[[SimpleNamespace], object]
    effect: str = "wrong"


def is_cpu_scalar(value):
    return torch.is_tensor(value) and value.is_cpu and value.dim() == 0


def is_integral(value):
    return torch.is_tensor(value) and not (value.is_floating_point() or value.is_complex())


def is_outgrown(first, *others):
    """Return whether broadcasting makes the result larger than the first tensor."""
    return torch.broadcast_shapes(first.shape, *(other.shape for other in others)) != first.shape


def is_outranked(first, *others):
    """Return whether type promotion gives another dtype than the first tensor's."""
    return any(torch.is_tensor(other) and torch.result_type(first, other) != first.dtype for other in others)


def reduced_elements(call):
    return math.prod(call.self.shape[dim] for dim in call.dim) if call.dim and call.self.dim() else call.self.numel()


def has_window_over_input(call):
    return call.ceil_mode and call.self.shape[-1] + 2 * [0, *call.padding][-1] < call.kernel_size[-1]


# fmt: off
# These were known while the suite was written.
KNOWN = [
    Fix("e63a2be7", "isclose", "isclose", "self is broadcast", lambda c: is_outgrown(c.self, c.other)),
    Fix("5284ec86", "_fft_c2c", "fft.*fft", "another dimension is last, with size 1",
        lambda c: len(c.dim) == 1 and c.self.shape[-1] == 1 and c.self.shape[c.dim[0]] > 1),
    Fix("95dc45d0", "trunc", "*trunc*", "integers", lambda c: is_integral(c.self), "raises"),
    Fix("7449b29a", "_cdist_backward", "cdist", "p is inf", lambda c: c.p == math.inf),
    Fix("c8c9fdec", "pow", "pow", "a CPU scalar", lambda c: is_cpu_scalar(c.self) or is_cpu_scalar(c.exponent),
        "raises"),
    Fix("545475bd", "convolution", "nn.functional.conv?d", "no channels", lambda c: c.input.shape[1] == 0, "raises"),
    Fix("73a77947", "fmod", "*fmod*", "a 0-d int64 beside another dtype",
        lambda c: torch.is_tensor(c.other) and c.other.dim() == 0 and c.other.dtype == torch.int64 != c.self.dtype),
    Fix("97394051", "topk", "topk", "0-d", lambda c: c.self.dim() == 0),
    Fix("beb421be", "matmul", "matmul", "the gradient of a matrix times a batch",
        lambda c: c.self.dim() == 2 and c.other.shape[:-2].numel() > 1, "gradient"),
    Fix("b8a34f68", "avg_pool2d", "nn.*[aA]vg*ool2d", "ceil_mode, and a window over the input", has_window_over_input,
        "raises"),
    Fix("af7d7be0", "div", "div", "a CPU scalar over integers",
        lambda c: is_cpu_scalar(c.self) and is_integral(c.self) and is_integral(c.other) and not c.rounding_mode),
    Fix("f099e1d1", "smooth_l1_loss", "*.smooth_l1_loss", "a wider target", lambda c: is_outranked(c.self, c.target)),
    Fix("6dd8f2ae", "addcmul", "addcmul", "self is broadcast", lambda c: is_outgrown(c.self, c.tensor1, c.tensor2)),
    Fix("edefa0d0", "addcdiv", "addcdiv", "wider tensors", lambda c: is_outranked(c.self, c.tensor1, c.tensor2)),
    Fix("9553541a", "le", "le", "an out that is not bool", lambda c: c.out is not None and c.out.dtype != torch.bool,
        "raises"),
    Fix("bd6b0424", "minimum", "minimum", "a CPU scalar", lambda c: is_cpu_scalar(c.self) or is_cpu_scalar(c.other),
        "raises"),
    Fix("b1655d30", "nonzero", "nonzero", "a 0-d zero", lambda c: c.self.dim() == 0 and not c.self.cpu()),
    Fix("cd3de986", "cat", "cat", "an out of another size",
        lambda c: c.out is not None and c.out.numel() != sum(x.numel() for x in c.tensors)),
    Fix("54080e8f", "cumsum", "cumsum", "complex, with no dtype", lambda c: c.self.is_complex() and c.dtype is None),
    Fix("95b06297", "tanh", "tanh", "an out of another shape",
        lambda c: c.out is not None and c.out.shape != c.self.shape),
    Fix("dc36fc10", "cumsum", "*cumsum*", "in place", lambda c: c.in_place),
    Fix("fc1f2c70", "masked_fill", "*masked_fill*", "a CPU scalar", lambda c: is_cpu_scalar(c.value), "raises"),
    Fix("fda17fef", "constant_pad_nd", "*pad*", "empty", lambda c: c.self.numel() == 0),
    Fix("bec7d3ec", "atan2", "atan2", "integers", lambda c: is_integral(c.self) and is_integral(c.other)),
    Fix("bb57e619", "std", "std", "no more elements than the correction",
        lambda c: reduced_elements(c) <= (1 if c.correction is None else c.correction)),
    Fix("96db7452", "avg_pool3d", "*.avg_pool3d", "no batch", lambda c: c.self.dim() == 4),
    Fix("9e39bb1f", "max_pool2d_with_indices", "nn.*[mM]ax*ool2d", "a size as a tuple of one",
        lambda c: len(c.kernel_size) == 1, "raises"),
    Fix("8dbe48e1", "linalg_vector_norm", "linalg.vector_norm", "ord is inf", lambda c: math.isinf(c.ord)),
    Fix("e5d62048", "_fft_r2c", "*[fs][ft]ft", "not onesided", lambda c: not c.onesided and len(c.dim) == 1),
    Fix("8c394360", "repeat_interleave", "repeat_interleave", "output_size", lambda c: c.output_size is not None),
]
# These were drawn from commits that had not been read, once the suite was finished.
HELD_OUT = [
    Fix("2006753c", "lstm", "nn.LSTM", "not one layer with biases", lambda c: len(c.params) != 4, "raises"),
    Fix("72bc5019", "convolution_backward", "nn.*[cC]onv3d", "3-d", lambda c: c.input.dim() == 5, "raises"),
    Fix("52179298", "_fft_c2c", "fft.*fft[2n]", "one of several dimensions has size 1",
        lambda c: len(c.dim) > 1 and any(c.self.shape[dim] == 1 for dim in c.dim)),
    Fix("7bb1a455", "linalg_cross", "linalg.cross", "a negative dim", lambda c: c.dim < 0),
    Fix("c5914769", "ones_like", "ones_like", "the result is for the CPU",
        lambda c: c.device is not None and c.device.type == "cpu", "raises"),
    Fix("2385b99e", "convolution_backward", "nn.*[cC]onv?d", "the input or the weight needs no gradient",
        lambda c: not all(c.output_mask[:2])),
    Fix("bbd6793d", "logit_backward", "logit", "any", lambda c: True),
    Fix("b8000e9b", "histc", "histc", "min equals max, and is not 0", lambda c: c.min == c.max != 0),
    Fix("394b054f", "renorm", "renorm", "the gradient in float32", lambda c: c.self.dtype == torch.float32, "gradient"),
    Fix("30beb288", "ldexp", "ldexp", "an integer exponent", lambda c: is_integral(c.other), "raises"),
]
# fmt: on
# torch takes these apart before a dispatch mode sees them, but torch_npu has a kernel for each.
COMPOSITE = {"isclose", "ldexp", "lstm", "matmul", "repeat_interleave"}


def planted(fix):
    """Return a context in which the device has the bug."""

    class InKernel(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            return _call(fix, operator, operator.overloadpacket.__name__, operator._schema, args, kwargs or {})

    class InFunction(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            operator = getattr(torch.ops.aten, fix.operator)
            schema = getattr(operator, operator.overloads()[0])._schema
            return _call(fix, function, function.__name__, schema, args, kwargs or {})

    # A dispatch mode is below autograd, so it cannot change a gradient.
    return InFunction() if fix.operator in COMPOSITE or fix.effect == "gradient" else InKernel()


class _Arguments(SimpleNamespace):
    def __getattr__(self, name):
        return None


def _call(fix, function, name, schema, args, kwargs):
    if name.removesuffix("_") != fix.operator or not any(map(_is_on_npu, tree_leaves((args, kwargs)))):
        return function(*args, **kwargs)
    named = {declared.name: declared.default_value for declared in schema.arguments}
    named.update(zip(list(named), args), **kwargs, in_place=name.endswith("_"))  # noqa: B905
    call = _Arguments()
    vars(call).update(named)
    if not fix.applies(call):
        return function(*args, **kwargs)
    if fix.effect == "raises":
        raise RuntimeError(f"the bug that {fix.commit} fixed")
    result = function(*args, **kwargs)
    if fix.effect == "gradient":
        return 2 * result - result.detach()
    return tree_map_only(torch.Tensor, _spoil, result)


def _is_on_npu(value):
    return getattr(getattr(value, "device", value), "type", "") == "npu"


def _spoil(result):
    if result.numel() == 0:
        return result.resize_(1)
    right = result.cpu()
    return result.copy_(right == 0 if is_integral(right) else torch.where(right.isfinite(), 2 * right + 1, 1))
