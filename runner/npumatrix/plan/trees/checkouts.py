"""The sources and patches of each environment, fetched once and only when asked for."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from npumatrix.base import tools
from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError
from npumatrix.base.language import for_reader
from npumatrix.config.models import BUILTIN_SOURCE, Config, Suite, split_location
from npumatrix.config.names import is_url
from npumatrix.config.project import Project
from npumatrix.messages import planning as messages
from npumatrix.plan.trees import clones, overlay
from npumatrix.plan.trees.kept import KeptSources
from npumatrix.plan.trees.overlay import Overlay
from npumatrix.sources import checkout, snapshots, submodules
from npumatrix.sources.blueprint import Blueprint, Part
from npumatrix.sources.checkout import Checkout
from npumatrix.sources.diffs import Patch, PatchError
from npumatrix.sources.repository import Repository
from npumatrix.sources.snapshots import Snapshot
from npumatrix.store.events import SourceRecord

# Its files import torch, so the runner knows it only as a folder.
_CONFORMANCE = Path(__file__).parents[2] / "conformance"


class EditableCopy(NamedTuple):
    """A tree that `shell` has opened."""

    root: Path
    env: str
    source: str
    patch_sets: list[str]
    # The files that were edited, and not exported since.
    edits: Mapping[str, bytes]


class Checkouts:
    """Pins each source once for a whole run, and hands out its trees. Several threads may use it."""

    def __init__(
        self,
        config: Config,
        cache: Cache,
        leave_out: Collection[Path] = (),
        overlays: Mapping[str, Overlay] | None = None,
        copies: Sequence[EditableCopy] = (),
        kept: KeptSources | None = None,
    ) -> None:
        """The edits of `copies` go into the trees of their suites."""
        self.config = config
        self.cache = kept.cache if kept else cache
        self._copies = copies
        self._kept = kept
        # What each environment has taken of each source, for the journal.
        self.used: dict[tuple[str, str], SourceRecord] = {}
        self._leave_out = [*leave_out, Project(config.file).results_folder]
        self._overlays = {} if overlays is None else overlays
        self._working_copies: dict[tuple[str, str], Path] = {}
        self._once = tools.Once()

    @classmethod
    def for_contributor(cls, config: Config, cache: Cache) -> Self:
        """Inside a checkout of a source, let that checkout stand for its version's branch."""
        checkouts = cls(config, cache)
        checkouts._working_copies = clones.working_copies(config)
        for (name, env), top in checkouts._working_copies.items():
            cache.say(for_reader("{env}: {name} is the checkout at {top}", env=env, name=name, top=top))
        return checkouts

    def is_remote(self, name: str, env: str) -> bool:
        if name == BUILTIN_SOURCE or (name, env) in self._working_copies:
            return False
        return is_url(self.config.location_of(name, env).removeprefix("file://"))

    def pin(self, name: str, env: str, ref: str | None = None) -> Snapshot:
        """Return a source's content in an environment, or at another ref, without counting it as used."""
        if name == BUILTIN_SOURCE:
            return self._pin_folder(_CONFORMANCE)
        location = str(self._working_copies.get((name, env), self.config.location_of(name, env)))
        if ref is None and ((name, env) in self._working_copies or self.config.source[name].path):
            return self._pin_folder(Path(location))
        wanted = self.config.fill(ref, env) if ref else self.config.ref_of(name, env)
        once = self._kept.pins if self._kept else self._once
        repository = once(("repository", location), lambda: Repository.at(location, self.cache))
        return once(("ref", location, wanted), lambda: snapshots.of_ref(repository, wanted))

    def _pin_folder(self, folder: Path) -> Snapshot:
        return self._once(("folder", folder), lambda: snapshots.of_folder(self.cache, folder, self._leave_out))

    def blueprint(self, name: str, env: str) -> Blueprint:
        """Return a source with its overlay, if it has one, and count it as used."""
        base = self.pin(name, env)
        blueprint = Blueprint(base)
        if name in self._overlays:
            laid = self._overlays[name]
            blueprint = Blueprint(base, overlay=self._once(("overlay", base), lambda: overlay.contents(laid, base)))
        if name != BUILTIN_SOURCE:
            is_committed = base.committed and not blueprint.overlay
            record = SourceRecord(env, name, base.origin, blueprint.digest, is_committed, base.commit, base.ref)
            self.used[env, name] = record
        return blueprint

    def submodule(self, parent: Part, path: str) -> Part:
        """Fetch the submodule of a part that lies at this path of the tree."""
        snapshot, own_path = parent.snapshot, parent.submodules[path]
        try:
            fetched = self._once(("submodule", snapshot, own_path), lambda: submodules.fetch(snapshot, own_path))
        except SetupError as error:
            raise SetupError(messages.SUBMODULE_LACKING(path=path, cause=error)) from None
        return Part(fetched, f"{path}/")

    def with_submodules(self, blueprint: Blueprint, paths: Iterable[str]) -> Blueprint:
        """Add the submodules that lie on the way to some files or folders, or inside them."""
        wanted = [f"{path}/".removeprefix("./") for path in paths]
        parts = blueprint.all_parts
        for part in parts:  # grows as it is read, since a submodule may have submodules
            for path in part.submodules:
                prefix = f"{path}/"
                is_wanted = any(own.startswith(prefix) or prefix.startswith(own) for own in wanted)
                if is_wanted and not blueprint.submodules.get(path):
                    parts.append(self.submodule(part, path))
        return replace(blueprint, parts=tuple(parts[1:]))

    def tree(self, blueprint: Blueprint, user: str = "", label: str = "") -> Checkout:
        """Return a blueprint's tree. One without a `user` is shared, and only for reading."""
        key = ("tree", blueprint.base, blueprint.digest, user)
        obtain = self._kept.tree if self._kept else partial(checkout.obtain, self.cache)
        return self._once(key, lambda: obtain(blueprint, user, label))

    def edits(self, suite: Suite, env: str) -> dict[str, bytes]:
        """Return the files of a suite's tree that are to come from an editable copy."""
        found: dict[str, bytes] = {}
        for copy in self._copies:
            if (copy.env, copy.source, copy.patch_sets) == (env, suite.source, self.config.sets_for_tree(suite)):
                found |= copy.edits
        if found and (record := self.used.get((env, suite.source))):
            self.used[env, suite.source] = msgspec.structs.replace(record, committed=False)
        return found

    def source(self, name: str, env: str, needing: Sequence[str] = ()) -> Checkout:
        """Return a source's tree for reading, with the submodules that the paths in `needing` lead into."""
        return self.tree(self.with_submodules(self.blueprint(name, env), needing))

    def read(self, location: str, env: str) -> bytes:
        """Return the content of SOURCE:FILE."""
        name, path = split_location(self.config.fill(location, env))
        return self.source(name, env, [path]).read(path)

    def patch_set(self, name: str, env: str) -> list[Patch]:
        source, folder = self.config.patches_at(name, env)
        patches = self._once(("patches", name, env), lambda: self.source(source, env, [folder]).patches_below(folder))
        if not patches and not self.config.patches[name].optional:
            raise PatchError(messages.EMPTY_PATCH_SET(name=name, source=source, folder=folder))
        return patches

    def patches(self, sets: Sequence[str], to: str, env: str) -> list[Patch]:
        """Return the patches of some sets that go to one source, or to "site-packages", in order."""
        found = []
        for name in dict.fromkeys(sets):
            if self.config.patches[name].to == to:
                found += self.patch_set(name, env)
        return found
