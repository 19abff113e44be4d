"""Cases for `torch.distributions`. torch has no database for them, so parameters come from their own constraints."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import distributions
from torch.distributions import transforms
from torch.distributions.relaxed_bernoulli import LogitRelaxedBernoulli

from ..base import dtypes
from ..base.cases import Case, Sample, seed_samples
from ..base.tensors import CPU, copy_to

_NORMAL = "torch.distributions.Normal(loc, scale)"
# The arguments of distributions whose constraints do not say enough. They can name the variables of `_variables`.
_ARGUMENTS = {
    "Binomial": "total_count=5, probs=probs",
    "NegativeBinomial": "total_count=5, probs=probs",
    "Multinomial": "total_count=5, probs=probs",
    "Uniform": "low=probs, high=scale",
    "LKJCholesky": "dim=3, concentration=scale",
    "Wishart": "df=df, covariance_matrix=covariance",
    "MultivariateNormal": "loc=loc, covariance_matrix=covariance",
    "LowRankMultivariateNormal": "loc=loc, cov_factor=covariance, cov_diag=scale",
    "RelaxedBernoulli": "temperature=temperature, probs=probs",
    "LogitRelaxedBernoulli": "temperature=temperature, probs=probs",
    "RelaxedOneHotCategorical": "temperature=temperature, probs=probs",
    "Independent": f"{_NORMAL}, 1",
    "MixtureSameFamily": f"torch.distributions.Categorical(probs), {_NORMAL}",
    "TransformedDistribution": f"{_NORMAL}, torch.distributions.ExpTransform()",
}
# How a member is used, if it is not simply read or called with no arguments.
_USES = {
    "log_prob": "distribution.log_prob(value)",
    "cdf": "distribution.cdf(value)",
    "icdf": "distribution.icdf(probs)",
    "expand": "distribution.expand((4, *distribution.batch_shape)).log_prob(value)",
    "support": "distribution.support.check(value)",
    "arg_constraints": "list(distribution.arg_constraints)",
    "mixture_distribution": "distribution.mixture_distribution.probs",
    "component_distribution": "distribution.component_distribution.mean",
}
_EXP = "torch.distributions.ExpTransform()"
_TRANSFORM_ARGUMENTS = {
    "AffineTransform": "loc, scale",
    "PowerTransform": "temperature",
    "ReshapeTransform": "(3,), (3, 1)",
    "CatTransform": f"[{_EXP}, {_EXP}], lengths=[1, 1]",
    "StackTransform": f"[{_EXP}, {_EXP}]",
    "ComposeTransform": f"[{_EXP}, torch.distributions.TanhTransform()]",
    "IndependentTransform": f"{_EXP}, 1",
    "CumulativeDistributionTransform": _NORMAL,
}
# The rest: members of base classes, used through a subclass that inherits them, and functions.
_GAMMA = "torch.distributions.Gamma(scale, probs)"
_AFFINE = "torch.distributions.AffineTransform(loc, scale)"
_POSITIVE = "torch.distributions.constraints.positive"
_OTHERS = {
    "distribution.Distribution.batch_shape": f"{_GAMMA}.batch_shape",
    "distribution.Distribution.event_shape": f"{_GAMMA}.event_shape",
    "distribution.Distribution.stddev": f"{_GAMMA}.stddev",
    "exp_family.ExponentialFamily.entropy": f"torch.distributions.ExponentialFamily.entropy({_GAMMA})",
    "kl.kl_divergence": f"torch.distributions.kl_divergence({_NORMAL}, torch.distributions.Normal(probs, scale))",
    "transforms.Transform.inv": f"{_AFFINE}.inv(probs)",
    "transforms.Transform.forward_shape": f"{_EXP}.forward_shape(loc.shape)",
    "transforms.Transform.inverse_shape": f"{_EXP}.inverse_shape(loc.shape)",
    "constraints.greater_than": "torch.distributions.constraints.greater_than(probs).check(loc)",
    "constraints.less_than": "torch.distributions.constraints.less_than(probs).check(loc)",
    "constraints.multinomial": "torch.distributions.constraints.multinomial(2).check(probs)",
    "constraints.cat": f"torch.distributions.constraints.cat([{_POSITIVE}], 0, [2]).check(loc)",
    "constraints.stack": f"torch.distributions.constraints.stack([{_POSITIVE}] * 2).check(loc)",
}


def cases() -> Iterator[Case]:
    for api, setup, call in (*_distribution_uses(), *_transform_uses(), *_other_uses()):
        for dtype in dtypes.FLOATING:
            yield Case((api,), dtype, functools.partial(_samples, setup, call, dtype))


def _distribution_uses() -> Iterator[tuple[str, str, str]]:
    """Yield an API, the setup and the call, for each distribution and for each member that it defines."""
    for cls in (*_subclasses(distributions, distributions.Distribution), LogitRelaxedBernoulli):
        if cls is distributions.ExponentialFamily:
            continue
        api = f"{cls.__module__}.{cls.__name__}"
        create = f"{api}({_ARGUMENTS.get(cls.__name__) or _arguments_from_constraints(cls)})"
        setup = f"distribution = {create}"
        yield api, "", f"{create}.log_prob(value)"
        for name, member in vars(cls).items():
            # Independent defines enumerate_support only to refuse it.
            if name.startswith("_") or (cls, name) == (distributions.Independent, "enumerate_support"):
                continue
            plain_use = f"distribution.{name}()" if inspect.isfunction(member) else f"distribution.{name}"
            yield f"{api}.{name}", setup, _USES.get(name, plain_use)


def _arguments_from_constraints(cls: type[distributions.Distribution]) -> str:
    """Return, for each parameter, the variable whose values its constraint allows."""
    declared = cls.arg_constraints if isinstance(cls.arg_constraints, dict) else {}
    variables = _variables(torch.float32)
    arguments = []
    for name in inspect.signature(cls).parameters:
        # `logits` is another way to give `probs`.
        if name not in declared or name == "logits":
            continue
        constraint = declared[name]
        fitting = [v for v in ("loc", "scale", "probs") if constraint.check(variables[v]).all()]
        arguments.append(f"{name}={fitting[0] if fitting else 'probs'}")
    return ", ".join(arguments)


def _transform_uses() -> Iterator[tuple[str, str, str]]:
    for cls in _subclasses(transforms, transforms.Transform):
        api = f"{cls.__module__}.{cls.__name__}"
        argument = "covariance" if "Cholesky" in api or "Definite" in api else "probs"
        yield api, "", f"{api}({_TRANSFORM_ARGUMENTS.get(cls.__name__, '')})({argument})"


def _other_uses() -> Iterator[tuple[str, str, str]]:
    for name, call in _OTHERS.items():
        yield f"torch.distributions.{name}", "", call


def _subclasses(module: Any, base: type) -> list[Any]:
    exported = [getattr(module, name) for name in sorted(module.__all__)]
    return [cls for cls in exported if isinstance(cls, type) and issubclass(cls, base) and cls is not base]


def _samples(setup: str, call: str, dtype: torch.dtype) -> list[Sample]:
    seed_samples()
    variables = _variables(dtype)
    if "value" in call:
        create = setup.removeprefix("distribution = ") or call.removesuffix(".log_prob(value)")
        drawn = Sample(f"{create}.sample()", variables).prepare(CPU, {dtype: torch.float32})()
        variables["value"] = copy_to(drawn, CPU, {torch.float32: dtype})
    used = {name: value for name, value in variables.items() if name in setup + call}
    return [Sample(call, used, setup)]


def _variables(dtype: torch.dtype) -> dict[str, torch.Tensor]:
    """Return parameters of each kind. They are exact in every dtype, so that rounding breaks no constraint."""
    values = {
        "loc": [[-1.5, 0.25, 2.0], [0.75, -0.5, 1.0]],
        "scale": [[4.5, 2.25, 5.0], [2.5, 6.0, 3.0]],
        "probs": [[0.125, 0.25, 0.625], [0.5625, 0.375, 0.0625]],
        "covariance": [[2.0, 0.5, 0.25], [0.5, 3.0, -0.75], [0.25, -0.75, 1.5]],
        "df": 6.0,
        "temperature": 1.5,
    }
    return {name: torch.tensor(value, dtype=dtype) for name, value in values.items()}
