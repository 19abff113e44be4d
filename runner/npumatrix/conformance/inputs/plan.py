"""Decides which variations a case gets, and applies them to its samples.

A layout or a shape takes the same path in every dtype, so those are tried in an API's main dtype. Values and type
promotion depend on the dtype, so those are tried in the others too.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Hashable, Iterator, Sequence

import torch

from ..base import dtypes
from ..base.cases import Sample
from ..base.tensors import size_of, tensors_in
from . import calls, large, layouts, shapes, values
from .editing import Traits, Variation, on_cpu

# A variation is applied to this many overloads of a main form. It gives up once the CPU has rejected so many samples.
_OVERLOADS = {"forward": 4, "gradient": 2}
_MOST_REJECTED = 8
# A sample of this many elements has room for special values, and a reproduction can still spell it out.
_HANDY_SIZES = range(6, 100)
# Samples of these kinds are varied where there is no ordinary one for an overload.
_MILD_KINDS = {"broadcast", "0-d", "mixed-dtypes", "scalar", "non-contiguous"}
LARGE_DTYPES = (*dtypes.TRAINING, torch.int32)

# APIs whose result, for some inputs, depends on the algorithm. The CPU's is then only one of the right answers.
_FACTORISES = (
    r"linalg\.(?!vector_norm|cross|vecdot|diagonal|matmul)|svd|\blu|cholesky|qr|inverse|det$|solve|matrix_|pca_"
)
_NORMALISES = r"(batch|instance|layer|group|rms)_?norm|normalize|\bcov|corrcoef|cosine|\.[cp]dist|\b(std|var)(_mean)?$"
_SPREADS = r"fft|stft|conv|interpolate|upsampl|grid_?sample|attention|transformer|rnn|lstm|gru|ctc|\.[cp]dist"
_CASTS = r"\.(byte|char|short|int|long|to|type_as)$"
_NEEDS_VALID_VALUES = r"searchsorted|bucketize|multinomial|bernoulli|\.normal|fractional|unique|\.mode$|histogram"
_BREAKS_AT_EDGES = r"searchsorted|bucketize|fractional|hist|grid_?sample|gamma|zeta"
_OVERFLOWS = r"pow|prod|lcm|square|ldexp|shift|vander|bincount|one_hot|repeat_interleave|polynomial"
_UNDEFINED = {
    "nan": f"{_FACTORISES}|{_SPREADS}|{_CASTS}|{_NEEDS_VALID_VALUES}",
    "inf": f"{_FACTORISES}|{_SPREADS}|{_CASTS}|{_NEEDS_VALID_VALUES}|{_NORMALISES}|quantile",
    "edge-values": f"{_FACTORISES}|{_CASTS}|{_NORMALISES}|{_BREAKS_AT_EDGES}",
}
# The CPU's own kernel is wrong for these: it leaves the result unset, or gives it the input's shape or order.
_WRONG_ON_THE_CPU = {"empty": r"multi_?(label_?)?margin|pixel_?unshuffle", "channels_last": r"\.tri[ul]$"}
# These do not check that their arguments' shapes fit, so another shape would make them read past a tensor's end.
_TRUSTS_ITS_SHAPES = r"^torch\.(_[a-z]|native_)|ctc"
# A gradient at a NaN, an infinity or a tie is defined only for elementwise APIs and for these.
_SELECTS = r"\.(nan\w+|a?max|a?min|sort|topk)$"


def _both(first: Variation, second: Variation) -> Variation:
    def variation(sample: Sample, traits: Traits) -> Iterator[Sample]:
        for varied in first(sample, traits):
            yield from second(varied, traits)

    return variation


def _expanded(sample: Sample, traits: Traits) -> Iterator[Sample]:
    if not _matches(f"{_FACTORISES}|{_NORMALISES}", traits):
        yield from layouts.expanded(sample, traits)
    elif traits.aspect == "forward" or _matches(_FACTORISES, traits):
        yield from layouts.batch_expanded(sample, traits)


_OF_VALUES = (values.with_nan, values.with_inf, values.with_edge_values)
_OF_PROMOTION = (
    *(values.mixed, values.mixed_again, calls.number_last, calls.fraction_last),
    *(calls.cpu_scalar_first, calls.out_of_other_dtype),
)
_KEEPING_SHAPES = (calls.out, layouts.with_gaps, layouts.with_offset, layouts.channels_last, values.mixed, *_OF_VALUES)
_ONE_OF_EACH_KIND = (
    *(calls.out, calls.out_to_grow, calls.same_tensor_twice, calls.number_last, calls.cpu_scalar_last),
    *(layouts.with_gaps, layouts.with_offset, _expanded, shapes.channels_last),
    *(shapes.empty_batch, shapes.zero_dimensions, shapes.rows_of_one, shapes.last_broadcast, shapes.first_broadcast),
    *(values.mixed, *_OF_VALUES),
)
_ONCE = (shapes.too_many_dimensions, large.enlarged)
# Only for the forms that have a kernel of their own: the main one and the in-place one.
_MORE_OF_EACH_KIND = (
    *(calls.out_to_shrink, calls.number_first, calls.cpu_scalar_first, values.mixed_again),
    *(layouts.transposed, layouts.last_transposed, shapes.empty_channels, shapes.empty_rows, shapes.batch_of_one),
)
_PAIRS = (
    *(
        calls.out_with_gaps,
        calls.out_transposed,
        calls.out_with_offset,
        calls.out_of_other_dtype,
        calls.out_is_an_input,
    ),
    _both(shapes.channels_last, calls.out_in_channels_last),
    _both(shapes.first_broadcast, calls.out_to_grow),
    _both(shapes.empty_batch, calls.out_to_shrink),
    _both(shapes.zero_dimensions, calls.out),
    _both(calls.number_last, calls.out_with_gaps),
    _both(values.mixed, calls.out),
    _both(shapes.first_broadcast, values.mixed),
    _both(shapes.last_broadcast, layouts.with_gaps),
    _both(shapes.last_broadcast, shapes.empty_rows),
    _both(shapes.others_zero_dimensions, values.mixed),
)


def vary(traits: Traits, samples: Sequence[Sample]) -> Iterator[Sample]:
    """Yield the further samples that a case gets. The CPU computes them all."""
    seeds = [sample for sample in samples if _can_be_varied(sample)]
    seeds.sort(key=lambda sample: (len(sample.kinds), size_of(sample.variables) not in _HANDY_SIZES))
    for variation, overloads in _variations(traits):
        yield from itertools.islice(_apply(variation, seeds, traits), overloads)


def _variations(traits: Traits) -> Iterator[tuple[Variation, int]]:
    """Yield each variation, with the number of overloads to apply it to."""
    has_own_kernel = traits.is_main_form or traits.in_place
    overloads = _OVERLOADS[traits.aspect] if traits.is_main_form else 1
    if traits.is_main_dtype and _matches(_TRUSTS_ITS_SHAPES, traits):
        yield from ((variation, overloads) for variation in _KEEPING_SHAPES)
    elif traits.is_main_dtype:
        yield from ((variation, overloads) for variation in _ONE_OF_EACH_KIND)
        yield from ((variation, 1) for variation in _ONCE)
        if has_own_kernel:
            yield from ((variation, overloads) for variation in _MORE_OF_EACH_KIND)
            yield from ((variation, 1) for variation in _PAIRS)
    elif has_own_kernel:
        yield from ((variation, 1) for variation in _in_other_dtypes(traits))


def _in_other_dtypes(traits: Traits) -> Iterator[Variation]:
    if traits.dtype in LARGE_DTYPES:
        yield layouts.with_gaps
    if traits.aspect == "gradient":
        yield values.mixed
        return
    yield from (*_OF_VALUES, *_OF_PROMOTION, _both(shapes.others_zero_dimensions, values.mixed))
    if traits.dtype in LARGE_DTYPES and traits.is_main_form:
        yield large.enlarged


def _apply(variation: Variation, seeds: Sequence[Sample], traits: Traits) -> Iterator[Sample]:
    """Yield one varied sample for each overload."""
    overloads, rejected = set(), 0
    for seed in seeds:
        if _overload_of(seed) in overloads:
            continue
        for varied in variation(seed, traits):
            if rejected == _MOST_REJECTED or not all(is_defined(kind, traits) for kind in varied.kinds - seed.kinds):
                return
            if on_cpu(varied, traits):
                overloads.add(_overload_of(seed))
                yield varied
                break
            rejected += 1


def is_defined(kind: str, traits: Traits) -> bool:
    """Return whether an API has only one right result for a kind of input, and the CPU gives it."""
    if kind in _WRONG_ON_THE_CPU:
        return not _matches(_WRONG_ON_THE_CPU[kind], traits)
    if kind not in _UNDEFINED:
        return True
    if traits.aspect == "gradient" and not (traits.is_elementwise or _matches(_SELECTS, traits)):
        return False
    if kind == "edge-values" and not dtypes.is_inexact(traits.dtype) and _matches(_OVERFLOWS, traits):
        return False
    return not _matches(_UNDEFINED[kind], traits)


def _can_be_varied(sample: Sample) -> bool:
    return sample.kinds <= _MILD_KINDS and all(x.layout == torch.strided for x in tensors_in(sample.variables))


def _overload_of(sample: Sample) -> Hashable:
    """Return what tends to choose the kernel: the arguments' types, whether there is a `dim`, and any mode."""
    choices = []
    for name, value in sample.variables.items():
        if isinstance(value, str):
            choices.append((name, value))
        elif name.startswith("arg") or torch.is_tensor(value) or (name == "dim" and value is not None):
            choices.append((name, "" if name == "dim" else type(value).__name__))
    return tuple(choices)


def _matches(pattern: str, traits: Traits) -> bool:
    return re.search(pattern, traits.api, re.IGNORECASE) is not None
