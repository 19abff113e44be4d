"""Cases for common APIs that torch's databases leave out."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator

import torch

from ..base import dtypes
from ..base.cases import Case, Sample, seed_samples
from ..inputs import plan
from ..inputs.editing import Traits

# The tensors that a call can name, and their shapes.
_SHAPES = {"matrix": (5, 5), "other": (5, 5), "third": (5, 5), "images": (2, 4, 6, 6)}
_FACTORY = "dtype=dtype, device=device"
# API -> its arguments.
_FUNCTIONS = {
    "as_tensor": f"[[1, 0, 1]], {_FACTORY}",
    "asarray": f"[[1, 0, 1]], {_FACTORY}",
    "tensor": f"[[1, 0, 1]], {_FACTORY}",
    "range": f"1, 9, 2, {_FACTORY}",
    "bartlett_window": f"17, {_FACTORY}",
    "blackman_window": f"17, {_FACTORY}",
    "hamming_window": f"17, {_FACTORY}",
    "hann_window": f"17, {_FACTORY}",
    "kaiser_window": f"17, {_FACTORY}",
    "fft.fftfreq": f"17, {_FACTORY}",
    "fft.rfftfreq": f"17, {_FACTORY}",
    "select_copy": "matrix, 1, 2",
    "slice_copy": "matrix, 1, 1, 4",
    "split_copy": "matrix, 2",
    "fake_quantize_per_tensor_affine": "matrix, 0.25, 3, 0, 31",
    "nn.functional.fold": "images.view(2, 16, 9), (4, 4), 2",
    "nn.functional.affine_grid": "images.view(48, 2, 3), [48, 1, 3, 3], align_corners=False",
    "nn.functional.lp_pool1d": "matrix, 2, 2",
    "nn.functional.lp_pool2d": "images, 2, 2",
}
# Method of Tensor -> its arguments.
_METHODS = {"copy_": "other", "fill_diagonal_": "1", "tolist": "", "type_as": "other"}
# Module -> the arguments of its constructor, and of its call.
_MODULES = {
    "ChannelShuffle": ("2", "images"),
    "Flatten": ("", "images"),
    "Fold": ("(4, 4), 2", "images.view(2, 16, 9)"),
    "Hardsigmoid": ("", "matrix"),
    "Identity": ("", "matrix"),
    "PixelShuffle": ("2", "images"),
    "PixelUnshuffle": ("2", "images"),
    "TripletMarginLoss": ("", "matrix, other, third"),
    "TripletMarginWithDistanceLoss": ("", "matrix, other, third"),
    "Unflatten": ("1, (2, 2)", "images"),
    "Unfold": ("2", "images"),
    "Upsample": ("scale_factor=2", "images"),
    "UpsamplingNearest2d": ("scale_factor=2", "images"),
}


def cases() -> Iterator[Case]:
    for api, call in _calls():
        for dtype in dtypes.ALL:
            traits = Traits(
                api,
                dtype,
                is_main_dtype=dtype == torch.float32,
                is_main_form=True,
                is_elementwise=api == "torch.Tensor.copy_",
                in_place=api.endswith("_"),
                takes_out=api.removeprefix("torch.") in _FUNCTIONS,
            )
            vary = functools.partial(plan.vary, traits)
            yield Case((api,), dtype, functools.partial(_samples, call, dtype), vary=vary)


def _calls() -> Iterator[tuple[str, str]]:
    for name, arguments in _FUNCTIONS.items():
        yield f"torch.{name}", f"torch.{name}({arguments})"
    for name, arguments in _METHODS.items():
        yield f"torch.Tensor.{name}", f"matrix.{name}({arguments})"
    for name, (options, inputs) in _MODULES.items():
        yield f"torch.nn.{name}", f"torch.nn.{name}({options})({inputs})"


def _samples(call: str, dtype: torch.dtype) -> list[Sample]:
    seed_samples()
    variables: dict[str, object] = {"dtype": dtype}
    for name, shape in _SHAPES.items():
        if re.search(rf"\b{name}\b", call):
            variables[name] = torch.testing.make_tensor(shape, dtype=dtype, device="cpu")
    return [Sample(call, variables)]
