"""What a cell can say, all its evidence considered. `cell.judge` chooses the word, and everyone else asks it."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["n/a", "fail", "error", "pass", "skip", "untested"]


@dataclass(frozen=True)
class Word:
    """Unless it says otherwise, a word is not green, and blocks sign-off."""

    name: str
    # What scripts read.
    status: Status
    # What people read. `report/wording.py` translates it, and has the legend.
    text: str
    mark: str = ""
    # The API is proven to work.
    is_green: bool = False
    is_red: bool = False
    # A test passed, and none failed or could not be run. That alone proves nothing about the API.
    tests_passed: bool = False
    blocks_signoff: bool = True
    # Of a table that is too large to show, the most urgent cells are shown. Those at 0 never are.
    urgency: int = 0


PROVEN = Word("proven", "pass", "pass", is_green=True, tests_passed=True, blocks_signoff=False)

# The tests passed, but did not show the API at work on the device.
FALLBACK = Word("fallback", "pass", "pass", "(fallback)", tests_passed=True, urgency=3)
RAISES = Word("raises", "pass", "raises", tests_passed=True, urgency=3)
CPU_ONLY = Word("cpu-only", "pass", "pass", "(CPU only)", tests_passed=True, urgency=2)
UNPROVEN = Word("unproven", "pass", "pass", "(unproven)", tests_passed=True, urgency=2)
# It only raised, as its suite declares.
UNSUPPORTED = Word("unsupported", "pass", "unsupported", tests_passed=True, blocks_signoff=False)

# The tests in a file's row passed. They are about no known API, so they prove none.
FILE_PASSED = Word("file-passed", "pass", "pass", tests_passed=True, blocks_signoff=False)
FILE_USED_NPU = Word("file-used-npu", "pass", "pass", "(NPU used)", tests_passed=True, blocks_signoff=False)
FILE_IGNORED_NPU = Word("file-ignored-npu", "pass", "pass", "(NPU unused)", tests_passed=True, blocks_signoff=False)
FILE_FELL_BACK = Word("file-fell-back", "pass", "pass", "(fallback)", tests_passed=True)

FAILED = Word("failed", "fail", "fail", is_red=True, urgency=6)
COULD_NOT_RUN = Word("could-not-run", "error", "error", is_red=True, urgency=5)

SKIPPED = Word("skipped", "skip", "skip")
# The device refused every dtype, as the suite declares.
NO_DTYPE_AS_DECLARED = Word("no-dtype-as-declared", "skip", "skip", blocks_signoff=False)
# A suite's `apis` names it, but no test is about it.
LISTED_BUT_UNTESTED = Word("listed-but-untested", "untested", "untested")
# A row from the support docs, or a guess at a file's subject, promises nothing.
UNTESTED = Word("untested", "untested", "untested", blocks_signoff=False)
NOT_APPLICABLE = Word("not-applicable", "n/a", "n/a", blocks_signoff=False)
