"""The experiments that show which commit brought a failure.

A commit is named only if the test fails with it, and not with the one before it, in today's environment.
"""

from collections.abc import Callable
from dataclasses import replace

from msgspec import structs

from npumatrix.store.events import Result
from npumatrix.store.findings import Onset
from npumatrix.triaging import changes
from npumatrix.triaging.changes import Changes, Move
from npumatrix.triaging.experiments import Experiment, Inquiry, Steps

# After so many commits at which the test could not be run, the range has to do.
_MOST_MUTE_COMMITS = 6


def find(inquiry: Inquiry, changed: Changes) -> Steps[None]:
    """Narrow an inquiry's onset down, step by step, so that the end of the budget leaves a true one."""
    failure = inquiry.failure
    moves, of_wheel = changed.moves(failure), changed.move_of_wheel(failure.env)
    if not (moves or of_wheel):
        return
    today = Experiment(alone=failure.id, after=(inquiry.culprit.after,)) if inquiry.origin == "order" else Experiment()
    if inquiry.recurs is None:
        inquiry.recurs = (yield today).shows(failure)
    if not inquiry.recurs:
        return

    are_sources_cleared = True
    for move in moves:

        def with_source_at(commit: str, source: str = move.source) -> Experiment:
            return replace(today, commits=((source, commit),))

        trial = yield with_source_at(move.old)
        if trial.is_mute_on(failure):
            are_sources_cleared = False
        elif not trial.shows(failure):
            yield from _search(inquiry, move, with_source_at, prefers_tests=True)
            return
    if are_sources_cleared:
        inquiry.onset = Onset(versions=inquiry.onset.versions)

    if of_wheel:
        # The tests of a commit go with its wheel.
        together = [move.source for move in moves if move.source == of_wheel.source]

        def with_wheel_of(commit: str) -> Experiment:
            return replace(today, commits=tuple((source, commit) for source in together), wheel=commit)

        cleared = inquiry.onset
        inquiry.onset = structs.replace(cleared, source=of_wheel.source, between=(of_wheel.old, of_wheel.new))
        trial = yield with_wheel_of(of_wheel.old)
        if trial.shows(failure):
            inquiry.onset = Onset(versions=tuple(each for each in cleared.versions if "torch_npu" not in each[0]))
        elif not trial.is_mute_on(failure):
            yield from _search(inquiry, of_wheel, with_wheel_of, prefers_tests=False)


def _search(inquiry: Inquiry, move: Move, at: Callable[[str], Experiment], *, prefers_tests: bool) -> Steps[None]:
    """Bisect a move, whose old commit is known to be good."""
    failure, commits = inquiry.failure, move.commits
    good, bad = -1, len(commits) - 1
    mute: set[int] = set()
    choices = _likely_places(failure, move) if prefers_tests else []
    while True:
        inquiry.onset = changes.within(
            move, failure, commits[good + 1 : bad + 1], commits[good].id if good >= 0 else ""
        )
        open_places = [place for place in range(good + 1, bad) if place not in mute]
        if not open_places or len(mute) == _MOST_MUTE_COMMITS:
            break
        likely = ([place for place in open_places if place in places] for places in choices)
        places = next(filter(None, likely), open_places)
        place = places[len(places) // 2]
        trial = yield at(commits[place].id)
        if trial.is_mute_on(failure):
            mute.add(place)
        elif trial.shows(failure):
            bad = place
        else:
            good = place
    if bad - good == 1:
        inquiry.onset = Onset(move.source, commits[bad].id, commits[bad].subject)


def _likely_places(failure: Result, move: Move) -> list[set[int]]:
    """Return the commits to try first, and those to try next: each likely culprit, and the commit before it."""
    tiers = []
    for is_likely in (changes.changes_file_of, changes.changes_tests_of):
        culprits = {place for place, commit in enumerate(move.commits) if is_likely(failure, commit)}
        tiers.append(culprits | {place - 1 for place in culprits})
    return tiers
