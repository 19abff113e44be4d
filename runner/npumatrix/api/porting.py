"""Runs a ported change in each version, before and after, and writes the text of each pull request."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from npumatrix.api import running
from npumatrix.api.reading import RunReport
from npumatrix.api.request import RunRequest
from npumatrix.base import files, language
from npumatrix.base.cache import Cache
from npumatrix.base.errors import NpumatrixError
from npumatrix.config.overrides import with_overrides
from npumatrix.contribute.porting.change import CommitRange
from npumatrix.contribute.porting.versions import PortedVersion
from npumatrix.plan import local_work
from npumatrix.plan.scope import Scope
from npumatrix.plan.trees.checkouts import Checkouts
from npumatrix.report import pull_request
from npumatrix.store.attachments import PullRequest, PullRequests
from npumatrix.store.events import Port, Selection
from npumatrix.store.run import Run
from npumatrix.support_docs.checking import check as docs_check
from npumatrix.support_docs.checking import evidence
from npumatrix.verdict.cells.table import Table

_TEMPLATE = ".gitcode/PULL_REQUEST_TEMPLATE.md"


def try_out(
    request: RunRequest, source: str, versions: Sequence[PortedVersion], listener: running.Listener
) -> RunReport | None:
    """Run the tests that a change to a source touches, without it and then with it. None if it touches no test."""
    ports, undoing = [], []
    for version in versions:
        if change := version.change:
            ports.append(Port(version.env, source, str(change.repository.folder), change.base, change.head))
            # The tests that undoing the change would touch are the same ones, as they were.
            undoing.append(Port(version.env, source, str(change.repository.folder), change.head, change.base))
    after = _request_for(request, ports)
    if after is None:
        return None
    before = _request_for(request, undoing)
    before_id = ""
    if before:
        listener.say(language.for_reader("Running the touched tests without the change."))
        before_id = running.carry_out(before, listener).id
        listener.say(language.for_reader("Running them with the change."))
    report = running.carry_out(after, listener)
    descriptions = {version.env: _describe(version.change, version.ref) for version in versions if version.change}
    PullRequests(descriptions, before_id).store(report.folder)
    _check_docs(report.stored, after, listener)
    return report


def write_texts(report: RunReport) -> dict[str, Path]:
    """Write each version's pull request text into the run's folder."""
    written = {}
    for env in report.table.envs:
        written[env] = report.folder / "pull-requests" / f"{env}.md"
        table = Table(report.stored.only([env]))
        files.write(written[env], pull_request.render(table, language.chosen(default=pull_request.LANGUAGE)))
    return written


def _request_for(request: RunRequest, ports: Sequence[Port]) -> RunRequest | None:
    """Return a request for the tests that some ports touch, or None if there are none."""

    def selection(chosen: Sequence[Port]) -> Selection:
        envs = tuple(port.env for port in chosen)
        return msgspec.structs.replace(request.selection, envs=envs, ports=tuple(chosen))

    scope = Scope.of(request.matrix, selection(ports))
    local_work.focus(scope)
    with_tests = {env for env, _ in scope.pairs()}
    if not with_tests:
        return None
    return dataclasses.replace(request, selection=selection([port for port in ports if port.env in with_tests]))


def _describe(change: CommitRange, ref: str) -> PullRequest:
    template = change.repository.read(change.base, _TEMPLATE) or b""
    paths = [edit.path for edit in change.edits]
    return PullRequest(change.base, change.message_for(ref), paths, os.fsdecode(template), change.is_committed)


def _check_docs(run: Run, request: RunRequest, listener: running.Listener) -> None:
    config = with_overrides(request.matrix, request.selection.sources)
    try:
        with Cache(listener.say) as cache:
            location = docs_check.locate(config, None, None)
            checkouts = Checkouts(location.config, cache)
            comparison = docs_check.check(
                evidence.columns_of_run(run, config),
                lambda env: checkouts.source(location.source, env).root / location.folder,
            )
    except NpumatrixError as error:
        listener.say(language.for_reader("The support docs were not checked: {cause}", cause=error))
    else:
        comparison.by_version.store(run.folder)
