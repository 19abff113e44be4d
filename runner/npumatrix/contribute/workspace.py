"""A lasting, editable copy of a suite's patched source, and the patches that its edits amount to."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import msgspec

from npumatrix.base import files
from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError, UsageError, require_known
from npumatrix.base.text import counted, slug
from npumatrix.config.models import SITE_PACKAGES, Config
from npumatrix.plan import assembly
from npumatrix.plan.checkouts import Checkouts
from npumatrix.sources import checkout, git, patching, snapshots
from npumatrix.sources.blueprint import Blueprint
from npumatrix.sources.diffs import Patch

KIND = "workspaces"

_DIFF_OPTIONS = ("--no-index", "--no-prefix", "--no-color", "--no-ext-diff", "--unified=3")


class _Start(msgspec.Struct):
    """What a workspace was when it was opened."""

    # The digests of its source, without and with the patches.
    base: str
    patched: str
    # Each file's digest.
    files: dict[str, str]


class Workspace:
    """The tree that `shell` opens for one suite and environment. It keeps its edits from one command to the next."""

    def __init__(self, materials: Checkouts, cache: Cache, env: str, suite: str) -> None:
        self._checkouts = materials
        self._config = materials.config
        self._cache = cache
        self._env = env
        self._name = suite
        self._suite = self._config.suite[suite]
        self._sets = [name for name in self._suite.patches if self._config.patches[name].to == self._suite.source]
        project = files.digest([str(self._config.file.resolve()), env, suite])[:8]
        self._folder = cache.place(KIND, f"{slug(env)}-{slug(suite)}-{project}")
        self._record = self._folder / "start.json"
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
        self._cache.occupy(self._folder)
        if self.exists and not reset:
            if self._start().patched == self._patched.digest:
                return
            if self._has_unexported_edits():
                self._cache.say(
                    "the source or its patches have changed, but your edits are kept in this copy. "
                    "Pass --reset to discard them and update the copy."
                )
                return
        self._record.unlink(missing_ok=True)
        files.remove(self.root)
        checkout.fence(self._folder)
        patches = counted(len(self._patched.patches), "patch")
        self._cache.say(f"{self._env}: copying {self._suite.source} with {patches}")
        # A patch that breaks its file's syntax is applied all the same, so that it can be fixed here.
        for report in self._patched.write(self.root, check_syntax=False).reports:
            if report.error:
                self._cache.say(f"patch {report.name} is not applied: {report.error}")
        start = _Start(self._unpatched.digest, self._patched.digest, _digests(self.root))
        files.write(self._record, msgspec.json.encode(start))

    def export(self) -> Iterator[tuple[str, bytes]]:
        """Yield a patch for each edited file: its name below the patch folder, and the whole change from the source."""
        if not self.exists:
            raise _nothing_edited(self._env)
        if self._unpatched.digest != self._start().base:
            origin = self._unpatched.base.origin
            raise SetupError(
                f"{origin} has moved since {self.root} was made, so the patches would not match it. "
                "Use --ref to export from the old commit."
            )
        edited = self._edited()
        originals = self._unpatched.read(edited)
        read_edited = patching.reader_of(self.root)
        for path in edited:
            before, after = originals.get(path), read_edited(path)
            if before is None and not path.endswith(".py"):
                self._cache.say(f"left out {path}: it is new, and not Python")
                continue
            name, content = self._patch_name(path), _difference(path, before, after)
            report, changes = patching.attempt(Patch(name, content), originals.get)
            if content and (report.error or changes.contents != {path: after}):
                raise SetupError(f"cannot export {path}: {report.error or 'its patch does not reproduce it'}")
            yield name, content

    def patch_folder(self) -> Path:
        """Return the user's own folder that holds the suite's patches."""
        if len(self._sets) == 1:
            source, folder = self._config.patches_at(self._sets[0], self._env)
            snapshot = self._checkouts.pin(source, self._env)
            if isinstance(snapshot, snapshots.Folder):
                here = snapshot.path / folder
                return here.relative_to(Path.cwd()) if here.is_relative_to(Path.cwd()) else here
        raise UsageError("cannot tell where the patches belong. Name the folder with --to, as in test_upstream/test.")

    def _patch_name(self, path: str) -> str:
        """Return the name of a file's present patch, so that the new one replaces it, or else a new name."""
        folders = []
        for name in self._sets:
            folder = Path(self._config.patches_at(name, self._env)[1])
            folders.append(folder.name)
            for patch in self._checkouts.patch_set(name, self._env):
                if patch.targets == [path]:
                    return Path(patch.name).relative_to(folder).as_posix()
                if path in patch.targets:
                    self._cache.say(f"{patch.name} also changes {path}: remove that part from it")
        # test_upstream/test holds the patches of test/.
        top, _, rest = path.partition("/")
        return f"{rest}.patch" if rest and top in folders else f"{path}.patch"

    def _start(self) -> _Start:
        return msgspec.json.decode(self._record.read_bytes(), type=_Start)

    def _edited(self) -> list[str]:
        then, now = self._start().files, _digests(self.root)
        return sorted(path for path in {*then, *now} if then.get(path) != now.get(path))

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
            f'--set: "{patch_set}" patches installed packages, which cannot be edited here. '
            "Edit its patch files directly."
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
        for name, own in config.patches.items():
            if own.to != SITE_PACKAGES:
                config, _ = with_suite_for(config, name)
    checkouts = Checkouts.for_contributor(config, cache)
    opened = {name: Workspace(checkouts, cache, env, name) for name in ([suite] if suite else config.suite)}
    opened = {name: workspace for name, workspace in opened.items() if workspace.exists}
    if not opened:
        raise _nothing_edited(env)
    if len(opened) > 1:
        raise UsageError(f"{env} has several editable copies: {', '.join(opened)}. Choose one with --suite or --set.")
    return next(iter(opened.values()))


def _nothing_edited(env: str) -> UsageError:
    return UsageError(
        "nothing has been edited. "
        f"First open an editable copy with `npumatrix shell {env} --set NAME` or `--suite NAME`."
    )


def _digests(root: Path) -> dict[str, str]:
    paths = files.walk(root, snapshots.is_generated)
    return {path: files.file_digest(root / path) for path in paths if not (root / path).is_symlink()}


def _difference(path: str, before: bytes | None, after: bytes | None) -> bytes:
    """Return the patch that `git diff` writes with none of the user's settings."""
    with tempfile.TemporaryDirectory() as name:
        sides = []
        for side, content in (("a", before), ("b", after)):
            if content is None:
                sides.append("/dev/null")
            else:
                sides.append(f"{side}/{path}")
                files.write(Path(name, side, path), content)
        arguments = ("diff", *_DIFF_OPTIONS, f"--output={name}/diff", "--", *sides)
        git.git(Path(name), *arguments, GIT_CONFIG_GLOBAL="/dev/null", GIT_CONFIG_NOSYSTEM="1")
        return Path(name, "diff").read_bytes()
