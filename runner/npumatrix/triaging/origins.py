"""The experiments that show one failure's origin.

The device is ruled out before the patch is tried, since most patches are what moves a test to the device: without
its patch, a test of a broken operator passes on the CPU.
"""

from collections.abc import Sequence
from enum import Enum, auto
from itertools import pairwise

from npumatrix.inside import wire
from npumatrix.inside.device.chip import is_device_error
from npumatrix.store.events import CRASHES, FAILURES, Examined, Result
from npumatrix.store.findings import Culprit
from npumatrix.triaging import hunks
from npumatrix.triaging.experiments import Experiment, Inquiry, Steps, Trial, has_same_error, has_same_failure
from npumatrix.triaging.hunks import Hunk
from npumatrix.triaging.lab import Lab


class _Device(Enum):
    """What is known of the device's part in a failure."""

    AT_FAULT = auto()
    CLEARED = auto()
    IN_DOUBT = auto()


def find(inquiry: Inquiry, lab: Lab) -> Steps[None]:
    """Give an inquiry the origin that experiments show, if they show one."""
    failure = inquiry.failure
    on_device = lab.has_device(failure)
    if on_device and _ends_its_process(failure):
        # Nothing can follow such a failure in its process, so the CPU goes first.
        on_cpu = yield Experiment("on-cpu", alone=failure.id)
        device = _read_device(inquiry, on_cpu.examined)
        if device is _Device.IN_DOUBT:
            yield from _run_alone(inquiry, lab, Experiment(alone=failure.id))
        else:
            inquiry.recurs = True
    else:
        again = yield from _run_alone(inquiry, lab, Experiment("plain" if failure.id == failure.file else "examine"))
        device = _Device.CLEARED
        if inquiry.recurs and on_device and not inquiry.is_judged:
            device = yield from _try_on_cpu(inquiry, again)

    if inquiry.recurs and not inquiry.is_judged:
        yield from _try_without_patches(inquiry, lab.hunks_bearing_on(failure), device)


def _ends_its_process(failure: Result) -> bool:
    return failure.outcome in CRASHES or failure.code == "late-device-error" or is_device_error(failure.message)


def _run_alone(inquiry: Inquiry, lab: Lab, experiment: Experiment) -> Steps[Trial]:
    """Run a test without those that came before it. If it then passes, find out whether they were why it failed."""
    failure = inquiry.failure
    trial = yield experiment
    while _may_be_disturbed(trial, failure):
        trial = yield experiment  # Fewer tests share each new process, and the first has it to itself.
    inquiry.recurs = trial.shows(failure)
    if _is_erratic(trial):
        inquiry.judge("flaky")
    elif trial.passed:
        trial = yield from _blame_order_or_chance(inquiry, lab, trial)
    return trial


def _may_be_disturbed(trial: Trial, failure: Result) -> bool:
    """Whether the other failures that shared its process may be why a test failed, or why it failed otherwise."""
    if trial.passed or not trial.before:
        return False
    if not trial.shows(failure):
        return True
    # Some tests all leave behind what makes the next one fail, and then only the first passes.
    return any(now.outcome == "passed" and has_same_error(then, failure) for then, now in trial.before)


def _is_erratic(trial: Trial) -> bool:
    """Whether a test changed its mind twice in one process. Once, it may only have met what its first run left."""
    if not (trial.result and trial.examined):
        return False
    failed = [run.outcome in FAILURES for run in (trial.result, *trial.examined.repeats)]
    return sum(one != other for one, other in pairwise(failed)) > 1


def _blame_order_or_chance(inquiry: Inquiry, lab: Lab, passed: Trial) -> Steps[Trial]:
    """Judge a test that has passed. Return a trial in which it failed alone, if it turns out to have had help."""
    failure = inquiry.failure
    suspects = lab.tests_before(failure)
    as_it_was = (yield Experiment(after_the_same=True)) if suspects or passed.before else passed
    if as_it_was.passed:
        inquiry.judge("flaky")
    if not as_it_was.shows(failure):
        return passed

    if passed.before:
        alone = yield Experiment("examine", alone=failure.id)
        if _is_erratic(alone):
            inquiry.judge("flaky")
        if not alone.passed or inquiry.is_judged:
            inquiry.recurs = alone.shows(failure)
            return alone

    for known in lab.polluters.intersection(suspects):
        if (yield Experiment(alone=failure.id, after=(known,))).shows(failure):
            suspects = [known]
            break
    while len(suspects) > 1:
        earlier, later = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
        trial = yield Experiment(alone=failure.id, after=tuple(later))
        suspects = later if trial.shows(failure) else earlier
    # Both ways once more, since a test that fails by chance would lead the search to any other.
    if suspects and (yield Experiment(alone=failure.id, after=tuple(suspects))).shows(failure):
        if (yield Experiment(alone=failure.id)).passed:
            inquiry.recurs = True
            inquiry.judge("order", Culprit(after=suspects[0]))
            lab.polluters.add(suspects[0])
        else:
            inquiry.judge("flaky")
    return passed


def _try_on_cpu(inquiry: Inquiry, again: Trial) -> Steps[_Device]:
    """Find the device's part in a failure that recurs. Its own process has usually shown that already."""
    failure, examined = inquiry.failure, again.examined
    if examined and examined.repeats and all(has_same_error(run, failure) for run in examined.repeats):
        if not examined.is_device_started:
            return _Device.CLEARED
        device = _read_device(inquiry, examined)
        if device is not _Device.IN_DOUBT or examined.out_of_reach != (wire.THE_IMPORT,):
            return device
    elif examined and examined.repeats and examined.repeats[0].outcome == "passed":
        # It fails only the first time in a process, or else by chance.
        if (yield Experiment(alone=failure.id)).passed:
            inquiry.judge("flaky")
            return _Device.IN_DOUBT
    elif examined and examined.is_device_started is False:
        return _Device.CLEARED

    on_cpu = yield Experiment("on-cpu")
    while on_cpu.before and not (on_cpu.passed or on_cpu.shows(failure)):
        on_cpu = yield Experiment("on-cpu")
    if failure.id != failure.file:
        return _read_device(inquiry, on_cpu.examined)
    if on_cpu.passed and (yield Experiment()).shows(failure):
        inquiry.judge("device")
        return _Device.AT_FAULT
    is_cleared = on_cpu.shows(failure) and on_cpu.examined and not on_cpu.examined.out_of_reach
    return _Device.CLEARED if is_cleared else _Device.IN_DOUBT


def _read_device(inquiry: Inquiry, examined: Examined | None) -> _Device:
    failure = inquiry.failure
    if examined is None or examined.on_cpu is None:
        return _Device.IN_DOUBT
    if examined.operator is not None:
        inquiry.judge("device", Culprit(operator=examined.operator))
        return _Device.AT_FAULT
    # Where float64 became float32, the CPU computed with other numbers than the test meant.
    if has_same_failure(examined.on_cpu, failure) and not examined.out_of_reach and not failure.downcast:
        return _Device.CLEARED
    return _Device.IN_DOUBT


def _try_without_patches(inquiry: Inquiry, suspects: Sequence[Hunk], device: _Device) -> Steps[None]:
    """Apply only the first so many hunks, and find the one with which the failure comes.

    Without any, a test that was generated for the NPU does not exist. So a pass is looked for further on too.
    """
    failure = inquiry.failure

    def clears_the_test(trial: Trial) -> bool:
        # A test that has passed on the CPU alone says nothing of the device.
        return trial.passed and (device is _Device.CLEARED or bool(trial.result and trial.result.used_device))

    if device is not _Device.CLEARED and not any(hunk.is_in_traceback_of(failure) for hunk in suspects):
        return
    # It fails with `bad` hunks, and not with `good`. One of the first hunks usually imports torch_npu.
    good, bad, passes_with_good = -1, len(suspects), False
    likely = [0, _hunks_that_import(suspects)]
    likely += [
        count for place, hunk in enumerate(suspects) if hunk.is_in_traceback_of(failure) for count in (place, place + 1)
    ]
    while bad - good > 1:
        count = next((count for count in likely if good < count < bad), (good + bad) // 2)
        trial = yield Experiment(patches=hunks.without(suspects[count:]))
        if trial.shows(failure):
            bad = count
            continue
        good, passes_with_good = count, clears_the_test(trial)
        if passes_with_good and len({hunk.patch for hunk in suspects[good:bad]}) == 1:
            inquiry.judge("patch", Culprit(patch=suspects[good].patch.name))
    if passes_with_good:
        inquiry.judge("patch", suspects[good].culprit)
    elif device is _Device.CLEARED and not inquiry.is_judged:
        inquiry.judge("test")


def _hunks_that_import(suspects: Sequence[Hunk]) -> int:
    """Return how many hunks it takes to import torch_npu."""
    for count, hunk in enumerate(suspects, 1):
        if any("import" in line and "torch_npu" in line for line in hunk.added_lines):
            return count
    return 0
