"""A lasting, editable copy of a suite's patched source."""

import hashlib
import os
import posixpath
import stat
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import msgspec

from npumatrix.base import files
from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError, UsageError, require_known
from npumatrix.base.text import counted, slug
from npumatrix.config.models import SITE_PACKAGES, Config
from npumatrix.plan.trees import assembly
from npumatrix.plan.trees.checkouts import Checkouts, EditableCopy
from npumatrix.sources import checkout, git, patching, snapshots
from npumatrix.sources.blueprint import Blueprint
from npumatrix.sources.diffs import Patch

KIND = "workspaces"
# In place of a digest.
ABSENT = ""
_RECORD = "start.json"
# A file system's clock may lag behind the process's.
_CLOCK_MARGIN = 10**8
_GIT_SETTINGS = ("user.name=npumatrix", "user.email=", "commit.gpgsign=false", "core.compression=1", "gc.auto=0")
_LINK = "link to "


class _Start(msgspec.Struct):
    """What a workspace was when it was last brought up to date."""

    # The digests of its source, without and with the patches.
    base: str
    patched: str
    # Each file's digest, and each link's target.
    files: dict[str, str]
    patches: tuple[Patch, ...] = ()
    # The digests that a file had whenever it was exported since.
    exported: dict[str, list[str]] = {}
    # In nanoseconds. No file was edited before this.
    time: int = 0


@dataclass(frozen=True)
class Edit:
    """One edited file. None stands for a file that does not exist."""

    path: str
    # In the source, in the workspace before it was edited, and in the workspace now.
    original: bytes | None
    opened: bytes | None
    edited: bytes | None
    # The digests of all that the workspace is known to have held there.
    seen: frozenset[str]


class Workspace:
    """The tree that `shell` opens for one suite and environment. It keeps its edits from one command to the next."""

    def __init__(self, checkouts: Checkouts, cache: Cache, env: str, suite: str) -> None:
        self._checkouts = checkouts
        self._config = checkouts.config
        self._cache = cache
        self._env = env
        self._name = suite
        self._suite = self._config.suite[suite]
        self._sets = self._config.sets_for_tree(self._suite)
        project = files.digest([str(self._config.file.resolve()), env, suite])[:8]
        self._folder = cache.place(KIND, f"{slug(env)}-{slug(suite)}-{project}")
        self._record = self._folder / _RECORD
        self.root = self._folder / "tree"

    @property
    def exists(self) -> bool:
        return self._record.exists()

    @cached_property
    def _patched(self) -> Blueprint:
        return assembly.assemble(self._checkouts, self._name, self._suite, self._env).blueprint

    @cached_property
    def _unpatched(self) -> Blueprint:
        return replace(self._patched, patches=())

    def open(self, *, reset: bool) -> None:
        """Create the tree, or bring it up to date. Edits are never thrown away unasked."""
        with self._cache.exclusively(f"{KIND}-{self._folder.name}", str(self.root)):
            self._cache.occupy(self._folder)
            if reset or not self.exists:
                self._create()
            elif self._start().patched == self._patched.digest:
                if not (self.root / ".git").exists():  # an earlier release made it
                    self._commit(set(self._start().files).difference(self._edited()))
            elif self._has_unexported_edits():
                self._cache.say(
                    "the source or its patches have changed, but your edits are kept in this copy. "
                    "Save them with `npumatrix patches export`, and then pass --reset to update the copy."
                )
            else:
                self._refresh()

    def edits(self) -> list[Edit]:
        """Return the files that were edited or exported since the tree was brought up to date."""
        start = self._start()
        if self._unpatched.digest != start.base:
            origin = self._unpatched.base.origin
            raise SetupError(
                "{origin} has moved since {root} was made, so the patches would not match it. "
                "Use --ref to export from the old commit.",
                origin=origin,
                root=self.root,
            )
        paths = sorted({*self._edited(), *start.exported})
        originals = self._unpatched.read(paths)
        opened = replace(self._unpatched, patches=start.patches).read(paths)
        read_edited = patching.reader_of(self.root)
        edits = []
        for path in paths:
            seen = frozenset([start.files.get(path, ABSENT), *start.exported.get(path, ())])
            edits.append(
                Edit(path, originals.get(path), opened.get(path, originals.get(path)), read_edited(path), seen)
            )
        return edits

    def as_copy(self) -> EditableCopy:
        """Return what a run needs of it. To be quick, only the files that were written since its start are read."""
        start, edits = self._start(), {}
        for path in files.walk(self.root, snapshots.is_generated):
            status = os.lstat(f"{self.root}/{path}")
            is_source = stat.S_ISREG(status.st_mode) and (path in start.files or path.endswith(".py"))
            if is_source and status.st_ctime_ns > start.time:
                content = (self.root / path).read_bytes()
                if digest_of(content) != [start.files.get(path), *start.exported.get(path, ())][-1]:
                    edits[path] = content
        return EditableCopy(self.root, self._env, self._suite.source, self._sets, edits)

    def note_exported(self, edits: Iterable[Edit]) -> None:
        """Remember what was exported, so that a later export may replace it."""
        start = self._start()
        for edit in edits:
            start.exported.setdefault(edit.path, []).append(digest_of(edit.edited))
        files.write(self._record, msgspec.json.encode(start))

    def patch_folder(self) -> Path:
        """Return the user's own folder that holds the suite's patches."""
        if len(self._sets) == 1:
            source, folder = self._config.patches_at(self._sets[0], self._env)
            snapshot = self._checkouts.pin(source, self._env)
            if isinstance(snapshot, snapshots.Folder):
                here = snapshot.path / folder
                return here.relative_to(Path.cwd()) if here.is_relative_to(Path.cwd()) else here
        raise UsageError("cannot tell where the patches belong. Name the folder with --to, as in test_upstream/test.")

    def patch_name(self, path: str) -> str:
        """Return the name of a file's present patch, so that the new one replaces it, or else a new name."""
        folders = []
        own = ""
        for name in self._sets:
            folder = Path(self._config.patches_at(name, self._env)[1])
            folders.append(folder.name)
            for patch in self._checkouts.patch_set(name, self._env):
                if patch.targets == [path] and not own:
                    own = Path(patch.name).relative_to(folder).as_posix()
                elif path in patch.targets:
                    self._cache.say(f"{patch.name} also changes {path}: remove that part from it")
        # test_upstream/test holds the patches of test/.
        top, _, rest = path.partition("/")
        return own or (f"{rest}.patch" if rest and top in folders else f"{path}.patch")

    def _create(self) -> None:
        self._record.unlink(missing_ok=True)
        files.remove(self.root)
        checkout.fence(self._folder)
        digests = self._write(self.root)
        self._commit(digests)
        self._record_start(digests)

    def _refresh(self) -> None:
        """Replace only the files that the source gave. The user's links, venvs and `.git` are not tracked, and stay."""
        fresh_root = self._cache.scratch()
        then, now, fresh = self._start().files, _digests(self.root), self._write(fresh_root)
        outdated = [path for path in {*then, *fresh} if then.get(path) == now.get(path) != fresh.get(path)]
        # Deletions come first, since a file may make way for a folder.
        for path in sorted(outdated, key=fresh.__contains__):
            target = self.root / path
            patching.require_inside(self.root, posixpath.dirname(path))
            if path in fresh:
                target.parent.mkdir(parents=True, exist_ok=True)
                (fresh_root / path).replace(target)
            else:
                patching.delete_file(self.root, target)
        self._commit({*outdated, *(path for path in fresh if fresh[path] == now.get(path))})
        self._record_start(fresh)

    def _commit(self, paths: Collection[str]) -> None:
        """Commit some files as they are, so that `git diff` shows the user's edits. A repository of theirs is left."""
        if (self.root / ".git").exists() and not git.answer(self.root, "config", "--local", "npumatrix.copy"):
            return
        settings = [word for setting in _GIT_SETTINGS for word in ("-c", setting)]

        def run(*arguments: str, given: bytes = b"") -> None:
            git.git(self.root, *settings, *arguments, given=given).checked(f"git {arguments[0]} in {self.root}")

        run("init", "--quiet", "--template=")
        run("config", "npumatrix.copy", "true")
        files.write(self.root / ".git/info/attributes", "* -text -filter\n")
        files.write(self.root / ".git/info/exclude", "__pycache__\n.pytest_cache\n")
        listing = b"".join(os.fsencode(f"{path}\0") for path in sorted(paths))
        run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", given=listing)
        run("commit", "--quiet", "--allow-empty", "--message=The source with its patches")

    def _write(self, root: Path) -> dict[str, str]:
        """Write the patched source, and return its digests."""
        patches = counted(len(self._patched.patches), "patch")
        self._cache.say(f"{self._env}: copying {self._suite.source} with {patches}")
        # A patch that breaks its file's syntax is applied all the same, so that it can be fixed here.
        for report in self._patched.write(root, apply=partial(patching.apply_to, check_syntax=False)).reports:
            if report.error:
                self._cache.say(f"patch {report.name} is not applied: {report.error}")
        return _digests(root)

    def _record_start(self, digests: dict[str, str]) -> None:
        start = _Start(self._unpatched.digest, self._patched.digest, digests, self._patched.patches)
        start.time = time.time_ns() - _CLOCK_MARGIN
        files.write(self._record, msgspec.json.encode(start))

    def _start(self) -> _Start:
        return msgspec.json.decode(self._record.read_bytes(), type=_Start)

    def _edited(self) -> list[str]:
        """Return the files that differ from the start. A patch cannot hold a link, so links are left out."""
        then, now = self._start().files, _digests(self.root)
        changed = [path for path in {*then, *now} if then.get(path) != now.get(path)]
        return sorted(path for path in changed if not now.get(path, then.get(path, "")).startswith(_LINK))

    def _has_unexported_edits(self) -> bool:
        """Return whether an edit is not yet what the present patches give."""
        edited = self._edited()
        with_patches, read_edited = self._patched.read(edited), patching.reader_of(self.root)
        return any(with_patches.get(path) != read_edited(path) for path in edited)


def with_suite_for(config: Config, patch_set: str) -> tuple[Config, str]:
    """Return the matrix with one more suite, of all that a patch set patches, and that suite's name."""
    require_known("patch set", [patch_set], config.patches, "--set")
    if config.patches[patch_set].to == SITE_PACKAGES:
        raise UsageError(
            '--set: "{patch_set}" patches installed packages, which cannot be edited here. '
            "Edit its patch files directly.",
            patch_set=patch_set,
        )
    # No suite of the user's can have a colon in its name.
    name = f"set:{patch_set}"
    suites = config.suite | {name: config.suite_of_patch_set(patch_set)}
    return config.model_copy(update={"suite": suites}), name


def find(config: Config, cache: Cache, env: str, suite: str | None, patch_set: str | None) -> Workspace:
    """Return the workspace of a suite or a patch set. If neither is named, return an environment's only one."""
    if suite and patch_set:
        raise UsageError("--suite and --set do not go together. Give the one that you gave to shell.")
    if suite:
        require_known("suite", [suite], config.suite, "--suite")
    elif patch_set:
        config, suite = with_suite_for(config, patch_set)
    else:
        config = _with_suites_for_sets(config)
    checkouts = Checkouts.for_contributor(config, cache)
    opened = {name: Workspace(checkouts, cache, env, name) for name in ([suite] if suite else config.suite)}
    opened = {name: workspace for name, workspace in opened.items() if workspace.exists}
    if not opened:
        raise _nothing_edited(env)
    if len(opened) > 1:
        raise UsageError(
            "{env} has several editable copies: {names}. Choose one with --suite or --set.",
            env=env,
            names=", ".join(opened),
        )
    return next(iter(opened.values()))


def copies(config: Config, cache: Cache, envs: Iterable[str]) -> list[EditableCopy]:
    """Return the editable copies that a matrix has in some environments."""
    checkouts = Checkouts(_with_suites_for_sets(config), cache)
    possible = [Workspace(checkouts, cache, env, name) for env in envs for name in checkouts.config.suite]
    return [workspace.as_copy() for workspace in possible if workspace.exists]


def holds(cache: Cache, file: Path) -> bool:
    """Return whether a file is in a workspace's tree that has been written in full."""
    own = [folder for folder in file.parents if folder.parent.parent == cache.root / KIND]
    return bool(own) and own[0].name == "tree" and (own[0].parent / _RECORD).exists()


def _with_suites_for_sets(config: Config) -> Config:
    for name, own in config.patches.items():
        if own.to != SITE_PACKAGES:
            config, _ = with_suite_for(config, name)
    return config


def _nothing_edited(env: str) -> UsageError:
    return UsageError(
        "nothing has been edited. "
        "First open an editable copy with `npumatrix shell {env} --set NAME` or `--suite NAME`.",
        env=env,
    )


def digest_of(content: bytes | None) -> str:
    return ABSENT if content is None else hashlib.sha256(content).hexdigest()


def _digests(root: Path) -> dict[str, str]:
    digests = {}
    for path in files.walk(root, snapshots.is_generated):
        file = root / path
        digests[path] = _LINK + os.readlink(file) if file.is_symlink() else files.file_digest(file)
    return digests
