"""APIs that have more than one right result.

Where such a result differs from the CPU's, both are put into a form that is unique, and compared again.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from .differences import Parts

UniqueForm = Callable[[Mapping[str, Any], Parts], Parts]

_UNINITIALISED = re.compile(r"\.(new_)?empty(_like|_strided|_permuted)?$|\.resize(_as)?_?$")
# These are deterministic only when they are switched off, which shows nothing.
_RANDOM_WHEN_ON = re.compile(r"dropout|rrelu", re.IGNORECASE)
# Ties may go to any index. The value is the position of `dim` among the arguments.
# max, min, argmax and argmin are not here: torch promises the first index.
_PICKS_INDICES = {
    "sort": 1,
    "argsort": 1,
    "mode": 1,
    "median": 1,
    "nanmedian": 1,
    "cummax": 1,
    "cummin": 1,
    "topk": 2,
    "kthvalue": 2,
}
_MAX_POOL = re.compile(r"max_?pool(\d)d", re.IGNORECASE)


def is_uninitialised(api: str) -> bool:
    return _UNINITIALISED.search(api) is not None


def is_random_when_on(api: str) -> bool:
    return _RANDOM_WHEN_ON.search(api) is not None


def unique_form(api: str) -> UniqueForm | None:
    """Return a function of a sample's variables and its result, or None if the API has only one right result."""
    # A distribution's `mode` is a value, and shares only its name with the operator.
    if api.startswith("torch.distributions."):
        return None
    name = api.rpartition(".")[2]
    if name in _PICKS_INDICES:
        return lambda variables, parts: _picked_elements(name, variables, parts)
    if pool := _MAX_POOL.search(name):
        return lambda variables, parts: _pooled_elements(int(pool[1]), variables, parts)
    if name == "svd":
        return lambda _, parts: _svd_product(parts, is_transposed=api == "torch.linalg.svd")
    return {"eigh": _eigen_product, "eig": _eigen_product, "eigvals": _spectrum, "qr": _qr_product}.get(name)


def _picked_elements(name: str, variables: Mapping[str, Any], parts: Parts) -> Parts:
    """Replace indices with the elements that they point at."""
    source, indices = variables["arg0"].detach(), parts[-1]
    if variables.get("stable") or source.dim() == 0 or (len(parts) == 1 and name != "argsort"):
        return parts
    dim = variables.get("dim", variables.get(f"arg{_PICKS_INDICES[name]}", -1))
    if indices.dim() < source.dim():
        indices = indices.unsqueeze(dim)
    unique = [*parts[:-1], source.gather(dim, indices)]
    if name == "topk" and not variables.get("sorted", variables.get("arg4", True)):
        unique = [part.sort(dim).values for part in unique]
    if name in ("sort", "argsort", "topk"):
        repeats = indices.sort(dim).values.diff(dim=dim) == 0
        unique.append(repeats.sum())
    return unique


def _pooled_elements(dimensions: int, variables: Mapping[str, Any], parts: Parts) -> Parts:
    if len(parts) != 2:
        return parts
    values, indices = parts
    return [values, variables["arg0"].detach().flatten(-dimensions).gather(-1, indices.flatten(-dimensions))]


def _svd_product(parts: Parts, *, is_transposed: bool) -> Parts:
    left, values, right = parts
    if not is_transposed:
        right = right.mH
    rank = values.shape[-1]
    return [values, (left[..., :rank] * values.unsqueeze(-2)) @ right[..., :rank, :], left.mH @ left, right @ right.mH]


def _eigen_product(variables: Mapping[str, Any], parts: Parts) -> Parts:
    values, vectors = parts
    product = (vectors * values.unsqueeze(-2)) @ vectors.inverse()
    spectrum = _spectrum(variables, [values]) if values.is_complex() else [values]
    return [*spectrum, product, vectors.norm(dim=-2)]


def _spectrum(_: Mapping[str, Any], parts: Parts) -> Parts:
    return [parts[0].real.sort().values, parts[0].imag.sort().values]


def _qr_product(_: Mapping[str, Any], parts: Parts) -> Parts:
    q, r = parts
    if q.numel() == 0:
        return [r.abs()]
    return [r.abs(), q @ r]
