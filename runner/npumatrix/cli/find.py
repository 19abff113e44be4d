from collections.abc import Collection, Sequence
from pathlib import Path

import click

from npumatrix.base.cache import Cache
from npumatrix.base.errors import Exit, SetupError, UsageError, require_known
from npumatrix.cli import common, overrides
from npumatrix.config.names import is_api_name
from npumatrix.config.overrides import with_overrides
from npumatrix.contribute import usage
from npumatrix.plan.trees.checkouts import Checkouts
from npumatrix.report import terminal


@click.command("find")
@click.argument("api", shell_complete=common.complete_api)
@common.config_option
@common.envs_option
@click.option(
    "--source",
    "sources",
    multiple=True,
    metavar="NAME[=REPO]",
    shell_complete=common.completing(lambda config: config.source),
    help=(
        "NAME searches only this source. NAME=REPO takes the source from another repository, such as a mirror. "
        "Can be repeated."
    ),
)
@overrides.ref_option
def command(
    api: str, config_file: Path | None, envs: tuple[str, ...], sources: tuple[str, ...], refs: overrides.Pairs
) -> int:
    """Find the tests that use an API.

    This searches the sources of each version, and shows whether a patch adapts each test. API is a full name, such as
    torch.Generator.clone_state.
    """
    if "." not in api or not is_api_name(api):
        raise UsageError('"{api}" is not a full name. Write one like torch.Generator.clone_state.', api=api)
    only = [source for source in sources if "=" not in source]
    config = with_overrides(common.load_config(config_file, or_default=True), _replacements(sources), refs)
    require_known("environment", envs, config.env, "--env")
    require_known("source", only, config.source, "--source")
    status = Exit.GOOD
    with Cache(common.say) as cache:
        checkouts = Checkouts.for_contributor(config, cache)
        for env in envs or config.env:
            if not _search(api, checkouts, env, only or list(config.source)):
                status = Exit.INCOMPLETE
    return status


def _replacements(sources: Sequence[str]) -> overrides.Pairs:
    context = click.get_current_context()
    option = next(parameter for parameter in context.command.params if parameter.name == "sources")
    return overrides.parse_sources(context, option, tuple(source for source in sources if "=" in source))


def _search(api: str, checkouts: Checkouts, env: str, sources: Sequence[str]) -> bool:
    """Show an API's uses in one environment, and return whether every source could be searched."""
    config = checkouts.config
    uses: dict[str, list[usage.Use]] = {}
    for source in sources:
        try:
            patches = checkouts.patches(config.patch_sets_in(env), source, env)
            uses[source] = list(usage.find(api, checkouts.source(source, env), patches))
        except SetupError as error:
            common.say(f"{env}: source {source} was not searched: {error}")
    is_complete = uses.keys() == set(sources)
    common.show(f"{env}: {_advice(uses, {patches.to for patches in config.patches.values()}, is_complete)}")

    rows = []
    for source, found in uses.items():
        for use in found:
            match = "exact" if use.certain else "by name"
            rows.append((source, f"{use.file}:{use.line}", use.test, match, use.coverage or "none"))
    common.show(terminal.grid(rows, ("Source", "Line", "Test", "Match", "Patch")) + "\n" if rows else "")
    return is_complete


def _advice(uses: dict[str, list[usage.Use]], upstream: Collection[str], is_complete: bool) -> str:
    """Say what to do next. `upstream` names the sources whose tests need a patch to run on the NPU."""
    for source, found in uses.items():
        if any(source not in upstream or use.is_patched for use in found):
            return "it has tests of its own or patched ones. Run them, and check their proof in the table."
    if any(uses.values()):
        return "only unpatched upstream tests use it. Adapt one with a patch."
    if is_complete:
        return "no test uses it. Write a new one."
    return "no test uses it in what could be searched, but the search was incomplete."
