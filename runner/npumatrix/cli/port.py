import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

import click

from npumatrix.api import porting
from npumatrix.api.reading import RunReport
from npumatrix.api.request import RunRequest
from npumatrix.base import language, stopping
from npumatrix.base.cache import Cache
from npumatrix.base.errors import Exit, require_known
from npumatrix.base.redaction import redactor
from npumatrix.cli import common, overrides
from npumatrix.config.overrides import with_overrides
from npumatrix.config.project import Project
from npumatrix.contribute.porting.versions import PortedVersion, Porter
from npumatrix.messages import parts
from npumatrix.messages.translation import tr
from npumatrix.plan.trees import clones
from npumatrix.plan.trees.checkouts import Checkouts
from npumatrix.report.progress import Progress
from npumatrix.store.events import Selection


@click.command("port")
@common.config_option
@common.results_option
@common.envs_option
@overrides.source_option
@overrides.device_option
@common.keyword_option
@click.option("--no-run", is_flag=True, help="Only make the branches. Run no test, and write no pull request text.")
def command(
    config_file: Path | None,
    results_folder: Path | None,
    envs: tuple[str, ...],
    sources: overrides.Pairs,
    device: str | None,
    keyword: str,
    no_run: bool,
) -> int:
    """Carry your change to the other versions, and test it there.

    Each other version gets one commit on a new local branch. The tests that the change touches then run in every
    version, before and after, and each version gets the text of its pull request. Nothing is pushed, and your files,
    index and branches stay as they are.

    The exit status is 1 if a test fails, and 3 if a conflict is left or a version could not be done.
    """
    project = Project(config_file, results_folder)
    config = with_overrides(project.load_matrix(or_default=True), sources)
    require_known("environment", envs, config.env, "--env")
    with Cache(common.say) as cache:
        porter = Porter(Checkouts(config, cache))
        versions = [porter.port_to(env) for env in config.env if env in envs or not envs]
    # The branches exist now, whatever becomes of the run.
    with language.of_reader():
        common.show(redactor()("\n".join(line for version in versions for line in _outcome(version))))
    status = Exit.INCOMPLETE if any(version.error or version.conflicts for version in versions) else Exit.GOOD
    ready = [version for version in versions if version.change and not version.conflicts]
    if no_run or not ready:
        return status

    selection = Selection(sources=sources, device=device or "", keyword=keyword, changed=clones.AUTO)
    request = RunRequest(selection, project, command=common.command_line())
    with redirect_stdout(sys.stderr), Progress() as progress, stopping.stopping_on_signals():
        report = porting.try_out(request, porter.source, ready, progress)
    return max(status, _show_results(report, ready))


def _outcome(version: PortedVersion) -> Iterator[str]:
    if version.error:
        said = tr("not ported: {cause}", cause=version.error)
    elif version.is_own:
        said = tr("your own version")
    elif version.change is None:
        said = tr("skipped, because {reasons}", reasons=parts.with_semicolons(version.left_out))
    elif version.conflicts:
        said = tr("CONFLICT on the branch {branch}", branch=version.branch)
    else:
        said = tr("ported to the branch {branch}", branch=version.branch)
    yield parts.titled(version.env, said)
    for reason in version.left_out if version.change else ():
        yield "  " + tr("Left out, because {reason}", reason=reason)
    for path in version.conflicts:
        yield "  " + tr("The markers are in {path}", path=path)
    if version.conflicts:
        yield "  " + tr("Resolve it on that branch and commit. Then come back, and run `npumatrix port` again.")


def _show_results(report: RunReport | None, versions: list[PortedVersion]) -> int:
    common.show("")
    texts = porting.write_texts(report) if report else {}
    with language.of_reader():
        for version in versions:
            if version.env in texts:
                said = tr("the text of its pull request is {file}", file=texts[version.env])
            else:
                said = tr("the change touches no test, so none was run")
            common.show(parts.titled(version.env, said))
    if report is None:
        return Exit.GOOD
    common.show("")
    return common.show_run(report)
