"""torch_npu's own lists: disabled tests, and the whitelist and blacklist of test files."""

import fnmatch
import json
import posixpath
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from npumatrix.errors import SetupError


class Disabled(NamedTuple):
    """Tests of one class that are off for one reason."""

    class_prefix: str
    reason: str
    platforms: tuple[str, ...]
    # Joined by spaces. The list has some 32,000 and goes to every test process, which splits only its own classes'.
    names: str


def read_disabled(content: bytes, name: str) -> tuple[Disabled, ...]:
    groups: dict[tuple[str, str, tuple[str, ...]], list[str]] = {}
    try:
        for key, (reason, tags) in json.loads(content).items():
            # torch passes over keys of any other form, too.
            if found := re.fullmatch(r"\s*(\S+)\s+\((?:\S*\.)?(\S+)\)\s*", key):
                why = f"disabled by {name}" + (f": {reason}" if reason else "")
                groups.setdefault((found[2], why, tuple(tags)), []).append(found[1])
    except (ValueError, TypeError, AttributeError) as error:
        raise SetupError(f'{name} is not of the form {{"test_x (__main__.Class)": ["reason", []]}}: {error}') from None
    return tuple(Disabled(*shared, " ".join(names)) for shared, names in groups.items())


def disabled_on(disabled: Sequence[Disabled], chip: str) -> list[tuple[str, str, str]]:
    """Entries tagged 910A apply only to that chip, and entries tagged A2 only to the others."""
    other, this = ("A2", "910A") if "910A" in chip else ("910A", "A2")
    return [(prefix, reason, names) for prefix, reason, tags, names in disabled if other not in tags or this in tags]


def read_case_paths(content: bytes, name: str) -> Callable[[str], bool]:
    """Whether a file is allowed. An empty whitelist allows all."""
    import yaml

    try:
        lists = {"whitelist": None, "blacklist": None, **yaml.safe_load(content)}
        if len(lists) > 2 or not all(isinstance(rules, list | None) for rules in lists.values()):
            raise TypeError(f"it has {', '.join(map(str, lists))}")
        white, black = ([_rule(rule) for rule in rules or ()] for rules in lists.values())
    except (yaml.YAMLError, TypeError, AttributeError) as error:
        raise SetupError(f"{name} is not YAML with the lists whitelist and blacklist: {error}") from None

    def listed(file: str, rules: list[str]) -> bool:
        return any(fnmatch.fnmatchcase(file, rule) or file.startswith(f"{rule}/") for rule in rules)

    return lambda file: (not white or listed(file, white)) and not listed(file, black)


def _rule(written: str) -> str:
    path = posixpath.normpath(written.strip().replace("\\", "/"))
    return path if path.partition("/")[0] == "test" else f"test/{path}"
