"""Choosing the earlier run that a new one is compared with."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING

from npumatrix.base.errors import UsageError
from npumatrix.store.events import Started
from npumatrix.store.results import Results, header_if_readable
from npumatrix.store.run import Run
from npumatrix.store.stored_run import open_run
from npumatrix.verdict import status

if TYPE_CHECKING:
    from npumatrix.verdict.waivers.waivers_file import Waiver

# A journal may hold a million results, so a folder of broken nights is not read to its end.
_MOST_RUNS_READ = 10


def previous(new: Run, results: Results, waivers: Sequence["Waiver"] = ()) -> tuple[Run, bool]:
    """Return the last complete run before `new` that is comparable with it, and True.

    If there is none, return the best that there is, and False: the last comparable run that finished, or else the last
    run of its matrix.
    """
    headers = {folder: header_if_readable(folder) for folder in results.before(new.folder)}
    earlier = {folder: header for folder, header in headers.items() if header and _may_share_matrix(header, new.header)}
    if not earlier:
        raise UsageError(
            "{root} holds no run before {run} that is of the same matrix.", root=results.root, run=new.header.id
        )
    comparable = [folder for folder, header in earlier.items() if is_comparable(header, new.header)]
    last_finished = None
    for number, folder in enumerate(reversed(comparable), 1):
        run = open_run(folder)
        if run.finished and not _lost_tests_to_variables(run, new) and not _lost_tests_to_budget(run, new):
            if _is_complete(run, waivers):
                return run, True
            last_finished = last_finished or run
        if last_finished and number >= _MOST_RUNS_READ:
            break
    return last_finished or open_run(max(earlier)), False


def is_comparable(old: Started, new: Started) -> bool:
    """Whether an old run was meant to run all that a new one does, in the same way."""
    if not is_of_same_matrix(old, new):
        return False
    asked_before, asked = old.selection, new.selection
    if status.is_narrower(asked_before, asked) or asked_before.disabled_only != asked.disabled_only:
        return False
    if asked_before.envs and not set(new.columns) <= set(old.columns):
        return False
    # A nightly may be given another commit each night, but a trial of someone's branch is no night.
    if dict(asked_before.refs).keys() != dict(asked.refs).keys() or asked_before.overlay != asked.overlay:
        return False
    if asked_before.wheels and not asked.wheels:
        return False  # nor is a trial of a candidate wheel
    shared = old.columns.keys() & new.columns.keys()
    for env in shared:
        was, now = old.columns[env].device, new.columns[env].device
        # `auto` on a host that has lost its driver gives the CPU, and that has to show.
        fell_to_cpu = now == "cpu" and asked_before.device == asked.device
        if was != now and not fell_to_cpu:
            return False
    return bool(shared)


def is_of_same_matrix(old: Started, new: Started) -> bool:
    """Whether two runs come from files of one name. Several matrices may share a results folder, and folders move."""
    return PurePath(old.config).name == PurePath(new.config).name


def _may_share_matrix(old: Started, new: Started) -> bool:
    """An import does not say which matrix it is of."""
    return is_of_same_matrix(old, new) or not (old.config and new.config)


def _lost_tests_to_budget(old: Run, new: Run) -> bool:
    return "--budget" in set(status.filters_of(old)).difference(status.filters_of(new))


def _is_complete(run: Run, waivers: Sequence["Waiver"]) -> bool:
    """Whether a run is complete by the waivers that it had at the time, or by today's."""
    return any(status.is_complete(run, status.known(run, accepted)) for accepted in ((), waivers))


def _lost_tests_to_variables(old: Run, new: Run) -> bool:
    for env in old.header.columns.keys() & new.header.columns.keys():
        if not set(status.inherited_variables(old, env)) <= set(status.inherited_variables(new, env)):
            return True
    return False
