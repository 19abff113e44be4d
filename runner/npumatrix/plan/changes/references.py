"""How the files of a tree of tests refer to one file: by importing it, by naming it, or through pytest."""

import ast
import posixpath
import re
import sys
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from npumatrix.inside.testing.imports import INSTALLED
from npumatrix.plan.changes.file_parts import Part, name_bound_by
from npumatrix.plan.choosing import python_files

_LOADED_FOR_A_FOLDER = ("conftest.py", "__init__.py")
_IMPORTS_BY_NAME = re.compile(rb"""import_module|__import__|run_module|importorskip|["']-m["']""")


class Import(NamedTuple):
    # The name that it gets in the importing file.
    bound: str
    # The name that is taken from the module, or "" for the module itself. None if it is only loaded on the way.
    taken: str | None


class SourceTree:
    def __init__(self, root: Path, files: Collection[str]) -> None:
        self.root = root
        self.files = set(files)

    def read(self, path: str) -> bytes:
        try:
            return (self.root / path).read_bytes()
        except OSError:
            return b""

    def has_module(self, path: PurePosixPath) -> bool:
        return f"{path}.py" in self.files or f"{path}/__init__.py" in self.files

    @cached_property
    def modules(self) -> dict[str, bytes]:
        """The Python files that tests can import from it, with their text."""
        return {path: self.read(path) for path in self.files if path.endswith(".py") and not is_installed(path)}


class References:
    """Finds the references to one file. Where a name could mean several files, it counts."""

    def __init__(self, tree: SourceTree, path: str, old_content: bytes | None) -> None:
        self._tree = tree
        self._path = PurePosixPath(path)
        self._is_python = path.endswith(".py")
        self._module = self._path.parent if self._path.name == "__init__.py" else self._path.with_suffix("")
        self._is_for_its_folder = self._path.name in _LOADED_FOR_A_FOLDER or any(
            python_files.are_settings(self._path.name, content) for content in (tree.read(path), old_content or b"")
        )

    def candidates(self) -> Iterator[str]:
        """Yield the files that may refer to it, going by their text alone. To parse them all would take a minute."""
        words = [self._module.name] if self._is_python else [self._path.name, *self._data_folder]
        word = "|".join(map(re.escape, words))
        in_import_or_string = rf"""(from|import)\s.*\b({word})\b|^\s*({word})\b[,\s)]|["'/. ]({word})(\.py\b|["'/])"""
        pattern = re.compile(_encoded(in_import_or_string), re.MULTILINE)
        for path, text in self._tree.modules.items():
            is_mentioned = any(_encoded(word) in text for word in words) and pattern.search(text)
            if path != str(self._path) and (is_mentioned or self.is_loaded_for(path)):
                yield path

    def is_loaded_for(self, other: str) -> bool:
        """Return whether pytest reads it for the sake of another file, which does not ask for it."""
        return self._is_for_its_folder and PurePosixPath(other).is_relative_to(self._path.parent)

    def is_named_in(self, part: Part) -> bool:
        """Return whether a string names it, as for `open`, a subprocess or `import_module`."""
        return any(map(self._naming.search, part.strings)) or self._is_named_as_module(part)

    def _is_named_as_module(self, part: Part) -> bool:
        if not self._is_python or is_installed(str(self._path)):
            return False
        # A string such as "test_cuda" is most often an option or a function, so it counts only beside an import.
        if self._path.name.startswith("test_") and not _IMPORTS_BY_NAME.search(part.text):
            return False
        pattern = rf"^(?!torch)([\w.]*\.)?{re.escape(self._module.name)}$"
        return any(re.search(pattern, text) for text in part.strings)

    def imports_in(self, part: Part, importer: str) -> Iterator[Import]:
        if not self._is_python or b"import" not in part.text:
            return
        for node in part.nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    if self._depth_in(alias.name.split("."), 0, importer) is not None:
                        yield Import(name_bound_by(alias), "")
            elif isinstance(node, ast.ImportFrom):
                package = node.module.split(".") if node.module else []
                for alias in node.names:
                    depth = self._depth_in([*package, alias.name], node.level, importer)
                    if depth is not None:
                        taken = {len(package) + 1: "", len(package): alias.name}.get(depth)
                        yield Import(name_bound_by(alias), taken)

    def _depth_in(self, steps: list[str], level: int, importer: str) -> int | None:
        """Return how many steps of a dotted name lead to it, or None if none do. `level` counts the leading dots."""
        folders = PurePosixPath(importer).parents
        for depth in range(len(steps), -1, -1):
            if 0 < level <= len(folders) and folders[level - 1].joinpath(*steps[:depth]) == self._module:
                return depth
            if depth and not level and self._may_be(steps[:depth], importer):
                return depth
        return None

    def _may_be(self, steps: list[str], importer: str) -> bool:
        if list(self._module.parts[-len(steps) :]) != steps:
            return False
        if steps[0] in INSTALLED:
            return len(self._module.parts) == len(steps)
        folders = PurePosixPath(importer).parents
        nearby = [folder.joinpath(*steps) for folder in folders]
        others = [name for name in nearby if name != self._module and self._tree.has_module(name)]
        if self._module not in nearby:
            # Tests put other folders on sys.path, so any may be meant, unless there is a nearer module of that name.
            return not others and steps[0] not in sys.stdlib_module_names
        searches_own_folder_first = str(folders[0] / "__init__.py") not in self._tree.files
        return not (nearby[0] in others and searches_own_folder_first and b"sys.path" not in self._tree.read(importer))

    @cached_property
    def _naming(self) -> re.Pattern[str]:
        name = str(self._path) if self._path.name in _LOADED_FOR_A_FOLDER else self._path.name
        # A path through a folder of another name leads to another file.
        own_folder = re.escape(self._path.parent.name) if name == self._path.name else ""
        patterns = [rf"(^|\s|(^|\W|\b{own_folder})/){re.escape(name)}($|[\s:])"]
        patterns += [rf"(^|/){re.escape(folder)}($|/)" for folder in self._data_folder]
        return re.compile("|".join(patterns))

    @cached_property
    def _data_folder(self) -> list[str]:
        """The name of its folder, if that holds only data. A test may list it, or put a file's name together."""
        folder = self._path.parent
        holds_code = self._is_python or any(posixpath.dirname(path) == str(folder) for path in self._tree.modules)
        return [] if holds_code or not folder.name else [folder.name]


def is_installed(path: str) -> bool:
    """Return whether tests get a file from an installed wheel, and never from the source that holds it."""
    return path.partition("/")[0] in INSTALLED


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
