"""Judges each kind of input of an API, from what the conformance suite found in all dtypes."""

from collections.abc import Callable, Iterable, Mapping
from typing import Literal, get_args

from npumatrix.inside import input_kinds
from npumatrix.store.events import Result
from npumatrix.verdict.cells.dtypes import Aspect, aspect_of, fell_back

# "no-error": the device returned a result for an input that PyTorch rejects.
InputVerdict = Literal["unproven", "pass", "fallback", "no-error", "unsupported", "fail"]

# Where the dtypes disagree, the latest of these verdicts stands.
_PRECEDENCE: tuple[InputVerdict, ...] = get_args(InputVerdict)
_SHORTCOMINGS: dict[str, InputVerdict] = {"wrong": "fail", "unsupported": "unsupported", "no-error": "no-error"}
_POSITIONS = {kind: position for position, kind in enumerate(input_kinds.KINDS)}


def judge_inputs(
    api: str, tests: Iterable[Result], aspect: Aspect, is_proof: Callable[[Result], bool]
) -> dict[str, InputVerdict]:
    """Return the verdict on each kind that was tried, and on each combination that falls short where its parts work."""
    verdicts: dict[str, InputVerdict] = {}
    for test in tests:
        if not inputs_of(test) or aspect_of(test) != aspect:
            continue
        if_right: InputVerdict = "fallback" if fell_back(api, test) else "pass" if is_proof(test) else "unproven"
        for name, finding in inputs_of(test).items():
            verdict = _SHORTCOMINGS.get(finding, if_right)
            verdicts[name] = max(verdicts.get(name, verdict), verdict, key=_PRECEDENCE.index)
    return {name: verdicts[name] for name in in_order(verdicts)}


def inputs_of(test: Result) -> Mapping[str, str]:
    """Return what a conformance test found for each kind of input."""
    return (test.comparison and test.comparison.inputs) or {}


def is_wrong_only_for_some_inputs(test: Result) -> bool:
    """Return whether a test failed although its ordinary samples were right."""
    return "wrong" in inputs_of(test).values()


def in_order(names: Iterable[str]) -> list[str]:
    """Sort kinds as the manual lists them, each followed by the combinations that begin with it."""
    return sorted(names, key=lambda name: [_POSITIONS.get(kind, len(_POSITIONS)) for kind in input_kinds.split(name)])
