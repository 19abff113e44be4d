"""Groups conformance failures under the aten operator that is most likely at fault.

One wrong kernel can fail hundreds of APIs. Each failing test names the operators that disagreed with the CPU when its
sample was replayed, or all that it used if none did. It splits one vote among them, and goes to the one with the most.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from npumatrix.store.events import Result
from npumatrix.verdict.cells.dtypes import aspect_of


@dataclass(frozen=True)
class Suspect:
    env: str
    # Such as "aten::mul". It stands for all overloads, and the in-place form.
    operator: str
    dtypes: tuple[str, ...]
    # The APIs whose result is wrong, and those of which only the gradient is.
    forward: tuple[str, ...]
    gradient: tuple[str, ...]
    tests: tuple[Result, ...]


def suspects(tests: Iterable[Result]) -> list[Suspect]:
    """Return the suspects of all environments, with the one that explains the most APIs first."""
    failures = [test for test in tests if test.failed and _operators_of(test)]
    votes: dict[tuple[str, str], float] = defaultdict(float)
    for test in failures:
        for operator in _operators_of(test):
            votes[test.env, operator] += 1 / len(_operators_of(test))

    groups = defaultdict(list)
    for test in failures:
        candidates = [(test.env, operator) for operator in _operators_of(test)]
        groups[max(candidates, key=votes.__getitem__)].append(test)
    found = [_suspect(env, operator, explained) for (env, operator), explained in groups.items()]
    return sorted(found, key=lambda suspect: (-len(suspect.forward + suspect.gradient), suspect.env, suspect.operator))


def _operators_of(test: Result) -> tuple[str, ...]:
    return test.comparison.operators if test.comparison else ()


def _suspect(env: str, operator: str, tests: list[Result]) -> Suspect:
    apis: dict[str, set[str]] = {"forward": set(), "gradient": set()}
    for test in tests:
        apis[aspect_of(test)].update(test.marks)
    return Suspect(
        env,
        operator,
        dtypes=tuple(sorted({test.dtype for test in tests})),
        forward=tuple(sorted(apis["forward"])),
        gradient=tuple(sorted(apis["gradient"] - apis["forward"])),
        tests=tuple(tests),
    )
