"""Judges a case: first its ordinary samples, and if those are right, each kind of input."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from npumatrix_inside import input_kinds

from ..base.cases import Case, Sample
from ..base.tensors import size_of
from ..base.unobserved import unobserved
from . import ambiguous
from .samples import Finding, Verdict, judge_sample

# A case takes the first of these that any of its ordinary samples has.
_PRECEDENCE: tuple[Finding, ...] = ("wrong", "unsupported", "downcast", "value", "shape", "no-evidence")
_RIGHT = ("downcast", "value", "shape")
# Of the findings that fall short for one kind of input, the latest stands.
_SHORTCOMINGS = ("no-error", "unsupported", "wrong")

# The kinds of input that set a sample apart from the ordinary ones, and the verdict on it.
_Trial = tuple[frozenset[str], Verdict]


def judge(case: Case, device: torch.device) -> Verdict:
    with unobserved():
        samples = case.make_samples()
        ordinary, special = _split(samples)
    verdict = _judge_ordinary(case, ordinary, device)
    if verdict.finding not in _RIGHT:
        return verdict

    with unobserved():
        special += case.vary(samples) if case.vary else ()
    usual = frozenset.intersection(*(sample.kinds for sample in ordinary))
    trials = [(usual, verdict), *_try_each(case, special, usual, device)]
    verdict = _overall(trials)
    if verdict.finding == "value" and case.aspect == "forward" and ambiguous.is_random_when_on(case.api):
        return replace(verdict, finding="shape")
    return verdict


def _split(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Return the ordinary samples and the others, smallest first. For an API such as `item`, 0-d is ordinary."""
    fewest = min((len(sample.kinds) for sample in samples), default=0)
    by_size = sorted(samples, key=lambda sample: size_of(sample.variables))
    return [each for each in by_size if len(each.kinds) == fewest], [
        each for each in by_size if len(each.kinds) > fewest
    ]


def _judge_ordinary(case: Case, samples: Sequence[Sample], device: torch.device) -> Verdict:
    """Stop at the first sample that is wrong."""
    verdicts = []
    for sample in samples:
        verdicts.append(judge_sample(case, sample, device))
        if verdicts[-1].finding == "wrong":
            break
    return min(verdicts, key=_rank, default=Verdict("no-evidence", "torch has no sample for this dtype"))


def _rank(verdict: Verdict) -> float:
    if verdict.cpu_refuses:
        return _PRECEDENCE.index("shape") + 0.5
    return _PRECEDENCE.index(verdict.finding)


def _try_each(case: Case, samples: Iterable[Sample], usual: frozenset[str], device: torch.device) -> list[_Trial]:
    trials = []
    for sample in samples:
        verdict = judge_sample(case, sample, device)
        if verdict.finding != "no-evidence" and not verdict.cpu_refuses:
            trials.append((sample.kinds - usual or sample.kinds, verdict))
        # A device that has faulted would fail every later kind too.
        if verdict.finding == "wrong" and not _still_works(device):
            break
    return trials


@unobserved()
def _still_works(device: torch.device) -> bool:
    try:
        torch.ones(1).to(device).cpu()
    except RuntimeError:
        return False
    return True


def _overall(trials: Sequence[_Trial]) -> Verdict:
    """Return the simplest wrong verdict, or else the most telling right one, with the finding for each kind."""
    right = [(kinds, verdict) for kinds, verdict in trials if verdict.finding in _RIGHT]
    inputs = {kind: "right" for kinds, _ in right for kind in kinds}
    for finding in _SHORTCOMINGS:
        found = {kinds for kinds, verdict in trials if verdict.finding == finding}
        # If `nan` is wrong by itself, then `out+nan` says nothing about `out`.
        simplest = [kinds for kinds in found if not any(other < kinds for other in found)]
        inputs.update(dict.fromkeys(map(input_kinds.join, simplest), finding))

    if wrong := [trial for trial in trials if trial[1].finding == "wrong"]:
        _, verdict = min(wrong, key=lambda trial: len(trial[0]))
    else:
        verdict = min((verdict for _, verdict in right), key=_rank)
    return replace(verdict, inputs=dict(sorted(inputs.items())))
