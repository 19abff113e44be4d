"""The part of the matrix that a command line asks for."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from npumatrix.base.cache import Cache
from npumatrix.base.errors import UsageError, require_known, suggestion
from npumatrix.config.models import Config, Suite, Surface
from npumatrix.config.overrides import envs_of_wheels, take_commit, with_overrides
from npumatrix.inside import patterns
from npumatrix.plan.trees.checkouts import Checkouts, EditableCopy
from npumatrix.plan.trees.kept import KeptSources
from npumatrix.plan.trees.overlay import Overlay
from npumatrix.store.events import Notice, Result, Selection, SuitePlan

# An environment and a suite.
Pair = tuple[str, str]


@dataclass
class Scope:
    config: Config
    selection: Selection
    envs: list[str]
    suites: dict[str, Suite]
    # The files and node ids that a suite is limited to in an environment. An empty list leaves nothing to run.
    targets: dict[Pair, list[str]] = field(default_factory=dict)
    # The files among those of which `--changed` wants only some functions, as in `Unit`.
    functions: dict[Pair, dict[str, tuple[str, ...]]] = field(default_factory=dict)
    # What the reader of the results should know about how they were chosen.
    notices: list[Notice] = field(default_factory=list)
    # Each source, and what to lay over it.
    overlays: dict[str, Overlay] = field(default_factory=dict)
    # The editable copies whose edits are run, and what `--watch` keeps between its runs.
    copies: list[EditableCopy] = field(default_factory=list)
    kept: KeptSources | None = None

    @classmethod
    def of(cls, config: Config, selection: Selection) -> Self:
        """Apply `--env`, `--suite`, `--source`, `--ref` and `--wheel`. The scope has its own copy of the matrix."""
        require_known("environment", selection.envs, config.env, "--env")
        require_known("suite", selection.suites, config.suite, "--suite")
        chosen_envs = selection.envs or envs_of_wheels(config, selection.wheels) or config.env
        envs = [name for name in config.env if name in chosen_envs]
        chosen_suites = selection.suites or [name for name, suite in config.suite.items() if suite.enabled]
        suites = {name: suite for name, suite in config.suite.items() if name in chosen_suites}
        overridden = with_overrides(config, selection.sources, selection.refs, selection.wheels)
        for port in selection.ports:
            take_commit(overridden, port.env, port.source, port.origin, port.head)
        return cls(overridden, selection, envs, suites)

    @property
    def is_local_work(self) -> bool:
        """Whether the command line names files, or asks for the changed ones."""
        return bool(self.selection.targets) or self.selection.changed is not None

    @property
    def surface(self) -> Surface | None:
        """The matrix's `[surface]`, unless the run is about a few tests, which thousands of empty rows would bury."""
        if self.is_local_work or self.selection.rerun_of:
            return None
        return self.config.surface

    def checkouts(self, cache: Cache, leave_out: Collection[Path] = ()) -> Checkouts:
        return Checkouts(self.config, cache, leave_out, self.overlays, self.copies, self.kept)

    def pairs(self) -> list[Pair]:
        """Return each environment and suite that has something to run."""
        found = []
        for env in self.envs:
            for name, suite in self.suites.items():
                if env in self.config.envs_of(suite) and self.targets.get((env, name)) != []:
                    found.append((env, name))
        return found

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
                since=suite.since,
                builtin=suite.builtin or "",
            )
        return plans

    def listed_apis(self) -> list[str]:
        """Return the APIs of all the suites' lists."""
        listed = []
        for suite in self.suites.values():
            listed += suite.apis
        return listed

    def wanted_apis(self, suite: Suite) -> list[str]:
        """Return the APIs of a suite's list that `--api` asks for."""
        return matching(suite.apis, self.selection.apis)

    def keep_suites_with_wanted_apis(self) -> None:
        """Apply `--api`. A suite that finds its own APIs stays, since they are not known yet."""
        if not self.selection.apis:
            return
        listed = self.listed_apis()
        self.suites = {name: suite for name, suite in self.suites.items() if self._may_have_wanted_apis(suite)}
        if any(suite.finds_its_apis for suite in self.suites.values()):
            return
        for glob in self.selection.apis:
            if not matching(listed, (glob,)):
                raise UsageError('--api: no API matches "{glob}".{hint}', glob=glob, hint=suggestion(glob, listed))

    def _may_have_wanted_apis(self, suite: Suite) -> bool:
        return suite.finds_its_apis or bool(self.wanted_apis(suite))

    def keep_only(self, tests: Iterable[Result], whole: Collection[Pair] = ()) -> None:
        """Apply `--rerun-failed`: keep only these tests, and all that was chosen of the `whole` suites."""
        narrowed = set(self.pairs()).difference(whole)
        self.targets |= {pair: [] for pair in narrowed}
        for test in tests:
            if (test.env, test.suite) in narrowed:
                self.targets[test.env, test.suite].append(test.id)
        pairs = self.pairs()
        self.envs = list(dict.fromkeys(env for env, _ in pairs))
        with_failures = {suite for _, suite in pairs}
        self.suites = {name: suite for name, suite in self.suites.items() if name in with_failures}


def matching(apis: list[str], globs: tuple[str, ...]) -> list[str]:
    """Return the APIs that match any of the globs."""
    return [api for api in apis if patterns.matches_any(globs, api)]
