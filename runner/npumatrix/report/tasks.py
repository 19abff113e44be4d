"""The words for a cause, which the terminal, Markdown and the page lay out."""

import shlex

from npumatrix.inside.node_ids import TestId
from npumatrix.messages import parts
from npumatrix.messages.translation import tr, tr_later
from npumatrix.report import wording
from npumatrix.store.findings import Origin
from npumatrix.store.run import Run
from npumatrix.verdict.causes.cause import Cause

_SHORT_COMMIT = 9
_MEANINGS: dict[Origin, str] = {
    "device": tr_later("An operator is wrong or raises on the device."),
    "patch": tr_later("The test passes without torch_npu's patch to it."),
    "wheel": tr_later("The tests are newer than the wheel, and need what it lacks."),
    "environment": tr_later("A package, library or file is missing."),
    "test": tr_later("It fails even when the CPU computes its operators."),
    "order": tr_later("It passes alone, and fails after another test."),
    "flaky": tr_later("It passes when simply run again."),
    "limit": tr_later("The device does not support this dtype, rank or format."),
    "aftermath": tr_later("The device had already failed."),
    "unknown": tr_later("Nothing has shown whose fault it is."),
}


def meaning(origin: Origin) -> str:
    return tr(_MEANINGS[origin])


def culprit(cause: Cause) -> str:
    """Name the operator, the patch or the earlier test that is at fault. Empty if none is known."""
    found = cause.culprit
    if found.patch:
        return tr("patch {patch} {hunk}", patch=found.patch, hunk=found.hunk).strip()
    if found.after:
        return tr("after {test}", test=found.after)
    return tr("operator {operator}", operator=found.operator) if found.operator else ""


def onset(cause: Cause) -> str:
    """Say since which commit, versions or run a cause has been there. Empty if that is not known."""
    found = cause.onset
    if found.commit:
        return tr("since commit {commit} {subject}", commit=found.commit[:_SHORT_COMMIT], subject=found.subject).strip()
    changes = [f"{name} {before or '-'} -> {after or '-'}" for name, before, after in found.versions]
    if found.between:
        changes.insert(0, f"{found.source} {'..'.join(commit[:_SHORT_COMMIT] for commit in found.between)}".strip())
    if found.suspects:
        commits = parts.with_commas(f"{commit[:_SHORT_COMMIT]} {subject}" for commit, subject in found.suspects)
        return tr(
            "since {changes}; its file or patch changed in {commits}",
            changes=parts.with_commas(changes),
            commits=commits,
        )
    if changes:
        return tr("since {changes}", changes=parts.with_commas(changes))
    return tr("failing since {run}", run=cause.since) if cause.since else ""


def command(run: Run, cause: Cause) -> str:
    """Return one command that reproduces a cause. Empty for an imported run, and for tests that never ran."""
    example = cause.tests[0]
    words = [] if example.outcome == "not-run" else wording.words_to_reproduce(run, example)
    # It fails only after another test.
    if words and (earlier := cause.culprit.after):
        if "-k" in words:
            words[words.index("-k") + 1] += f" or {TestId.parse(earlier).name}"
        else:
            words.insert(-1, earlier)
    return shlex.join(words)
