"""Joining the shards of one plan into one run."""

import shutil
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from npumatrix.base.errors import UsageError
from npumatrix.base.language import for_reader
from npumatrix.messages import results as messages
from npumatrix.messages import testing
from npumatrix.store import findings, journal
from npumatrix.store.events import Event, Finished, Key, LeftOut, Linked, Notice, Planned, Resumed, SourceRecord, Waived
from npumatrix.store.recorder import Recorder
from npumatrix.store.results import Results
from npumatrix.store.run import Run

# The lines that hold for one shard only. The merged run gets its own.
_OF_ONE_SHARD = (Planned, Resumed, Finished, Linked, Waived, LeftOut)
_ABOUT_DISABLED = {template.code: template for template in (testing.DISABLED_NOW_PASS, testing.DISABLED_NAME_NO_TEST)}


def merge(shards: Sequence[Run], results: Results, command: str) -> Run:
    """Record a new run that holds the results and logs of all the shards."""
    plans = [_plan_of(shard) for shard in shards]
    for shard, plan in zip(shards, plans, strict=True):
        if difference := _difference(shards[0], plans[0], shard, plan):
            raise UsageError(
                "{folder} and {other_folder} ran different {difference}. Run the shards again.",
                folder=shards[0].folder,
                other_folder=shard.folder,
                difference=difference,
            )
    _require_each_file_once(shards, plans)

    first = shards[0].header
    recorder = Recorder.start(
        results,
        origin="merge",
        columns=first.columns,
        suites=first.suites,
        matrix=first.matrix,
        selection=replace(first.selection, shard=None),
        config=first.config,
        config_digest=first.config_digest,
        command=command,
    )
    with recorder:
        recorder.emit([_whole_plan(plans), *_gaps(shards), *_gaps_in_shared_files(shards, plans[0])])
        for shard in shards:
            _take_over(shard, recorder)
        if found := findings.of_shards(shard.folder for shard in shards):
            findings.write(recorder.run.folder, found)
        recorder.finish()
    return recorder.run


def _take_over(shard: Run, recorder: Recorder) -> None:
    """Copy a shard's events, its logs, and the lists that `--disabled-only` wrote."""
    # Every shard names its lists alike, and they speak only of its own files, so each keeps a folder of its own.
    own_lists = f"disabled/{shard.header.id}"
    events: list[Event] = []
    for event in journal.read_events(shard.folder):
        if isinstance(event, Notice) and event.code in _ABOUT_DISABLED and event.values:
            file = f"{own_lists}/{event.env}.json"
            events.append(Notice.of(_ABOUT_DISABLED[event.code](count=event.values["count"], file=file), event.env))
        elif not isinstance(event, _OF_ONE_SHARD):
            events.append(event)
    recorder.emit([*events, *(LeftOut(*state.unit.key) for state in shard.left_out)])
    for source, target in (("logs", "logs"), ("disabled", own_lists)):
        if (shard.folder / source).is_dir():
            shutil.copytree(shard.folder / source, recorder.run.folder / target, dirs_exist_ok=True)


def _plan_of(shard: Run) -> Planned:
    if shard.header.origin == "import":
        raise UsageError(
            "{folder} was imported, so it cannot be merged. Import all the files in one command instead.",
            folder=shard.folder,
        )
    if shard.plan is None:
        raise UsageError("{folder} ended before it had a plan. Run that shard again.", folder=shard.folder)
    return shard.plan


def _difference(first: Run, first_plan: Planned, other: Run, other_plan: Planned) -> str:
    """Name what keeps two runs from being shards of one plan, if anything does."""
    for env, column in first.header.columns.items():
        other_device = other.header.columns.get(env, column).device
        if other_device != column.device:
            return for_reader(
                "devices for {env} ({device} and {other_device})",
                env=env,
                device=column.device,
                other_device=other_device,
            )
    if first_plan.digest == other_plan.digest:
        return "" if first_plan.shared == other_plan.shared else for_reader("divisions of the files (N or --durations)")
    moved = {name for _, name, _, _ in _contents(first_plan) ^ _contents(other_plan)}
    if moved:
        return for_reader("commits or contents of {names}", names=", ".join(sorted(moved)))
    return for_reader("plans (environments, devices or suites)")


def _contents(plan: Planned) -> set[tuple[str, str, str, str]]:
    return {(source.env, source.name, source.commit, source.digest) for source in plan.sources}


def _require_each_file_once(shards: Sequence[Run], plans: Sequence[Planned]) -> None:
    seen: set[Key] = set()
    shared = dict(plans[0].shared)
    for shard, plan in zip(shards, plans, strict=True):
        number, _ = shard.header.selection.shard or (1, 1)
        for unit in plan.units:
            if shared.get(unit.key, number) != number:
                continue
            if unit.key in seen:
                raise UsageError(
                    "{file} on {env} is in two of the runs. "
                    "Name each shard once, and give all shards the same N and --durations.",
                    file=unit.file,
                    env=unit.env,
                )
            seen.add(unit.key)


def _whole_plan(plans: Sequence[Planned]) -> Planned:
    # A source counts as committed only if it was on every host.
    sources: dict[tuple[str, str], SourceRecord] = {}
    for plan in plans:
        for source in plan.sources:
            if (source.env, source.name) not in sources or not source.committed:
                sources[source.env, source.name] = source
    units = sorted(plans[0].units + plans[0].other_shards, key=lambda unit: unit.key)
    return replace(plans[0], units=units, other_shards=[], shared=[], sources=list(sources.values()))


def _gaps(shards: Sequence[Run]) -> Iterator[Notice]:
    numbers = [shard.header.selection.shard or (1, 1) for shard in shards]
    _, count = numbers[0]
    for number in range(1, count + 1):
        if (number, count) not in numbers:
            yield Notice.of(messages.SHARD_MISSING(number=number, count=count), problem=True)
    for shard in shards:
        if not shard.finished:
            yield Notice.of(messages.SHARD_UNFINISHED(run=shard.header.id), problem=True)


def _gaps_in_shared_files(shards: Sequence[Run], plan: Planned) -> Iterator[Notice]:
    """Yield a problem for each file whose slices may not add up to all its tests."""
    for key, _ in plan.shared:
        env, _, file = key
        states = [shard.files[key] for shard in shards]
        digests = {collection.digest for state in states for collection in state.collections}
        if len(digests) > 1:
            yield Notice.of(testing.UNSTABLE_IDS(file=file), env, problem=True)
        elif digests and not all(state.complete or state.left_out for state in states):
            yield Notice.of(messages.SLICE_MISSING(file=file), env, problem=True)
