"""Which files of a source are test files: those that pytest's `python_files` setting names."""

import configparser
import fnmatch
import posixpath
import shlex
from pathlib import Path

import tomli

from npumatrix.plan.choosing import entries

# The files that pytest takes its settings from, in its order, each with the sections that count.
_SETTINGS = {
    "pytest.toml": ["pytest"],
    ".pytest.toml": ["pytest"],
    "pytest.ini": ["pytest"],
    ".pytest.ini": ["pytest"],
    "pyproject.toml": ["tool.pytest.ini_options", "tool.pytest"],
    "tox.ini": ["pytest"],
    "setup.cfg": ["tool:pytest"],
}
_NEVER_TESTS = ("conftest.py", "__init__.py", "setup.py")


class PythonFiles:
    """Says whether a file is a test file, by the settings in its folder or the nearest above it."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._patterns: dict[str, list[str]] = {}

    def __call__(self, path: str) -> bool:
        folder, name = posixpath.split(path)
        if not name.endswith(".py") or name in _NEVER_TESTS:
            return False
        patterns = self._patterns_in(folder)
        if not patterns:
            return entries.is_test_file(path)
        return any(_matches(pattern, path) for pattern in patterns)

    def _patterns_in(self, folder: str) -> list[str]:
        if folder not in self._patterns:
            patterns = _read_patterns(self._root / folder)
            if patterns is None:
                patterns = self._patterns_in(posixpath.dirname(folder)) if folder else []
            self._patterns[folder] = patterns
        return self._patterns[folder]


def are_settings(name: str, content: bytes) -> bool:
    """Return whether a file of this name and content holds settings for pytest."""
    return name in _SETTINGS and (name.lstrip(".").startswith("pytest.") or b"pytest" in content)


def _matches(pattern: str, path: str) -> bool:
    """Match as pytest does: the file's name or, if the pattern has a folder in it, the end of the path."""
    if "/" in pattern:
        return fnmatch.fnmatchcase(f"/{path}", f"*/{pattern}")
    return fnmatch.fnmatchcase(posixpath.basename(path), pattern)


def _read_patterns(folder: Path) -> list[str] | None:
    """Return `python_files` of a folder's settings: [] if they do not set it, and None if there are none."""
    for name, sections in _SETTINGS.items():
        try:
            text = (folder / name).read_text(encoding="utf-8-sig")
            found = [_setting(text, section, is_toml=name.endswith(".toml")) for section in sections]
        except (OSError, ValueError, RecursionError, configparser.Error):
            continue  # pytest reports settings that it cannot read, for each file that they govern
        for patterns in found:
            if patterns is not None:
                return patterns
        if name.lstrip(".").startswith("pytest."):
            return []
    return None


def _setting(text: str, section: str, *, is_toml: bool) -> list[str] | None:
    if not is_toml:
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        parser.read_string(text)
        return shlex.split(parser[section].get("python_files", "")) if section in parser else None
    table = tomli.loads(text)
    for key in section.split("."):
        if not isinstance(table.get(key), dict):
            return None
        table = table[key]
    patterns = table.get("python_files", [])
    return list(map(str, patterns)) if isinstance(patterns, list) else shlex.split(str(patterns))
