"""The part of the matrix that a command line asks for."""

import fnmatch
from dataclasses import dataclass, field
from pathlib import Path

from npumatrix.config.models import Config, Suite
from npumatrix.config.overrides import with_overrides
from npumatrix.errors import UsageError, require_known, suggestion
from npumatrix.store.events import Selection, SuitePlan
from npumatrix.store.run import Run


@dataclass
class Scope:
    config: Config
    selection: Selection
    envs: list[str]
    suites: dict[str, Suite]
    # (environment, suite) -> the files and node ids that it is limited to.
    targets: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    # Source -> a folder, and the files of it to lay over the source.
    overlays: dict[str, tuple[Path, list[str]]] = field(default_factory=dict)

    @classmethod
    def of(cls, config: Config, selection: Selection) -> "Scope":
        require_known("environment", selection.envs, config.env, "--env")
        require_known("suite", selection.suites, config.suite, "--suite")
        envs = [name for name in config.env if name in (selection.envs or config.env)]
        suites = {name: suite for name, suite in config.suite.items() if name in (selection.suites or config.suite)}
        config = with_overrides(config, selection.sources, selection.refs)
        return cls(config, selection, envs, suites)

    def pairs(self) -> list[tuple[str, str]]:
        """Each environment and suite that has something to run."""
        return [
            (env, name)
            for env in self.envs
            for name, suite in self.suites.items()
            if env in self.config.envs_of(suite) and self.targets.get((env, name)) != []
        ]

    def suite_plans(self) -> dict[str, SuitePlan]:
        """Return what the journal keeps of each suite."""
        plans = {}
        for name, suite in self.suites.items():
            plans[name] = SuitePlan(
                envs=tuple(self.config.envs_of(suite)),
                apis=tuple(dict.fromkeys(suite.apis)),
                map=suite.map,
                observe=suite.observe,
                infers_apis=suite.infers_apis,
                unsupported=tuple(suite.unsupported),
                on_cpu=tuple(suite.on_cpu),
                since=suite.changed_since or suite.added_since or "",
                builtin=suite.builtin or "",
            )
        return plans

    def wanted_apis(self, suite: Suite) -> list[str]:
        return matching(suite.apis, self.selection.apis)

    def keep_suites_with_wanted_apis(self) -> None:
        known = [api for suite in self.suites.values() for api in suite.apis]
        for glob in self.selection.apis:
            if not matching(known, (glob,)):
                raise UsageError(f'--api: no API matches "{glob}".{suggestion(glob, known)}')
        if self.selection.apis:
            self.suites = {name: suite for name, suite in self.suites.items() if self.wanted_apis(suite)}

    def keep_failures_of(self, run: Run) -> None:
        self.targets = {pair: [] for pair in self.pairs()}
        for test in run.troubled:
            if (test.env, test.suite) in self.targets:
                self.targets[test.env, test.suite].append(test.id)
        pairs = self.pairs()
        self.envs = [env for env in self.envs if any(env == own for own, _ in pairs)]
        self.suites = {name: suite for name, suite in self.suites.items() if any(name == own for _, own in pairs)}


def matching(apis: list[str], globs: tuple[str, ...]) -> list[str]:
    return [api for api in apis if any(fnmatch.fnmatchcase(api, glob) for glob in globs)]
