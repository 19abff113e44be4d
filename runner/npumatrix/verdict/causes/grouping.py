"""Grouping failures by what their text shows, so that 400 red tests read as three problems."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence

from npumatrix.base.text import headline
from npumatrix.messages.translation import tr
from npumatrix.store.events import Result
from npumatrix.store.findings import Culprit
from npumatrix.verdict.causes import aftermath, identity, origins, symptoms
from npumatrix.verdict.causes.cause import Cause
from npumatrix.verdict.causes.origins import Symptom
from npumatrix.verdict.causes.suspects import suspects
from npumatrix.verdict.cells.cell import message_of

# Short enough to type. Two of 10,000 causes share an id in one run of 20,000.
_DIGITS_OF_ID = 10


def group(tests: Iterable[Result]) -> list[Cause]:
    """Return the causes of some results, the commonest first."""
    results = list(tests)
    members: dict[tuple[str, ...], list[Result]] = defaultdict(list)
    symptom_of: dict[tuple[str, ...], Symptom] = {}
    from_others = _shown_by_other_tests(results)
    for test in results:
        symptom = from_others.get(id(test)) or symptoms.of(test)
        members[symptom.key].append(test)
        symptom_of.setdefault(symptom.key, symptom)

    causes = []
    for key, symptom in symptom_of.items():
        summary = summary_of(members[key][0]) + (f" [{symptom.about}]" if symptom.about else "")
        causes.append(Cause(digest(*key), summary, members[key], symptom.origin, symptom.culprit))
    return sorted(causes, key=lambda cause: -len(cause.tests))


def _shown_by_other_tests(tests: Sequence[Result]) -> dict[int, Symptom]:
    """Return, by their `id`, the symptoms of those failures that can be understood only beside the others."""
    shown: dict[int, Symptom] = {}
    for suspect in suspects(tests):
        wrong = Symptom(("disagrees with the CPU", suspect.operator), "device", Culprit(suspect.operator))
        shown |= dict.fromkeys(map(id, suspect.tests), wrong)
    # They are one task, whatever broke the device: to run them again once that is fixed.
    return shown | dict.fromkeys(map(id, aftermath.find(tests)), Symptom(("aftermath",), "aftermath"))


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:_DIGITS_OF_ID]


def summary_of(test: Result) -> str:
    """Return one line on why a test failed: its first line, unless the error that matters comes later."""
    if test.phase in symptoms.PHASES_OF_TOOLS and test.troubled:
        return headline(symptoms.failure_of_tool(test))
    failure = symptoms.main_failure(test)
    error = symptoms.death_of_child(test) or origins.in_brief(failure.summary)
    is_first = failure is identity.failures_of(test)[0]
    if test.code or (is_first and not failure.is_wrapped and error == failure.summary):
        return headline(message_of(test)) or tr("no message")
    return headline(error)
