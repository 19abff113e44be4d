"""Tells a fault of the device from its aftermath: a process that has had one fails whatever it does next."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import itemgetter

from npumatrix.store.events import Result
from npumatrix.verdict.causes import identity

# torch_npu's task queue says this at every call once it has stopped. The call that stopped it also has a code.
_QUEUE_HAS_STOPPED = "SUSPECT REMOTE ERROR"
# CANN's codes for a timeout or an exception of an AI core, an AI CPU or a vector core, and for a fault of the memory.
_FAULT = re.compile(r"error code(?: is |:) ?5070(?:1[45678]|3[45]|5[347])\b|SUSPECT REMOTE ERROR")
# A call whose arguments were refused never reached the device, though it shows the code of the last one that did.
_REFUSED = re.compile(r"call aclnn\w+ failed.* EZ1001: ")
_TIME_AND_PROCESS = re.compile(r"\[ERROR\] (?P<time>\S+) \(PID:(?P<process>\d+)")


def is_fault(error: str) -> bool:
    """Whether an error says that the device has failed. It need not be the fault of the call that raised it."""
    return bool(_FAULT.search(error)) and not _REFUSED.search(error)


def find(tests: Iterable[Result]) -> list[Result]:
    """Return the failures that came after the device had failed.

    npumatrix replaces a process whose device has failed. Other runners go on, and torch_npu's errors name the process.
    """
    faults = [test for test in tests if is_fault(_error_of(test))]
    found = {id(test): test for test in faults if _QUEUE_HAS_STOPPED in _error_of(test)}
    for first, *later in _by_process(faults):
        found |= {id(test): test for test in later}
        if later and "error code" in _error_of(first):
            found.pop(id(first), None)
    return list(found.values())


def _by_process(faults: Iterable[Result]) -> Iterator[list[Result]]:
    """Yield the faults of each of another runner's processes, in the order in which they came."""
    timed: dict[tuple[str, str, str], list[tuple[str, Result]]] = defaultdict(list)
    for test in faults:
        if not test.process.start and (stamp := _TIME_AND_PROCESS.search(test.message)):
            timed[test.env, test.file, stamp["process"]].append((stamp["time"], test))
    for of_process in timed.values():
        yield [test for _, test in sorted(of_process, key=itemgetter(0))]


def _error_of(test: Result) -> str:
    return identity.failures_of(test)[0].summary
