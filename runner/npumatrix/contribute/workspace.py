"""A lasting, editable copy of a suite's patched source, and the patches that its edits amount to."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from npumatrix import files
from npumatrix.cache import Cache
from npumatrix.config.models import split_location
from npumatrix.errors import SetupError, UsageError
from npumatrix.plan.checkouts import Checkouts
from npumatrix.sources import checkout, git, patching
from npumatrix.sources.diffs import Patch
from npumatrix.text import slug

KIND = "workspaces"


class Workspace:
    def __init__(self, materials: Checkouts, cache: Cache, env: str, suite: str) -> None:
        self._materials, self._cache, self._env = materials, cache, env
        self._suite = materials.config.suite[suite]
        project = files.digest([str(materials.config.file.resolve()), env, suite])[:8]
        self._folder = cache.root / KIND / f"{slug(env)}-{slug(suite)}-{project}"
        self._record = self._folder / "start.json"
        self.root = self._folder / "tree"

    def open(self, *, reset: bool) -> None:
        """Edits are never thrown away unasked."""
        tree = self._materials.patched(self._suite.source, self._suite.patches, self._env)
        for report in (report for report in tree.patches if report.error):
            self._cache.say(f"patch {report.name} is not applied: {report.error}")
        if self._record.exists() and not reset:
            if self._start()["patched"] == tree.digest:
                return
            if self._differs_from(tree):
                self._cache.say("the source or its patches have changed; your edits are kept until you pass --reset")
                return
        files.remove(self._folder)
        checkout.fence(self._folder)
        shutil.copytree(tree.root, self.root, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
        base = self._materials.source(self._suite.source, self._env).digest
        files.write(self._record, json.dumps({"base": base, "patched": tree.digest, "files": _digests(self.root)}))

    def export(self) -> Iterator[tuple[str, bytes]]:
        """For each edited file, its patch's name below the patch folder, and its whole difference from the tag."""
        if not self._record.exists():
            raise UsageError(f"nothing has been edited. Open the tree with `npumatrix shell {self._env} --suite ...`.")
        base = self._materials.source(self._suite.source, self._env)
        if base.digest != self._start()["base"]:
            raise SetupError(
                f"{base.origin} has moved since {self.root} was made. Set ref to the old commit to export."
            )
        read_base, read_edited = patching.reader_of(base.root), patching.reader_of(self.root)
        for path in self._edited():
            before, after = read_base(path), read_edited(path)
            if before is None and not path.endswith(".py"):
                self._cache.say(f"left out {path}: it is new, and not Python")
                continue
            name, content = self._patch_name(path), _difference(path, before, after)
            report, changes = patching.attempt(Patch(name, content), read_base)
            if content and (report.error or changes.contents != {path: after}):
                raise SetupError(f"cannot export {path}: {report.error or 'its patch does not reproduce it'}")
            yield name, content

    def _patch_name(self, path: str) -> str:
        """That of the file's present patch, so that the new one replaces it."""
        config = self._materials.config
        folders = {
            name: Path(split_location(config.fill(config.patches[name].origin, self._env))[1])
            for name in self._suite.patches
            if config.patches[name].to == self._suite.source
        }
        for name, folder in folders.items():
            for patch in self._materials.patch_set(name, self._env):
                if patch.targets == [path]:
                    return Path(patch.name).relative_to(folder).as_posix()
                if path in patch.targets:
                    self._cache.say(f"{patch.name} also changes {path}: remove that part from it")
        # test_upstream/test holds the patches of test/.
        top, _, rest = path.partition("/")
        return f"{rest if rest and any(folder.name == top for folder in folders.values()) else path}.patch"

    def _start(self) -> dict[str, Any]:
        return dict(json.loads(self._record.read_bytes()))

    def _edited(self) -> list[str]:
        then, now = self._start()["files"], _digests(self.root)
        return sorted(path for path in {*then, *now} if then.get(path) != now.get(path))

    def _differs_from(self, tree: checkout.Checkout) -> bool:
        """False once the edits have been exported and the patches updated."""
        theirs, mine = patching.reader_of(tree.root), patching.reader_of(self.root)
        return any(theirs(path) != mine(path) for path in self._edited())


def _digests(root: Path) -> dict[str, str]:
    paths = files.walk(root, checkout.is_generated)
    return {path: files.file_digest(root / path) for path in paths if not (root / path).is_symlink()}


def _difference(path: str, before: bytes | None, after: bytes | None) -> bytes:
    with tempfile.TemporaryDirectory() as name:
        sides = []
        for side, content in (("a", before), ("b", after)):
            sides.append("/dev/null" if content is None else f"{side}/{path}")
            if content is not None:
                files.write(Path(name, side, path), content)
        options = ("--no-index", "--no-prefix", "--no-color", "--no-ext-diff", "--unified=3", f"--output={name}/diff")
        git.git(Path(name), "diff", *options, "--", *sides, GIT_CONFIG_GLOBAL="/dev/null", GIT_CONFIG_NOSYSTEM="1")
        return Path(name, "diff").read_bytes()
