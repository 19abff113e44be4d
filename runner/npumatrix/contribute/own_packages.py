"""The copy of a venv that `shell` works in. Runs never see its edits, and they outlast the venv's being rebuilt."""

import shutil
from dataclasses import replace
from pathlib import Path

import msgspec

from npumatrix.base import files
from npumatrix.base.cache import Cache
from npumatrix.base.language import for_reader
from npumatrix.base.text import slug
from npumatrix.contribute.workspace import KIND
from npumatrix.envs import integrity
from npumatrix.envs.base import Environment
from npumatrix.messages.planning import listed
from npumatrix.plan.jobs import JobSetting

_SET_ASIDE = ".edited"


class _Start(msgspec.Struct):
    # Names the environment that was copied.
    environment: str
    # Each file's size and time of change.
    files: dict[str, tuple[int, int]]


class OwnPackages:
    def __init__(self, cache: Cache, matrix: Path, setting: JobSetting) -> None:
        recipe = setting.recipe
        # Suites differ in what they install, and each kind keeps its own edits.
        kind = [str(matrix.resolve()), recipe.label, recipe.device, bool(recipe.needs), bool(setting.site_patches)]
        self._cache = cache
        self._folder = cache.place(KIND, f"{slug(recipe.name)}-packages-{files.digest(kind)[:8]}")
        self._record = self._folder / "packages.json"
        self.venv = self._folder / "venv"

    def open(self, environment: Environment, *, reset: bool) -> Environment:
        """Return the environment with this copy in the place of its venv."""
        identity = files.digest([environment.fingerprint, environment.facts.to_json()])
        with self._cache.exclusively(f"{KIND}-{self._folder.name}", str(self.venv)):
            self._cache.occupy(self._folder)
            if reset or not self._record.exists() or self._start().environment != identity:
                self._create(environment.venv, identity, edits=[] if reset else self.edited())
        return replace(environment, venv=self.venv)

    def edited(self) -> list[str]:
        """Return the files that were written or added since the copy was made."""
        if not (self._record.exists() and self.venv.exists()):
            return []
        then = self._start().files
        return sorted(path for path, stamp in integrity.stamps(self.venv).items() if then.get(path) != stamp)

    def _create(self, original: Path, identity: str, edits: list[str]) -> None:
        draft = self._folder / "draft"
        files.remove(draft)
        integrity.copy(original, draft, _is_often_edited)
        start = _Start(identity, integrity.stamps(draft))
        if edits:
            self._carry_over(edits, draft, start)
        # The edits are in one of the two at every moment.
        if self.venv.exists():
            files.remove(self._folder / "old")
            self.venv.rename(self._folder / "old")
        draft.rename(self.venv)
        files.write(self._record, msgspec.json.encode(start))
        files.remove(self._folder / "old")

    def _carry_over(self, edits: list[str], draft: Path, start: _Start) -> None:
        """Copy the edited files. One whose original has changed goes beside that, as it may no longer fit."""
        then, set_aside = self._start().files, []
        for path in edits:
            target = draft / path
            if then.get(path, (None,))[0] != start.files.get(path, (None,))[0]:
                target = target.with_name(target.name + _SET_ASIDE)
                set_aside.append(str(self.venv / path) + _SET_ASIDE)
            files.write(target, (self.venv / path).read_bytes())
            shutil.copymode(self.venv / path, target)
        if set_aside:
            self._cache.say(
                for_reader("the packages have changed, so your edits are now in {files}", files=listed(set_aside))
            )

    def _start(self) -> _Start:
        return msgspec.json.decode(self._record.read_bytes(), type=_Start)


def _is_often_edited(path: str) -> bool:
    """The other files are shared. A write to one is kept here too, and has the venv itself rebuilt."""
    return path.endswith(".py") and "/site-packages/torch" in path
