"""What a waiver says, once it has been read."""

import re
from typing import Literal

from npumatrix.messages import Message, parts
from npumatrix.messages import results as messages
from npumatrix.store.events import WaiverRecord

EVERY_ENV = "*"
# The `outcome` of a test that an earlier run had, and this one lacks.
REMOVED = "removed"
# The words that every API's name has, and those that every test's id has.
_IN_EVERY_API = frozenset({"torch"})
_IN_EVERY_TEST = frozenset({"test", "tests", "py"})
_WORD = re.compile(r"[^\W_]+")

# How a cell can fall short although no test of it is at fault. "weaker" is against an earlier run.
ShortfallKind = Literal["untested", "unproven", "unchecked", "fallback", "raises", "weaker"]


def holds_on(waiver: WaiverRecord, env: str) -> bool:
    return env in waiver.envs or EVERY_ENV in waiver.envs


def is_narrowed(waiver: WaiverRecord) -> bool:
    """Whether a waiver holds only for one way in which its subjects go wrong."""
    return bool(waiver.outcome or waiver.message or waiver.error or waiver.shortfall)


def is_about_a_change(waiver: WaiverRecord) -> bool:
    """Whether only a comparison with an earlier run can show that a waiver is needed."""
    return waiver.outcome in (REMOVED, "passed") or waiver.shortfall == "weaker"


def is_for_everything(waiver: WaiverRecord) -> bool:
    """Whether a waiver singles nothing out, like `api = "torch.*"` or `test = "*::test_*"`."""
    glob = waiver.api or waiver.test
    if "*" not in glob:
        return False
    words = set(_WORD.findall(f"{glob} {waiver.message} {waiver.error}".lower()))
    # `api` can name the rows of files too.
    return words <= _IN_EVERY_TEST or (bool(waiver.api) and words <= _IN_EVERY_API)


def describe(waiver: WaiverRecord) -> Message:
    listed = waiver.tests or waiver.apis
    subject = Message(waiver.api or waiver.test or listed[0])
    if len(listed) > 1:
        subject = parts.AND_MORE(names=subject, count=len(listed) - 1)
    envs = ", ".join(waiver.envs)
    return messages.WAIVER(subject=subject, envs=envs, owner=waiver.owner, expires=waiver.expires, reason=waiver.reason)
