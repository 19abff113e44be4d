"""Prints seeded pairs of a run's failures, for a reader to judge whether one fix would end both.

Every cause is as likely as any other, so that a few large ones do not decide the figure. A near pair is a failure, and
the one of another cause whose error and test name have the most words in common with it.
"""

import argparse
import hashlib
import random
import re
from collections.abc import Iterator
from pathlib import Path

from npumatrix.store.events import Result
from npumatrix.store.run import Run
from npumatrix.verdict.causes import listing, symptoms

Pair = tuple[Result, Result]


def is_kept_aside(test: Result) -> bool:
    return hashlib.sha256(test.file.encode()).digest()[0] % 3 == 0


def within_causes(causes: list[list[Result]], chance: random.Random) -> Iterator[Pair]:
    for tests in causes:
        if len(tests) > 1:
            one, other = chance.sample(tests, 2)
            yield one, other


def between_causes(causes: list[list[Result]], chance: random.Random) -> Iterator[Pair]:
    examples = [(test, words_of(test)) for test in map(chance.choice, causes)]
    for test, words in examples:
        others = [example for example in examples if example[0] is not test]
        yield test, max(others, key=lambda other: len(words & other[1]) / len(words | other[1]))[0]


def words_of(test: Result) -> set[str]:
    return set(re.findall(r"[a-z]+", f"{test.id} {symptoms.main_failure(test).summary[:300]}".lower()))


def describe(test: Result) -> str:
    failure = symptoms.main_failure(test)
    place = f" @{Path(failure.frames[-1].file).name}:{failure.frames[-1].function}" if failure.frames else ""
    return f"{test.id.removeprefix('test/')} | {' '.join(failure.summary.split())[:150]}{place}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the folder of a run, such as one that `npumatrix import` made")
    parser.add_argument("kind", choices=("within", "near"))
    parser.add_argument("--aside", action="store_true", help="the third of the files that is kept for the last check")
    parser.add_argument("--pairs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    all_causes = listing.from_text(Run.load(options.run))
    causes = [[test for test in cause.tests if is_kept_aside(test) == options.aside] for cause in all_causes]
    causes = list(filter(None, causes))
    chance.shuffle(causes)
    print(f"{sum(map(len, causes))} failures in {len(causes)} of the {len(all_causes)} causes")
    pairs = (within_causes if options.kind == "within" else between_causes)(causes, chance)
    for number, (one, other) in zip(range(1, options.pairs + 1), pairs, strict=False):
        print(f"{number:3} {describe(one)}\n    {describe(other)}")


if __name__ == "__main__":
    main()
