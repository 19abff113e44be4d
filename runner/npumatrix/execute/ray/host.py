"""Running the same jobs on a Ray cluster. Ray places each job, and carries its files, events and logs."""

import functools
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError
from ray.util.placement_group import placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from npumatrix import devices
from npumatrix.base import files, stopping, tools
from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError, StoppedError
from npumatrix.base.identity import code_digest
from npumatrix.base.text import last_lines
from npumatrix.config.models import Chips
from npumatrix.config.names import is_url
from npumatrix.envs import wheel_build
from npumatrix.envs.recipe import portable
from npumatrix.execute.ray import head as ray_head
from npumatrix.execute.ray.node import Node, Parcel, WheelParcel, pack
from npumatrix.messages import testing
from npumatrix.plan.jobs import Demand, Job, JobSetting
from npumatrix.sources import working_copy
from npumatrix.sources.snapshots import Received
from npumatrix.store.events import Blocked, Ended, Notice, Prepared, Result
from npumatrix.store.recorder import Emit

_MOST_LOSSES = 3
# Ray counts chips, but knows neither their health nor their other users, so leases choose which.
_LEAVE_CHIPS_TO_LEASES = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_ASCEND_RT_VISIBLE_DEVICES": "1"}}


@contextmanager
def connected(address: str, policy: Chips) -> Iterator["RayHost"]:
    """Join the Ray cluster at an address for the length of the block."""
    with ray_head.joined(address) as head:
        yield RayHost(policy, head)


class RayHost:
    """A cluster as a `Host`. Each job gets a placement group, and each node one actor that keeps its servers."""

    def __init__(self, policy: Chips, head: ray_head.Head | None = None) -> None:
        self._policy = policy
        self._head = head or ray_head.Head()
        self._once = tools.Once()
        self._lock = threading.Lock()
        self._actors: dict[str, Any] = {}
        self._environments: dict[str, set[str]] = {}
        self._load: Counter[str] = Counter()

    def has_npu(self) -> bool:
        return bool(_nodes_for({"NPU": 1}))

    def npu_is_real(self) -> bool:
        answers = [self._actor(node).npu_is_real.remote() for node in _nodes_for({"NPU": 1})]
        for answer in answers:
            # A node that cannot answer runs no job, and each that does records what it is.
            with suppress(RayError):
                if not ray.get(answer):
                    return False
        return True

    def require_npu(self, set_env: Sequence[str] = ()) -> None:
        if not self.has_npu():
            raise SetupError(
                "no node of the Ray cluster has the resource NPU. Start workers with --resources='{\"NPU\": 8}'."
            )

    def prepare(self, jobs: Sequence[Job]) -> list[Prepared]:
        """Find out which environments each node has. Nodes build the others when a job arrives."""
        nodes: set[str] = set()
        for demand in {job.setting.demand for job in jobs}:
            nodes.update(_nodes_for(_resources(demand)))
        answers = {node: self._actor(node).environments.remote() for node in nodes}
        for node, answer in answers.items():
            with suppress(RayError):
                self._environments[node] = ray.get(answer)
        return []

    def slots(self, demand: Demand) -> int:
        ((kind, amount),) = _resources(demand).items()
        return max(1, sum(int(room[kind] / amount) for room in _nodes_for({kind: amount}).values()))

    def waiting_slots(self, setting: JobSetting) -> int:
        """None, since each job takes its chips' resource from Ray before it starts."""
        return 0

    def run(self, job: Job, emit: Emit) -> None:
        self._head.unless_lost(lambda: self._run_somewhere(job, emit))

    def _run_somewhere(self, job: Job, emit: Emit) -> None:
        """Run a job on some node. If that node is lost, its unfinished tests move to another."""
        done = dict.fromkeys(job.done) | {result.id: result for result in job.passed}
        failure = ""
        for _ in range(_MOST_LOSSES):
            try:
                with self._placed(job) as node:
                    passed = tuple(result for result in done.values() if result and result.checks is not None)
                    failure = self._run_on(node, replace(job, done=frozenset(done), passed=passed), done, emit)
            except SetupError as error:
                failure = f"{error}\n{failure}".strip()
                break
            if not failure:
                return
            emit([Notice.of(testing.RAY_NODE_LOST(node=node[:8]))])
        emit([Blocked(*job.unit.key, "error", "environment", failure)])

    def _run_on(self, node: str, job: Job, done: dict[str, Result | None], emit: Emit) -> str:
        """Run a job on a node, adding to `done` as its tests end. Return how the node was lost, if it was."""
        actor, settled = self._actor(node), False
        try:
            for reference in actor.run.remote(job, self._parcels(job), self._wheel_parcel(job)):
                batch = ray.get(reference)
                emit(batch)
                done.update((line.id, line) for line in batch if isinstance(line, Result))
                settled |= any(isinstance(line, Ended | Blocked) for line in batch)
        except RayError as error:
            stopping.check_not_stopping()
            if isinstance(error, RayTaskError):
                raise SetupError("the job failed on its Ray node: {error}", error=last_lines(str(error))) from None
            with self._lock:
                self._environments.pop(node, None)
                if isinstance(error, RayActorError) and self._actors.get(node) is actor:
                    del self._actors[node]
            return "" if settled else f"the Ray node failed: {last_lines(str(error), 5)}"
        return ""

    @contextmanager
    def _placed(self, job: Job) -> Iterator[str]:
        """Hold the job's resources on some node, by preference one that has its environment."""
        resources, env = _resources(job.setting.demand), job.unit.env
        with self._lock:
            warm = [node for node, built in self._environments.items() if env in built]
            preferred = min(warm, key=self._load.__getitem__, default=None)
        group = placement_group([resources], strategy="STRICT_PACK", _soft_target_node_id=preferred)
        try:
            while not (group.wait(1) and (node := placement_group_table(group)["bundles_to_node_id"][0])):
                stopping.check_not_stopping()
                if not _nodes_for(resources):
                    raise SetupError(
                        "no living Ray node has the resources {resources}. Start a worker that has them.",
                        resources=resources,
                    )
            with self._lock:
                self._environments.setdefault(node, set()).add(env)
                self._load[node] += 1
            try:
                yield node
            finally:
                with self._lock:
                    self._load[node] -= 1
        finally:
            remove_placement_group(group)

    def _actor(self, node: str) -> Any:
        with self._lock:
            stopping.check_not_stopping()
            if node not in self._actors:
                actor = ray.remote(Node).options(
                    num_cpus=0,
                    max_concurrency=1000,
                    scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
                    runtime_env=_LEAVE_CHIPS_TO_LEASES,
                )
                cpu_jobs = int(_nodes_for({}).get(node, {}).get("CPU", 0))
                self._actors[node] = actor.remote(self._policy, code_digest(), cpu_jobs)
            return self._actors[node]

    def _parcels(self, job: Job) -> dict[Path, Parcel]:
        setting = job.setting

        def parcel(path: Path) -> Parcel:
            digest = setting.digest if path == setting.root else portable(str(path))
            return Parcel(digest, ray.put(pack(path)))

        return {
            path: self._once(path, functools.partial(parcel, path))
            for path in (setting.root, *setting.recipe.local_files)
        }

    def _wheel_parcel(self, job: Job) -> WheelParcel | None:
        """Return the source of a job's wheel, unless it has none, or the nodes can fetch it themselves."""
        source = job.setting.recipe.wheel_source
        if source is None or is_url(source.location.removeprefix("file://")):
            return None

        def parcel() -> WheelParcel:
            with Cache() as cache:
                snapshot, path = wheel_build.pin(source, cache), cache.scratch() / "source"
                working_copy.check_out_for_sending(snapshot, path)
                facts = {name: getattr(snapshot, name) for name in ("digest", "origin", "ref", "commit", "committed")}
                name = files.digest(["checkout", snapshot.digest, snapshot.commit])
                return WheelParcel(Parcel(name, ray.put(pack(path))), Received(path=path, **facts))

        return self._once((source.location, source.ref), parcel)

    def close(self) -> None:
        with suppress(StoppedError):
            self._head.unless_lost(self._end_actors)

    def _end_actors(self) -> None:
        with self._lock:
            actors, self._actors = list(self._actors.values()), {}
        if actors:
            ray.wait([actor.close.remote() for actor in actors], num_returns=len(actors), timeout=3)
        for actor in actors:
            ray.kill(actor)


def _resources(demand: Demand) -> dict[str, float]:
    if devices.named(demand.device).uses_host_cores:
        return {"CPU": 1}
    if demand.chips > 1:
        return {"NPU": demand.chips}
    # Ray takes fractions of one unit only, to four places.
    return {"NPU": 10000 // demand.share / 10000}


def _nodes_for(resources: dict[str, float]) -> dict[str, dict[str, float]]:
    """Return the living nodes that have these resources, each with all that it has."""
    found = {}
    for node in ray.nodes():
        has_enough = all(node["Resources"].get(kind, 0) >= amount for kind, amount in resources.items())
        if node["Alive"] and has_enough:
            found[node["NodeID"]] = node["Resources"]
    return found
