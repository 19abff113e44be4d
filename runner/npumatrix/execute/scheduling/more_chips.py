"""Telling from a skip that its test needs more chips than its job had."""

import re

from npumatrix.store.events import Result

_DEVICES = r"(?:(?:cuda|npu|gpu|accelerator)[ -]?)?(?:gpu|npu|device|card|chip|accelerator)"
_NUMBERS = {"two": 2, "three": 3, "four": 4, "eight": 8}
# How torch and torch_npu word such a skip, as in "Need at least 4 CUDA devices" or "only one GPU detected".
_NAMES_COUNT = re.compile(rf"(\d+|{'|'.join(_NUMBERS)})\+? (?:or more )?{_DEVICES}", re.IGNORECASE)
_WANTS_SEVERAL = re.compile(
    rf"(multi(ple)?[ -_]?|(only|than) (one|1) |(not enough|insufficient|several|single)[ -]){_DEVICES}", re.IGNORECASE
)
# For any other wording, the condition that the file has just before it.
_COMPARES_COUNT = re.compile(r"device_count\(\)\s*(<=|<|>=|>|==)\s*(\d+)|MULTI_?[GN]PU|MULTIACCELERATOR")
_LONGEST_CONDITION = 160


def needed_by(result: Result, source: str) -> int:
    """Return how many chips a skipped test asks for, or 0. `source` is the text of its file."""
    # A code marks a skip of our own, such as that of a disabled test.
    if result.outcome != "skipped" or result.code:
        return 0
    reason = result.message.removeprefix("Skipped: ").strip()
    counts = [_NUMBERS.get(word.lower()) or int(word) for word in _NAMES_COUNT.findall(reason)]
    if _WANTS_SEVERAL.search(reason):
        counts.append(2)
    if reason and (place := source.find(reason)) > 0:
        condition = source[max(0, place - _LONGEST_CONDITION) : place].rpartition("@")[2]
        for comparison, number in _COMPARES_COUNT.findall(condition):
            counts.append(int(number or 2) + (comparison in ("<=", ">", "==")))
    return max(counts, default=0)
