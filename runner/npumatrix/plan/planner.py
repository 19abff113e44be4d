"""From a scope to jobs: planning every suite in every environment, and putting the parts together."""

import time
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from datetime import datetime

import msgspec

from npumatrix.base import files, stopping
from npumatrix.config.models import BUILTIN_SOURCE
from npumatrix.envs.recipe import Recipe, portable
from npumatrix.messages import Message
from npumatrix.messages import planning as messages
from npumatrix.plan.choosing import unmatched
from npumatrix.plan.past import Past
from npumatrix.plan.scope import Pair, Scope
from npumatrix.plan.suite_planner import Plan, SuitePlanner
from npumatrix.plan.surface import Surfaces
from npumatrix.plan.trees.checkouts import Checkouts
from npumatrix.store.events import Planned, Started

# Local work shares one interpreter lock. A remote source mostly waits, and must not take the thread of another.
_LOCAL_THREADS = 4
_REMOTE_THREADS = 32
# How long the suites that are ready wait for those whose servers have not answered.
_GRACE_SECONDS = 3.0
_POLL_SECONDS = 0.2


class Planner:
    """Plans every suite in every environment. `refusals` says why an environment cannot run at all."""

    def __init__(
        self,
        scope: Scope,
        header: Started,
        recipes: Mapping[str, Recipe],
        refusals: Mapping[str, str],
        checkouts: Checkouts,
        past: Past,
    ) -> None:
        self._scope = scope
        self._header = header
        self._recipes = recipes
        self._refusals = refusals
        self._checkouts = checkouts
        self._past = past
        self._pairs = scope.pairs()
        self._surfaces = Surfaces(scope, checkouts)
        self._parts: dict[Pair, Plan] = {}

    def in_waves(self, *, wait_for_all: bool = False) -> Generator[tuple[Plan, Planned], None, None]:
        """Plan everything, and yield the suites that are ready while a slow server holds up others.

        Each Plan holds only what is new. Each Planned holds all so far, and only the last has a digest.
        """
        with self._started() as pending:
            while True:
                ready = list(pending) if wait_for_all else self._wait_for_wave(pending)
                yield self._wave({pair: pending.pop(pair).result() for pair in ready})
                if not pending:
                    return

    def whole(self) -> tuple[Plan, Planned]:
        (wave,) = self.in_waves(wait_for_all=True)
        return wave

    def _wait_for_wave(self, pending: Mapping[Pair, Future[Plan]]) -> list[Pair]:
        """Wait until all pairs are planned or, past the time of grace, all local ones and some that have jobs."""
        deadline = time.monotonic() + _GRACE_SECONDS
        while True:
            ready = [pair for pair, future in pending.items() if future.done()]
            waiting = pending.keys() - ready
            has_jobs = any(pending[pair].result().jobs for pair in ready)
            if not waiting or (has_jobs and time.monotonic() > deadline and all(map(self._is_remote, waiting))):
                return ready
            wait([pending[pair] for pair in waiting], _POLL_SECONDS, FIRST_COMPLETED)

    def _is_remote(self, pair: Pair) -> bool:
        """Return whether planning a suite in an environment may have to wait for a server."""
        env, suite = pair
        sources = self._scope.config.sources_of(self._scope.suites[suite])
        return any(self._checkouts.is_remote(name, env) for name in [*sources, *self._surfaces.sources])

    @contextmanager
    def _started(self) -> Iterator[dict[Pair, Future[Plan]]]:
        """Plan each pair on a thread. Leaving the block ends those that are still at work."""
        abandoned = stopping.PartFlag()
        with stopping.using(abandoned):
            local, remote = stopping.thread_pool(_LOCAL_THREADS), stopping.thread_pool(_REMOTE_THREADS)
        with stopping.on_stop(abandoned.set), local, remote:
            try:
                futures = {}
                for pair in self._pairs:
                    pool = remote if self._is_remote(pair) else local
                    futures[pair] = pool.submit(self._plan, pair)
                yield futures
            finally:
                abandoned.set()

    def _plan(self, pair: Pair) -> Plan:
        stopping.check_not_stopping()
        env, suite = pair
        planner = SuitePlanner(self._scope, self._recipes[env], suite, self._checkouts, self._past)
        if refusal := self._refusals.get(env):
            return planner.refuse("error", "environment", Message(refusal))
        if self._scope.suites[suite].needs == "npu" and not self._recipes[env].on_npu:
            return planner.refuse("skipped", "environment", messages.NEEDS_NPU())
        # Dates count from the run's start, so that a resumed run chooses the same tests.
        return planner.plan(self._surfaces.claims(env), datetime.fromisoformat(self._header.time).timestamp())

    def _wave(self, parts: Mapping[Pair, Plan]) -> tuple[Plan, Planned]:
        """Take in some more parts. Return them as one plan, and the journal's line for all parts so far."""
        self._parts |= parts
        plan = Plan()
        for part in parts.values():
            plan.jobs += part.jobs
            plan.blocked += part.blocked
            plan.notices += part.notices
            plan.patches += part.patches
            plan.units += part.units
        planned = self._planned()
        if len(self._parts) == len(self._pairs):
            plan.notices += self._scope.notices
            plan.notices += unmatched.notices(self._scope, self._header, self._parts, self._checkouts)
            planned.surface, notices = self._surfaces.for_journal()
            plan.notices += notices
            planned.digest = self._digest(planned)
        return plan, planned

    def _planned(self) -> Planned:
        planned = Planned("", [], patches=[], too_old={})
        too_old: dict[str, set[str]] = defaultdict(set)
        for pair in filter(self._parts.__contains__, self._pairs):
            part = self._parts[pair]
            planned.units += part.units
            planned.patches += part.patches
            too_old[pair[0]].update(part.too_old)
        planned.patches = list(dict.fromkeys(planned.patches))
        planned.too_old = {env: sorted(paths) for env, paths in too_old.items() if paths}
        # A copy, since other threads may still be adding to it.
        used = self._checkouts.used.copy()
        planned.sources = [used[key] for key in sorted(used)]
        return planned

    def _digest(self, planned: Planned) -> str:
        """Name everything that makes this run what it is, and that `--resume` and `merge` must find unchanged."""
        scope, selection = self._scope, self._scope.selection
        identity: list[object] = [
            msgspec.to_builtins([self._header.columns, planned.units, planned.patches]),
            [selection.keyword, selection.apis],
            [(source.env, source.name, source.commit, source.digest) for source in planned.sources],
        ]
        for env in scope.envs:
            identity.append(
                scope.config.env[env].model_dump(exclude={"timeout", "memory", "device", "isolation", "packages"})
            )
            identity.append(sorted(map(portable, self._recipes[env].requirements(None))))
        for suite in scope.suites.values():
            identity.append(suite.model_dump(exclude={"timeout", "memory"}))
            if suite.builtin:
                identity.append(self._checkouts.pin(BUILTIN_SOURCE, "").digest)
        return files.digest(identity)
