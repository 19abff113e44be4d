"""Planning a project's matrix in this process, which is far quicker than running it."""

from dataclasses import dataclass

from npumatrix.base.cache import Cache
from npumatrix.config.load import load
from npumatrix.envs.recipe import Recipe
from npumatrix.plan import local_work, planner, preview
from npumatrix.plan.past import Past
from npumatrix.plan.scope import Scope
from npumatrix.plan.suite_planner import Plan
from npumatrix.store.events import FORMAT, Column, Planned, Selection, Started
from npumatrix.store.results import now


@dataclass
class Result:
    plan: Plan
    planned: Planned

    def files(self, env="one"):
        """Each file that would run, with its chosen functions."""
        return {job.unit.file: job.unit.functions for job in self.plan.jobs if job.unit.env == env}

    def root(self, env="one"):
        return next(job.setting.root for job in self.plan.jobs if job.unit.env == env)

    @property
    def blocked(self):
        return {line.file: line.code for line in self.plan.blocked}

    @property
    def notices(self):
        return [(notice.env, notice.code, notice.problem) for notice in self.plan.notices]

    @property
    def text(self):
        return "\n".join([notice.text for notice in self.plan.notices] + [line.message for line in self.plan.blocked])


class Planner:
    """Each call is a new run, with the command line's choices as keywords."""

    def __init__(self, project):
        self._project = project
        self.said = []
        self.past = Past()

    def __call__(self, device="cpu", **choices):
        with Cache(self.said.append) as cache:
            return Result(*planner.Planner(*self._arguments(cache, device, choices), self.past).whole())

    def waves(self, **choices):
        with Cache(self.said.append) as cache:
            for wave in planner.Planner(*self._arguments(cache, "cpu", choices), self.past).in_waves():
                yield Result(*wave)

    def dry_run(self, device="cpu", **choices):
        with Cache(self.said.append) as cache:
            scope, _, recipes, _, checkouts = self._arguments(cache, device, choices)
            return preview.dry_run(scope, recipes, checkouts)

    def _arguments(self, cache, device, choices):
        scope = Scope.of(load(self._project.root / "matrix.toml"), Selection(**choices))
        local_work.focus(scope)
        scope.keep_suites_with_wanted_apis()
        recipes = {env: Recipe.of(scope.config, env, device) for env in scope.envs}
        columns = dict.fromkeys(scope.envs, Column(device))
        header = Started(FORMAT, "id", now(), "0", "run", columns, scope.suite_plans(), selection=scope.selection)
        return scope, header, recipes, {}, scope.checkouts(cache)
