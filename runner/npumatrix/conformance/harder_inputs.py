"""Large and non-contiguous inputs. The stock samples are too small to reach a kernel's tiling."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, OpInfo, ReductionOpInfo, UnaryUfuncInfo

from . import dtypes

# The dtypes that get them.
DTYPES = (*dtypes.TRAINING, torch.int32)
# The sizes are prime, so that no tiling divides them evenly.
_MATRIX = (67, 1031)
_IMAGES = (2, 19, 37, 41)
# A large tensor's shape, among the other arguments.
_Shape = torch.Size
_ARGUMENTS: dict[str, tuple[Any, ...]] = {
    "mm": (_Shape((67, 263)), _Shape((263, 131))),
    "matmul": (_Shape((3, 67, 263)), _Shape((263, 131))),
    "bmm": (_Shape((3, 67, 263)), _Shape((3, 263, 131))),
    "addmm": (_Shape((131,)), _Shape((67, 263)), _Shape((263, 131))),
    "nn.functional.linear": (_Shape((67, 263)), _Shape((131, 263)), _Shape((131,))),
    "nn.functional.conv2d": (_Shape(_IMAGES), _Shape((23, 19, 3, 3))),
    "nn.functional.max_pool2d": (_Shape(_IMAGES), 3),
    "nn.functional.avg_pool2d": (_Shape(_IMAGES), 3),
    "nn.functional.layer_norm": (_Shape(_MATRIX), [_MATRIX[1]]),
    "softmax": (_Shape(_MATRIX), -1),
    "log_softmax": (_Shape(_MATRIX), -1),
    "cumsum": (_Shape(_MATRIX), -1),
    "sort": (_Shape(_MATRIX), -1),
    "topk": (_Shape(_MATRIX), 37),
}


class Arguments(NamedTuple):
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    # The result is larger than the first argument, so it cannot be computed in place.
    broadcasts_input: bool = False


def non_contiguous(arguments: Arguments) -> Arguments:
    """Return the same values, in tensors that have a gap after each element."""
    args = []
    for arg in arguments.args:
        if torch.is_tensor(arg) and arg.layout == torch.strided and arg.numel() > 1:
            spaced = torch.stack([arg.detach(), arg.detach().flip(-1)], dim=-1)
            args.append(spaced[..., 0].requires_grad_(arg.requires_grad))
        else:
            args.append(arg)
    return arguments._replace(args=tuple(args))


def large(entry: OpInfo, dtype: torch.dtype, stock: Sequence[Arguments]) -> list[Arguments]:
    """Return large arguments for the common families, and none for other entries."""
    generator = torch.Generator().manual_seed(0)
    if isinstance(entry, (UnaryUfuncInfo, BinaryUfuncInfo)):
        return [_enlarged(max(stock, key=_fewest_elements), generator)]
    # A long product only overflows.
    if isinstance(entry, ReductionOpInfo) and not entry.name.endswith("prod"):
        matrix = _random(_Shape(_MATRIX), dtype, generator)
        return [Arguments((matrix,), {"dim": 0}), Arguments((matrix.T,), {"dim": 0}), Arguments((matrix,), {})]
    if entry.name in _ARGUMENTS:
        args = [_random(arg, dtype, generator) if isinstance(arg, _Shape) else arg for arg in _ARGUMENTS[entry.name]]
        return [Arguments(tuple(args), {})]
    return []


def _fewest_elements(arguments: Arguments) -> int:
    return min((arg.numel() for arg in arguments.args if torch.is_tensor(arg)), default=0)


def _enlarged(arguments: Arguments, generator: torch.Generator) -> Arguments:
    """Enlarge an elementwise sample by drawing from its own values, which are within the operator's domain."""
    args = []
    for arg in arguments.args:
        if torch.is_tensor(arg) and arg.numel() > 0:
            args.append(arg.take(torch.randint(arg.numel(), _MATRIX, generator=generator)))
        else:
            args.append(arg)
    return Arguments(tuple(args), arguments.kwargs)


def _random(shape: torch.Size, dtype: torch.dtype, generator: torch.Generator) -> torch.Tensor:
    if dtype.is_floating_point:
        return torch.randn(shape, generator=generator).to(dtype)
    return torch.randint(-9, 10, shape, generator=generator, dtype=dtype)
