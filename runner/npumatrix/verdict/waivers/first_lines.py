"""A waiver's `message`, which describes failures loosely, by the first lines of their errors.

`waive` wrote these in release 0.1, so how a line is read here must not change.
"""

import fnmatch
import functools
import re

from npumatrix.base.text import headline
from npumatrix.store.events import Result
from npumatrix.verdict.causes import identity, masking

_INCIDENTAL = re.compile(
    r"""
      0x[0-9a-fA-F]+                                    # an address
    | (?<![\w.])/[\w./-]+                               # an absolute path
    | \b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,}\b          # a commit or a digest
    | (?i:\bpid\W{0,2}\d+)
    | -?\b(?!\d{6}\b)\d+(?:\.\d*)?(?:e[+-]?\d+)?        # a number, but not one of CANN's six-digit error codes
    """,
    re.VERBOSE,
)
_SUBTEST = re.compile(r"^subtest .*?: ")
_FURTHER_FAILURE = re.compile(r"(?<=\n\n)(?:subtest |in teardown: ).*")
_LONGEST_SIGNATURE = 300


def describe_all(message: str, result: Result) -> bool:
    """Whether a waiver's `message` has a line for each failure of a result: its first line, or its innermost error."""
    lines = message.strip().splitlines()
    text = identity.text_of(result)
    first_lines = [headline(text, 4 * _LONGEST_SIGNATURE), *_FURTHER_FAILURE.findall(text)]
    if _match_all([*lines, *map(_signature, lines)], list(map(_signature, first_lines))):
        return True
    return _match_all(list(map(masking.of_error, lines)), [failure.error for failure in identity.failures_in(text)])


def _match_all(patterns: list[str], errors: list[str]) -> bool:
    return all(any(_matches(pattern, error) for pattern in patterns) for error in errors)


def _matches(pattern: str, error: str) -> bool:
    """Only * is a wildcard here, as errors are full of brackets and question marks."""
    if "*" not in pattern:
        return pattern == error
    return fnmatch.fnmatchcase(error, re.sub(r"[?\[]", r"[\g<0>]", pattern))


@functools.lru_cache(maxsize=4096)
def _signature(line: str) -> str:
    general = _INCIDENTAL.sub("#", _SUBTEST.sub("", line))
    return " ".join(general.split())[:_LONGEST_SIGNATURE].rstrip()
