"""The checkouts and patches of each environment, fetched once and only when asked for."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Self

from npumatrix import tools
from npumatrix.cache import Cache
from npumatrix.config.load import is_url
from npumatrix.config.models import Config, Source, split_location
from npumatrix.errors import SetupError
from npumatrix.plan import clones
from npumatrix.sources import checkout
from npumatrix.sources.checkout import Checkout
from npumatrix.sources.diffs import Patch, PatchError
from npumatrix.store.events import SourceRecord


class Checkouts:
    def __init__(
        self,
        config: Config,
        cache: Cache,
        leave_out: Collection[Path] = (),
        overlays: Mapping[str, tuple[Path, list[str]]] | None = None,
    ) -> None:
        self.config = config
        self.used: dict[tuple[str, str], SourceRecord] = {}
        self._cache = cache
        self._leave_out = [*leave_out, config.path("results")]
        self._overlays = overlays or {}
        self._working_copies: dict[tuple[str, str], Source] = {}
        self._once = tools.Once()

    @classmethod
    def for_contributor(cls, config: Config, cache: Cache) -> Self:
        """Inside a checkout of a source, that checkout stands for its version's branch."""
        materials = cls(config, cache)
        for (name, env), top in clones.working_copies(config).items():
            cache.say(f"{env}: {name} is the checkout at {top}")
            materials._working_copies[name, env] = Source(path=str(top))
        return materials

    def source(self, name: str, env: str) -> Checkout:
        config, source = self.config, self._working_copies.get((name, env), self.config.source[name])
        if source.git:
            location, ref = config.fill(source.git, env), config.ref_of(name, env)
            location = location if is_url(location) else str(config.path(location).resolve())
            found = self._once((location, ref), lambda: checkout.of_git(self._cache, location, ref))
        else:
            folder = config.path(config.fill(source.path or "", env))
            found = self._once(folder, lambda: checkout.of_folder(self._cache, folder, self._leave_out))
        if name in self._overlays:
            base = found
            found = self._once((base.digest, name), lambda: checkout.overlaid(self._cache, base, *self._overlays[name]))
        self.used[env, name] = SourceRecord(
            env, name, found.origin, found.digest, found.committed, found.commit, found.ref
        )
        return found

    def read(self, location: str, env: str) -> bytes:
        name, path = split_location(self.config.fill(location, env))
        return self.source(name, env).read(path)

    def patch_set(self, name: str, env: str) -> list[Patch]:
        patch_set = self.config.patches[name]
        source, folder = split_location(self.config.fill(patch_set.origin, env))
        patches = self._once(("patches", name, env), lambda: self.source(source, env).patches_below(folder))
        if not patches and not patch_set.optional:
            raise PatchError(f"patch set {name}: {source}:{folder} holds no patch. Check from, or set optional = true.")
        return patches

    def patches(self, sets: Sequence[str], to: str, env: str) -> list[Patch]:
        wanted = (name for name in dict.fromkeys(sets) if self.config.patches[name].to == to)
        return [patch for name in wanted for patch in self.patch_set(name, env)]

    def patched(self, name: str, sets: Sequence[str], env: str) -> Checkout:
        base, patches = self.source(name, env), self.patches(sets, name, env)
        if not patches:
            return base
        label = f"{env}: {name} with {', '.join(sets)}"
        return self._once((base.digest, *patches), lambda: checkout.patched(self._cache, base, patches, label))

    def files_before(self, name: str, env: str, since: str) -> set[str]:
        found = self.source(name, env)
        if not found.repository:
            raise SetupError(f"added_since needs git's history, and {found.origin} is not in a repository.")
        return found.repository.files_at(self.config.fill(since, env), found.commit)
