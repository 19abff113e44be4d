"""What a cell can say, all its evidence considered. `judging.judge` chooses the word, and everyone else asks it."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["n/a", "fail", "error", "pass", "unproven", "unsupported", "skip", "untested"]


@dataclass(frozen=True)
class Word:
    """Unless it says otherwise, a word is not green, and blocks sign-off."""

    name: str
    # What scripts read.
    status: Status
    # What people read. `report/wording.py` translates it, and has the legend.
    text: str
    mark: str = ""
    # A test passed, and none failed or could not be run. That alone proves nothing about the API.
    tests_passed: bool = False
    blocks_signoff: bool = True
    # Of a table that is too large to show, the most urgent cells are shown. Those at 0 never are.
    urgency: int = 0

    @property
    def is_green(self) -> bool:
        """Whether the API is proven to work."""
        return self.status == "pass"

    @property
    def is_red(self) -> bool:
        return self.status in ("fail", "error")


PROVEN = Word("proven", "pass", "pass", tests_passed=True, blocks_signoff=False)

# The tests passed, but did not show the API at work on the device.
FALLBACK = Word("fallback", "unproven", "fallback", tests_passed=True, urgency=3)
RAISES = Word("raises", "unproven", "raises", tests_passed=True, urgency=3)
CPU_ONLY = Word("cpu-only", "unproven", "CPU only", tests_passed=True, urgency=2)
UNPROVEN = Word("unproven", "unproven", "unproven", tests_passed=True, urgency=2)
# It worked on the device, but none of them would notice a wrong result.
UNCHECKED = Word("unchecked", "unproven", "unchecked", tests_passed=True, urgency=2)
# They prove it, but another test called it and failed. That test is what blocks sign-off, in its own row.
IN_DOUBT = Word("in-doubt", "unproven", "in doubt", tests_passed=True, blocks_signoff=False, urgency=4)

# As its suite declares, it only raised, or the device refused every dtype.
UNSUPPORTED = Word("unsupported", "unsupported", "unsupported", tests_passed=True, blocks_signoff=False)
NO_DTYPE_AS_DECLARED = Word("no-dtype-as-declared", "unsupported", "unsupported", "(no dtype)", blocks_signoff=False)

# The tests in a file's row passed. They are about no known API, so they prove none.
FILE_PASSED = Word("file-passed", "unproven", "ran", tests_passed=True, blocks_signoff=False)
FILE_USED_NPU = Word("file-used-npu", "unproven", "ran", "(NPU used)", tests_passed=True, blocks_signoff=False)
FILE_IGNORED_NPU = Word("file-ignored-npu", "unproven", "ran", "(NPU unused)", tests_passed=True, blocks_signoff=False)
FILE_FELL_BACK = Word("file-fell-back", "unproven", "ran", "(fallback)", tests_passed=True)

FAILED = Word("failed", "fail", "fail", urgency=6)
COULD_NOT_RUN = Word("could-not-run", "error", "error", urgency=5)
# A test of it failed, but had not been seen to call it.
NOT_REACHED = Word("not-reached", "error", "error", "(no call seen)", urgency=5)

SKIPPED = Word("skipped", "skip", "skip")
# A suite's `apis` names it, but no test is about it.
LISTED_BUT_UNTESTED = Word("listed-but-untested", "untested", "untested")
# A row from the support docs, or a guess at a file's subject, promises nothing.
UNTESTED = Word("untested", "untested", "untested", blocks_signoff=False)
NOT_APPLICABLE = Word("not-applicable", "n/a", "n/a", blocks_signoff=False)
