"""Whether HCCL keeps to the ports that a job is given."""

import uuid
from dataclasses import replace

from npumatrix import devices
from npumatrix.doctor.first_run.bench import Bench, require_pass
from npumatrix.doctor.first_run.findings import Answer, CannotCheckError
from npumatrix.doctor.first_run.trials import Experiment
from npumatrix.execute.allocation import Allocation

_RANKS = 2
_HOST_PORTS = 32


def ports_follow_the_base(bench: Bench) -> Answer:
    """Run an all-reduce on two chips, and see on which ports its forked ranks listen."""
    bench.require_ascend("HCCL")
    with bench.only_on(bench.free_chips(_RANKS)[:_RANKS]) as narrowed, narrowed.allocate(_RANKS) as allocation:
        ranks = list(map(require_pass, narrowed.run_together(_ranks(narrowed, allocation))))
    base = ranks[0].facts["base_port"]
    ports = sorted({port for rank in ranks for port in rank.facts["ports"]})
    if not ports:
        raise CannotCheckError("The all-reduce passed, but no rank was seen to listen on a port.")
    seen = f"With the base port {base}, the ranks listened on {ports}."
    if any(port not in range(base, base + _HOST_PORTS) for port in ports):
        return Answer(False, seen)
    if not all(rank.forked_after_torch for rank in ranks):
        return Answer(None, f"{seen} They were not forked, so this does not show when HCCL reads the variable.")
    return Answer(True, seen)


def workers_can_share_chips(bench: Bench) -> Answer:
    """Run two jobs' all-reduces on the same two chips at once, each with a block of ports of its own."""
    bench.require_ascend("HCCL")
    if bench.recipe.isolation != "venv":
        raise CannotCheckError("Workers share a chip only in venvs, and this environment uses containers.")
    with (
        bench.only_on(bench.free_chips(_RANKS)[:_RANKS]) as narrowed,
        narrowed.allocate(_RANKS, workers_per_chip=2) as first,
        devices.lease_ports() as other_ports,
    ):
        second = replace(first, first_port=other_ports)
        # Each rank pauses with its communicator open, so all four are open at once.
        together = narrowed.run_together([*_ranks(narrowed, first), *_ranks(narrowed, second)])
        if not any(rank.failure for rank in together):
            return Answer(True, "Two jobs each ran an all-reduce on the same two chips at the same time.")
        for rank in narrowed.run_together(_ranks(narrowed, first)):
            require_pass(rank)
    return Answer(False, "One job's all-reduce passed alone, but two jobs on the same chips failed.")


def _ranks(bench: Bench, allocation: Allocation) -> list[Experiment]:
    meeting = allocation.scratch / f"meeting-{uuid.uuid4().hex}"
    ranks = []
    for rank in range(_RANKS):
        ranks.append(
            bench.experiment("all_reduce", allocation, FIRST_RUN_RANK=str(rank), FIRST_RUN_MEETING=str(meeting))
        )
    return ranks
