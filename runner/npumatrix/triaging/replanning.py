"""The settings that a stored run's jobs had, or would have had at other commits."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from npumatrix.base import tools
from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError
from npumatrix.envs.recipe import Recipe
from npumatrix.execute.hosts import Host, reported_device
from npumatrix.execute.steps import choose_devices
from npumatrix.inside.hiding import HIDDEN
from npumatrix.plan.jobs import Demand
from npumatrix.plan.past import Past
from npumatrix.plan.scope import Scope
from npumatrix.plan.suite_planner import Layout, SuitePlanner
from npumatrix.plan.trees.checkouts import Checkouts
from npumatrix.sources import git, snapshots
from npumatrix.sources.repository import Repository
from npumatrix.sources.snapshots import Snapshot
from npumatrix.store.run import Run


class _CheckoutsOfRun(Checkouts):
    """Takes each source as a run did, wherever its branch has moved since, or else at the commit in `commits`."""

    def __init__(self, run: Run, scope: Scope, cache: Cache, commits: Mapping[str, str]) -> None:
        super().__init__(scope.config, cache, [run.folder.parent], scope.overlays, scope.copies)
        self._run = run
        self._commits = commits

    def pin(self, name: str, env: str, ref: str | None = None) -> Snapshot:
        record = next((source for source in self._run.sources_of(env) if source.name == name), None)
        if ref or record is None or not record.commit:
            return super().pin(name, env, ref)
        if name not in self._commits and self.config.source[name].path:
            as_it_is = super().pin(name, env)
            if as_it_is.digest == record.digest or not record.committed:
                return as_it_is
        commit = self._commits.get(name, record.commit)
        # With the run's ref, its tree replaces the other trees of that branch in the cache.
        return self._once((name, env), lambda: snapshots.of_commit(self._with(commit, name, env), commit, record.ref))

    def _with(self, commit: str, name: str, env: str) -> Repository:
        """Return a source's repository once it has a commit. Those to search came with their history."""
        repository = self.repository(name, env)
        if name not in self._commits or not git.resolve(repository.folder, commit):
            repository.pin(commit)
        return repository

    def repository(self, name: str, env: str) -> Repository:
        location = self.config.location_of(name, env)
        if self.config.source[name].path:
            return Repository(Path(location), "", self.cache)
        return self._once(("repository", location), lambda: Repository.at(location, self.cache))


class Replanner:
    """Raises SetupError for a suite that can no longer be had as it was. Several threads may use it."""

    def __init__(self, run: Run, scope: Scope, host: Host, cache: Cache) -> None:
        self.config = scope.config
        self._run = run
        self._scope = scope
        self._host = host
        self._checkouts = _CheckoutsOfRun(run, scope, cache, {})
        self._once = tools.Once()

    def repository(self, source: str, env: str) -> Repository:
        return self._checkouts.repository(source, env)

    def sources_of(self, suite: str) -> list[str]:
        return self.config.sources_of(self._scope.suites[suite]) if suite in self._scope.suites else []

    def slots(self) -> int:
        """Return how many jobs fit on the host at once."""
        recipes, refusals = self._devices()
        usable = [recipe for env, recipe in recipes.items() if env not in refusals]
        return min((self._host.slots(Demand(int(each.on_npu), 1, each.device)) for each in usable), default=1)

    def _devices(self) -> tuple[dict[str, Recipe], dict[str, str]]:
        return self._once("devices", lambda: choose_devices(self._scope, self._host))

    def as_it_was(self, env: str, suite: str) -> Layout:
        return self._once((env, suite), lambda: self._lay_out_unchanged(env, suite))

    @contextmanager
    def at(self, env: str, suite: str, commits: Mapping[str, str], wheel: str) -> Iterator[Layout]:
        """Give a suite's layout at other commits. Its trees leave the cache when the next ones come."""
        with Cache() as cache:
            yield self._lay_out(env, suite, _CheckoutsOfRun(self._run, self._scope, cache, commits), wheel)

    def _lay_out_unchanged(self, env: str, suite: str) -> Layout:
        layout = self._lay_out(env, suite, self._checkouts, "")
        for then in self._run.sources_of(env):
            now = self._checkouts.used.get((env, then.name), then)
            is_same_commit = then.committed and now.committed and now.commit == then.commit
            if then.name in self.sources_of(suite) and now.digest != then.digest and not is_same_commit:
                raise SetupError(
                    "source {source} has changed since the run. Undo that, or use `run --triage`.", source=then.name
                )
        return layout

    def _lay_out(self, env: str, suite: str, checkouts: Checkouts, wheel: str) -> Layout:
        if suite not in self._scope.suites or env not in self._scope.envs:
            raise SetupError("the matrix no longer has this environment, or the suite {suite}.", suite=suite)
        layout = SuitePlanner(self._scope, self._recipe(env, wheel), suite, checkouts, Past()).lay_out()
        # The run may have inherited these from a shell that is long gone.
        recorded = {name: value for build in self._run.prepared[env] for name, value in build.variables.items()}
        variables = {name: value for name, value in recorded.items() if HIDDEN not in value}
        own = layout.setting.env
        setting = replace(layout.setting, env=own.model_copy(update={"vars": own.vars | variables}))
        return replace(layout, setting=setting)

    def _recipe(self, env: str, wheel: str) -> Recipe:
        recipes, refusals = self._devices()
        if env in refusals:
            raise SetupError(refusals[env])
        recipe = recipes[env]
        then, now = self._run.header.columns[env].device, reported_device(recipe.device, self._host)
        if now != then:
            raise SetupError("the run had the device {then}, and this host has {now}.", then=then, now=now)
        source = recipe.wheel_source
        # A folder is built as it is, and the lab then compares the wheel with the run's.
        if source and (wheel or source.ref):
            built_from = (build.torch_npu_commit for build in self._run.prepared[env])
            recipe = replace(recipe, wheel_source=replace(source, ref=wheel or next(built_from, "") or source.ref))
        return recipe
