"""Which failures do not count, because their chip has died.

Nobody can tell when a chip began to fail, so all that failed in its last process is run again on a sound chip. Each
test gets one such chance: if the second chip dies too, the test is the likeliest cause.
"""

from collections.abc import Iterable, Iterator, Sequence

from npumatrix.base.text import headline
from npumatrix.execute.attempt import Round
from npumatrix.inside.device.chip import is_device_error
from npumatrix.messages import testing
from npumatrix.store.events import Event, Log, Notice, Result

_MOST_TESTS_NAMED = 5


class ProcessFailures:
    """The bad results of one process, which stand only if its chips prove to be sound."""

    def __init__(self, round_: Round) -> None:
        self._is_retry = round_.attempt > 1
        self.results: list[Result] = []
        # Those of them that are not yet in the journal.
        self.held: list[Result] = []
        # What the last result was about, be it good or bad.
        self.last_id = ""

    def sift(self, lines: Iterable[Event | Log]) -> Iterator[Event | Log]:
        """Yield the lines that can be recorded at once."""
        for line in lines:
            if isinstance(line, Result) and line.outcome != "not-run":
                self.last_id = line.id
            if isinstance(line, Result) and (line.troubled or line.outcome == "xfailed"):
                self.results.append(line)
                # A test's first failure is news, and a later line can withdraw it. No other result can be withdrawn.
                if self._is_retry or line.could_not_run or line.id == line.file:
                    self.held.append(line)
                    continue
            yield line

    @property
    def suspicion(self) -> str:
        """Why the chips need a check. A process that could not even start the device has not checked them itself."""
        for result in self.results:
            if not result.used_device and is_device_error(result.message):
                return "the device reported an error"
        return ""


class SecondChances:
    """The tests of one job that have failed on a chip that died."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def includes(self, round_: Round) -> bool:
        return not self._given.isdisjoint(round_.only)

    def withdraw(self, failures: ProcessFailures) -> tuple[list[Event], list[str]]:
        """Return the lines for a process whose chips have died, and the ids of what is to be run again."""
        failed = {result.id: result for result in failures.results if result.outcome != "not-run"}
        withdrawn = [result for result in failed.values() if result.id not in self._given]
        again = [result.id for result in withdrawn]
        self._given.update(again)

        lines: list[Event] = [_withdrawal(result) for result in withdrawn if result not in failures.held]
        if withdrawn:
            lines.append(_notice_of(withdrawn))
        # A process ends with the test after which its chip no longer computes.
        if (last := failed.get(failures.last_id)) and last.id not in again:
            lines.append(Notice.of(testing.KILLS_CHIPS(test=last.id), last.env))
        # If the file itself failed, its whole process is run again.
        if not any(result.id == result.file for result in withdrawn):
            lines += [result for result in failures.held if result.id not in again]
        return lines, again


def _withdrawal(result: Result) -> Result:
    """Return the result that replaces a failure, and that is itself replaced if the test is run again."""
    why = testing.CHIP_LOST(chips=_chips_of(result), host=result.process.host, failure=headline(result.message))
    withdrawal = Result(result.env, result.suite, result.file, result.id, "error", why.text, "environment")
    withdrawal.code, withdrawal.values = why.code, why.values
    withdrawal.marks, withdrawal.process = result.marks, result.process
    return withdrawal


def _notice_of(withdrawn: Sequence[Result]) -> Notice:
    first = withdrawn[0]
    names = [result.id.removeprefix(f"{result.file}::") for result in withdrawn]
    tests = ", ".join(names[:_MOST_TESTS_NAMED]) + (", ..." if len(names) > _MOST_TESTS_NAMED else "")
    message = testing.FAILURES_WITHDRAWN(file=first.file, chips=_chips_of(first), host=first.process.host, tests=tests)
    return Notice.of(message, first.env)


def _chips_of(result: Result) -> str:
    return ", ".join(map(str, result.process.chips))
