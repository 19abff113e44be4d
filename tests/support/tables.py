"""Runs made in memory, for testing links, cells and reports without running a test."""

from pathlib import Path

from npumatrix.store import events
from npumatrix.store.events import Call, Result
from npumatrix.store.run import Run
from npumatrix.verdict.cells.table import Table

FILE = "test_a.py"
ON_DEVICE = Call(direct=True, returned_on=("device",))


def call(returned="", raised="", direct=True, **facts):
    """A call that returned, and raised, in the places named by some words."""
    return Call(direct=direct, returned_on=tuple(returned.split()), raised_on=tuple(raised.split()), **facts)


def result(name, outcome="passed", calls=None, *, env="one", file=FILE, **facts):
    """`calls` is a dictionary, or the APIs that worked on the device. An empty `name` makes it the file's result."""
    if isinstance(calls, list):
        calls = dict.fromkeys(calls, ON_DEVICE)
    return Result(env, "main", file, f"{file}::{name}" if name else file, outcome, calls=calls, **facts)


def run_of(results, *, device="npu", envs=("one",), subjects=None, surface=None, sources=(), more=(), **suite):
    """A finished run of one suite, which `suite` describes. `subjects` has those of each test function."""
    plan = events.SuitePlan(envs, **{"observe": True} | suite)
    columns = dict.fromkeys(envs, events.Column(device))
    header = events.Started(1, "id", "time", "tool", "run", columns, {"main": plan}, envs, config="matrix.toml")
    keys = list(dict.fromkeys((test.env, test.suite, test.file) for test in results))
    by_test = tuple((test, tuple(names.split())) for test, names in (subjects or {}).items())
    apis = tuple(" ".join((subjects or {}).values()).split())
    units = [events.Unit(*key, subjects=apis, subjects_by_test=by_test) for key in keys]
    run = Run(Path("results/id"), header)
    run.apply(events.Planned("digest", units, sources=list(sources), surface=surface or {}))
    for event in [*results, *(events.Ended(*key, 0.0) for key in keys), *more, events.Finished("time")]:
        run.apply(event)
    return run


def table_of(results, **options):
    return Table(run_of(results, **options))
