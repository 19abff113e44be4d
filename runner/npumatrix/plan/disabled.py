"""Reading a list of disabled tests. The test process does the matching, since that depends on the torch in use."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from npumatrix.base.errors import SetupError
from npumatrix.config import limits
from npumatrix.inside.testing.disabled import applies_to_chip

# torch_npu lets a test's name hold spaces if its class is written with "__main__". torch passes over other forms.
_ENTRY = re.compile(r"\s*(?P<test>.+?(?= \(__main__)|\S+)\s+\((?:\S*\.)?(?P<owner>\S+)\)\s*")


class Disabled(NamedTuple):
    """Tests of one class that are off for one reason."""

    class_prefix: str
    reason: str
    platforms: tuple[str, ...]
    # One a line. The list has some 32,000 and goes to every test process, which splits only those of its own classes.
    names: str


def read_disabled(content: bytes, name: str) -> tuple[Disabled, ...]:
    """Read the JSON of DISABLED_TESTS_FILE, which `name` stands for in messages."""
    limits.check_size(len(content), name)
    groups: dict[tuple[str, str, tuple[str, ...]], list[str]] = defaultdict(list)
    try:
        entries = json.loads(content)
        limits.check_depth(entries, name)
        for key, (reason, platforms) in entries.items():
            if entry := _ENTRY.fullmatch(key):
                groups[entry["owner"], str(reason or ""), tuple(map(str, platforms or ()))].append(entry["test"])
    except RecursionError:
        raise limits.too_deep(name) from None
    except (ValueError, TypeError, AttributeError) as error:
        raise SetupError(
            f'{name} is not JSON of the form {{"test_x (__main__.Class)": ["reason", []]}}: {error}'
        ) from None
    return tuple(Disabled(*shared, "\n".join(names)) for shared, names in groups.items())


def disabled_on(disabled: Sequence[Disabled], chip: str) -> list[tuple[str, str, str]]:
    """Return the groups that torch_npu applies on a chip, each as its class prefix, reason and names."""
    kept = []
    for group in disabled:
        if applies_to_chip(group.platforms, chip):
            kept.append((group.class_prefix, group.reason, group.names))
    return kept
