"""Disposable copies of sources, in the cache. Tests run on these, never on the user's files."""

import os
import shutil
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from npumatrix import files
from npumatrix.cache import Cache, Entry, Fingerprint
from npumatrix.errors import SetupError
from npumatrix.sources import git, patching
from npumatrix.sources.diffs import Patch
from npumatrix.text import counted


@dataclass(frozen=True)
class Checkout:
    root: Path
    # Names the content, whatever the host.
    digest: str
    origin: str
    repository: git.Repository | None = None
    ref: str = ""
    commit: str = ""
    committed: bool = False
    # In the commit, but not in the repository's objects.
    lacking: frozenset[str] = frozenset()
    patches: tuple[patching.Report, ...] = ()

    @cached_property
    def files(self) -> list[str]:
        found = files.walk(self.root)
        for link in [path for path in found if (self.root / path).is_symlink() and (self.root / path).is_dir()]:
            found += [f"{link}/{path}" for path in files.walk(self.root / link)]
        return sorted({*found, *self.lacking})

    def read(self, path: str) -> bytes:
        if path in self.lacking:
            raise SetupError(self.why_lacking(path))
        try:
            return (self.root / path).read_bytes()
        except OSError as error:
            raise SetupError(f"cannot read {path} of {self.origin}: {error.strerror}.") from None

    def why_lacking(self, path: str) -> str:
        return f"{path} is needed, but {self.origin} lacks its content. Use a complete clone."

    def patches_below(self, folder: str) -> list[Patch]:
        prefix = "" if folder == "." else f"{folder}/"
        names = (path for path in self.files if path.startswith(prefix) and path.endswith((".patch", ".diff")))
        return [Patch(name, self.read(name)) for name in names]


def of_git(cache: Cache, location: str, ref: str) -> Checkout:
    repository = git.Repository.at(location, cache)
    commit = repository.pin(ref)
    entry = tree(cache, location + ref, {"commit": commit}, lambda root: {"lacking": repository.export(commit, root)})
    return Checkout(entry.path, commit, location, repository, ref, commit, True, frozenset(entry.facts["lacking"]))


def of_folder(cache: Cache, folder: Path, leave_out: Collection[Path] = ()) -> Checkout:
    if not folder.is_dir():
        raise SetupError(f"{folder} is not a folder. Relative paths start at matrix.toml.")
    folder = folder.resolve()
    top = git.top_of(folder)
    unwanted = {cache.root, *(path.resolve() for path in leave_out)}
    if top == folder:  # build output can dwarf a checkout
        ignored = git.paths(folder, "ls-files", "--others", "--ignored", "--exclude-standard", "--directory")
        unwanted.update(folder / path for path in ignored)
    paths = files.walk(folder, lambda below: below in unwanted or is_generated(below))
    digest = _content_digest(folder, paths)

    def copy(root: Path) -> dict[str, Any]:
        root.mkdir()
        _copy(folder, paths, root)
        if _content_digest(folder, paths) != digest:
            raise SetupError(f"{folder} changed while it was being copied. Run again.")
        return {}

    checkout = Checkout(tree(cache, str(folder), {"content": digest}, copy).path, digest, str(folder))
    commit = git.git(folder, "rev-parse", "--verify", "--quiet", "HEAD").stdout.strip() if top else ""
    if not commit:
        return checkout
    tracked = git.paths(folder, "ls-files", "--recurse-submodules")
    committed = set(paths) <= set(tracked) and not git.paths(folder, "status", "--untracked-files=no", ".")
    return replace(checkout, repository=git.Repository(folder, "", cache), commit=commit, committed=committed)


def patched(cache: Cache, base: Checkout, patches: Sequence[Patch], label: str) -> Checkout:
    def apply(root: Path) -> dict[str, Any]:
        cache.say(f"{label}: applying {counted(len(patches), 'patch')}")
        return {"reports": [patching.apply_to(root, patch).as_list() for patch in patches]}

    checkout, entry = _derived(cache, base, label, [patch.identity for patch in patches], apply)
    return replace(checkout, patches=tuple(map(patching.Report.from_list, entry.facts["reports"])))


def overlaid(cache: Cache, base: Checkout, folder: Path, paths: Sequence[str]) -> Checkout:
    def lay(root: Path) -> dict[str, Any]:
        for path in paths:
            patching.require_inside(root, path)
            files.write(root / path, (folder / path).read_bytes())
        return {}

    checkout, _ = _derived(cache, base, "overlay", _content_digest(folder, paths), lay)
    return replace(checkout, committed=False)


def _derived(
    cache: Cache, base: Checkout, name: str, change: object, edit: Callable[[Path], dict[str, Any]]
) -> tuple[Checkout, Entry]:
    def build(root: Path) -> dict[str, Any]:
        shutil.copytree(base.root, root, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
        return edit(root)

    digest = files.digest([base.digest, change])
    entry = tree(cache, base.origin + base.ref + name, {"content": digest}, build)
    return replace(base, root=entry.path, digest=digest), entry


def tree(cache: Cache, lineage: str, fingerprint: Fingerprint, fill: Callable[[Path], dict[str, Any]]) -> Entry:
    """A tree that `fill` creates. It replaces the older ones of its lineage, and is rebuilt if a test writes to it."""

    def build(entry: Path) -> dict[str, Any]:
        fence(entry)
        return fill(entry / "tree")

    name = files.digest(lineage)[:8]
    entry = cache.obtain("trees", name, fingerprint, build, state=_state, replace_older=True)
    return Entry(entry.path / "tree", entry.facts)


def fence(folder: Path) -> None:
    """pytest looks upwards for its settings, and stops at this file."""
    files.write(folder / "pytest.ini", "[pytest]\n")


def _state(entry: Path) -> str:
    root = entry / "tree"
    stats = ((path, os.lstat(f"{root}/{path}")) for path in (files.walk(root) if root.is_dir() else ()))
    return files.digest([(path, stat.st_size, stat.st_mtime_ns) for path, stat in stats])


def is_generated(folder: Path) -> bool:
    marks = ("pyvenv.cfg", "CACHEDIR.TAG", "journal.jsonl")
    return folder.name in (".nox", ".tox", ".hypothesis") or any((folder / mark).exists() for mark in marks)


def _content_digest(folder: Path, paths: Iterable[str]) -> str:
    def content(path: Path) -> object:
        return (files.file_digest(path), os.access(path, os.X_OK)) if path.is_file() else os.readlink(path)

    try:
        return files.digest([(path, content(folder / path)) for path in paths])
    except OSError as error:
        raise SetupError(f"cannot read {error.filename}: {error.strerror}.") from None


def _copy(folder: Path, paths: Iterable[str], root: Path) -> None:
    for path in paths:
        original, copy = folder / path, root / path
        copy.parent.mkdir(parents=True, exist_ok=True)
        if not original.is_symlink():
            shutil.copy(original, copy)
            continue
        target = Path(os.path.realpath(original))
        copy.symlink_to(os.path.relpath(target, original.parent) if target.is_relative_to(folder) else target)
