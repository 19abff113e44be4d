"""Large inputs. torch's samples are too small to reach a kernel's tiling."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch.testing._internal.opinfo.core import OpInfo, ReductionOpInfo

from ..base.cases import Sample
from .editing import Traits, changed, operands

FEWEST_ELEMENTS = 10_000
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


def enlarged(sample: Sample, traits: Traits) -> Iterator[Sample]:
    """Enlarge an elementwise sample by drawing from its own values, which are within the operator's domain."""
    generator = torch.Generator().manual_seed(0)

    def draw(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.take(torch.randint(tensor.numel(), _MATRIX, generator=generator))

    if traits.is_elementwise:
        yield from changed(sample, "large", [x for x in operands(sample) if x.numel() > 1], draw)


def arguments_for(entry: OpInfo, traits: Traits) -> list[tuple[tuple[Any, ...], dict[str, Any]]]:
    """Return large arguments and keywords for reductions and a few other common operators."""
    generator = torch.Generator().manual_seed(0)
    # A long product only overflows.
    if isinstance(entry, ReductionOpInfo) and not entry.name.endswith("prod"):
        matrix = _random(_Shape(_MATRIX), traits, generator)
        return [((matrix,), {"dim": 0}), ((matrix.T,), {"dim": 0}), ((matrix,), {})]
    if entry.name in _ARGUMENTS:
        args = [_random(arg, traits, generator) if isinstance(arg, _Shape) else arg for arg in _ARGUMENTS[entry.name]]
        return [(tuple(args), {})]
    return []


def _random(shape: torch.Size, traits: Traits, generator: torch.Generator) -> torch.Tensor:
    if traits.dtype.is_floating_point:
        return torch.randn(shape, generator=generator).to(traits.dtype).requires_grad_(traits.aspect == "gradient")
    return torch.randint(-9, 10, shape, generator=generator, dtype=traits.dtype)
