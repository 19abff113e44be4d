"""torch_npu's own lists: disabled tests, and the whitelist and blacklist of test files."""

import fnmatch
import json
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence

from npumatrix.errors import SetupError

# Test name -> (class prefix, reason, platform tags).
Disabled = Mapping[str, Sequence[tuple[str, str, Sequence[str]]]]


def read_disabled(content: bytes, name: str) -> Disabled:
    disabled: dict[str, list[tuple[str, str, Sequence[str]]]] = {}
    try:
        for key, (reason, tags) in json.loads(content).items():
            # torch passes over keys of any other form, too.
            if found := re.fullmatch(r"\s*(\S+)\s+\((?:\S*\.)?(\S+)\)\s*", key):
                why = f"disabled by {name}" + (f": {reason}" if reason else "")
                disabled.setdefault(found[1], []).append((found[2], why, list(tags)))
    except (ValueError, TypeError, AttributeError) as error:
        raise SetupError(f'{name} is not of the form {{"test_x (__main__.Class)": ["reason", []]}}: {error}') from None
    return disabled


def disabled_on(disabled: Disabled, chip: str) -> dict[str, list[tuple[str, str]]]:
    """Entries tagged 910A apply only to that chip, and entries tagged A2 only to the others."""
    other, this = ("A2", "910A") if "910A" in chip else ("910A", "A2")
    return {
        test: [(prefix, reason) for prefix, reason, tags in entries if other not in tags or this in tags]
        for test, entries in disabled.items()
    }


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
