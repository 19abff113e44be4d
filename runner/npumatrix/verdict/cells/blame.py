"""Decides which APIs a failure says something about.

A link says what a test is about. It does not say that the test got as far as calling that API, nor that the APIs which
it called on the way are sound.
"""

import re

from npumatrix.inside.linking import leaf
from npumatrix.store.events import CRASHES, Call, Device, Place, Result
from npumatrix.subjects import plumbing
from npumatrix.verdict.causes import identity
from npumatrix.verdict.cells import proof

_FAILED_CHECKS = ("AssertionError", "assert ", "Failed")
_FAILED_LOOK_UPS = ("AttributeError", "ImportError", "ModuleNotFoundError")
# No operator's result leads to these.
_MISSING_PARTS = ("ImportError", "ModuleNotFoundError", "NameError", "FileNotFoundError")
_REFUSED_ARGUMENTS = re.compile(r"TypeError: (\S+)\(\) ")
# pytest reports unittest's `setUp` as a part of the test's call, so only the traceback tells it apart.
_FRAME_OF_SET_UP = re.compile(r" in (?:setUp|setUpClass|setUpModule|asyncSetUp)$", re.MULTILINE)


def reached(api: str, failure: Result, device: Device, *, watched: bool, missing: bool) -> bool:
    """Return whether a test that failed had called an API, and so counts against it.

    Where calls are not `watched` at all, its link has to do, unless it is known to have failed outside its body.
    `missing` says that the API does not exist in the test's environment.
    """
    if failure.phase != "call":
        return False
    if failure.calls is None:
        return not _ended_before_any_call(failure, watched)
    if _could_not_be_called(api, failure, missing):
        return True
    call = failure.calls.get(api)
    if call is None:
        # The call may be invisible. A test that got as far as checking a result has made it.
        return bool(failure.blind_spot) and _failed_a_check(failure)
    # Many tests make their module, or compute their reference on the CPU, before they build the device's inputs.
    _, raised_on = proof.places(call)
    if call.only_built or (_is_off_device(call, device) and not raised_on):
        return failure.outcome in CRASHES or _failed_a_check(failure)
    return True


def _ended_before_any_call(failure: Result, watched: bool) -> bool:
    """Judge a failure that has no record of calls."""
    if not watched:
        return bool(_FRAME_OF_SET_UP.search(failure.message))
    if failure.outcome in CRASHES:
        # A process reports each call as it begins. Before results had codes, a crash lost them all.
        return bool(failure.code)
    # One of our own messages comes after the test has ended, as when its thread fails, and has no calls either.
    return not failure.code


def _could_not_be_called(api: str, failure: Result, missing: bool) -> bool:
    """Return whether a test tried to call an API, and Python found no such name or refused the arguments."""
    for each in identity.failures_of(failure):
        if missing and each.error.startswith(_FAILED_LOOK_UPS):
            return True
        if (refused := _REFUSED_ARGUMENTS.match(each.summary)) and leaf(api) in refused[1].split(".")[-2:]:
            return True
        if each.summary.startswith("AttributeError: ") and f" attribute '{leaf(api)}'" in each.summary:
            return True
    return False


def possible_culprits(failure: Result, device: Device) -> list[str]:
    """Return the APIs that a test's own code called, and that may have made it fail."""
    if failure.phase != "call" or not failure.calls or _lacks_a_part(failure):
        return []
    raised, returned = [], []
    for api, call in failure.calls.items():
        if not call.direct or _is_off_device(call, device):
            continue
        if proof.places(call)[1]:
            raised.append(api)
        elif not plumbing.is_everyday(api):
            returned.append(api)
    # An everyday call, such as `cpu()`, also raises the errors of the operators that were queued before it.
    if not all(map(plumbing.is_everyday, raised)) and not _failed_a_check(failure):
        return raised
    return raised + returned


def _is_off_device(call: Call, device: Device) -> bool:
    """Return whether every call of an API ended somewhere else than on the column's device."""
    elsewhere: set[Place] = {"meta", "stub"} if device == "cpu" else {"meta", "stub", "cpu"}
    returned_on, raised_on = proof.places(call)
    return elsewhere.issuperset(returned_on + raised_on)


def _failed_a_check(failure: Result) -> bool:
    return any(each.error.startswith(_FAILED_CHECKS) for each in identity.failures_of(failure))


def _lacks_a_part(failure: Result) -> bool:
    return all(each.error.startswith(_MISSING_PARTS) for each in identity.failures_of(failure))
