"""Joining the shards of one plan into one run."""

import shutil
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import asdict, replace

from npumatrix.errors import UsageError
from npumatrix.store import journal
from npumatrix.store.events import Finished, Notice, Planned, Resumed
from npumatrix.store.recorder import Recorder
from npumatrix.store.results import Results
from npumatrix.store.run import Run


def merge(shards: Sequence[Run], results: Results, command: str) -> Run:
    plan = _common_plan(shards)
    first = shards[0].header
    kept = {name: value for name, value in asdict(first).items() if name not in ("format", "id", "time", "tool")}
    header = kept | {"origin": "merge", "selection": replace(first.selection, shard=None), "command": command}
    everything = sorted(plan.units + plan.other_shards, key=lambda unit: unit.key)
    # A source counts as committed only if it was on every host.
    dirty = {(s.env, s.name) for shard in shards if shard.plan for s in shard.plan.sources if not s.committed}
    sources = [replace(source, committed=(source.env, source.name) not in dirty) for source in plan.sources]
    with Recorder.start(results, **header) as recorder:
        recorder.emit([replace(plan, units=everything, other_shards=[], sources=sources), *_gaps(shards)])
        for shard in shards:
            events = journal.read_events(shard.folder)
            recorder.emit([event for event in events if not isinstance(event, Planned | Resumed | Finished)])
            if (shard.folder / "logs").is_dir():
                shutil.copytree(shard.folder / "logs", recorder.run.folder / "logs", dirs_exist_ok=True)
        recorder.finish()
    return recorder.run


def _common_plan(shards: Sequence[Run]) -> Planned:
    plans = []
    for shard in shards:
        if shard.header.origin == "import":
            raise UsageError(f"{shard.folder} was imported. Import all the files in one command instead.")
        if shard.plan is None:
            raise UsageError(f"{shard.folder} ended before it had a plan. Run that shard again.")
        plans.append(shard.plan)
    for shard, plan in zip(shards, plans, strict=True):
        if plan.digest != plans[0].digest:
            contents = [{(s.env, s.name, s.commit, s.digest) for s in own.sources} for own in (plan, plans[0])]
            moved = sorted({name for _, name, _, _ in contents[0] ^ contents[1]})
            what = f"commits or contents of {', '.join(moved)}" if moved else "plans (environments, devices or suites)"
            raise UsageError(f"{shards[0].folder} and {shard.folder} ran different {what}. Run the shards again.")
    if twice := [key for key, count in Counter(unit.key for plan in plans for unit in plan.units).items() if count > 1]:
        raise UsageError(
            f"{twice[0][2]} on {twice[0][0]} is in two of the runs. "
            "Name each shard once, and give all shards the same N and --durations."
        )
    return plans[0]


def _gaps(shards: Sequence[Run]) -> list[Notice]:
    numbers = [shard.header.selection.shard or (1, 1) for shard in shards]
    count = numbers[0][1]
    missing = [f"shard {n}/{count} is missing" for n in range(1, count + 1) if (n, count) not in numbers]
    unfinished = [f"{shard.header.id} did not finish" for shard in shards if not shard.finished]
    return [Notice(text, problem=True) for text in missing + unfinished]
