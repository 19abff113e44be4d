from pathlib import Path

import click

from npumatrix.cache import Cache
from npumatrix.cli import common
from npumatrix.config.load import is_api_name
from npumatrix.contribute import usage
from npumatrix.errors import Exit, SetupError, UsageError, require_known
from npumatrix.plan.checkouts import Checkouts
from npumatrix.report import terminal


@click.command("find")
@click.argument("api", shell_complete=common.complete_api)
@common.config_option
@common.envs_option
@common.only_option("--source", "source", common.completing(lambda config: config.source))
def command(api: str, config_file: Path | None, envs: tuple[str, ...], sources: tuple[str, ...]) -> int:
    """List the tests that use an API in each version, and whether a patch covers them."""
    if "." not in api or not is_api_name(api):
        raise UsageError(f'"{api}" is not a full name. Write one like torch.Generator.clone_state.')
    config = common.load_config(config_file, or_default=True)
    require_known("environment", envs, config.env, "--env")
    require_known("source", sources, config.source, "--source")
    status = Exit.GOOD
    with Cache(common.say) as cache:
        materials = Checkouts.for_contributor(config, cache)
        for env in envs or config.env:
            uses: list[tuple[str, usage.Use]] = []
            complete = True
            for source in sources or config.source:
                try:
                    patches = materials.patches(config.patch_sets_in(env), source, env)
                    uses += [(source, use) for use in usage.find(api, materials.source(source, env), patches)]
                except SetupError as error:
                    common.say(f"{env}: source {source} was not searched: {error}")
                    status, complete = Exit.INCOMPLETE, False
            common.show(f"{env}: {_advice(uses, {patches.to for patches in config.patches.values()}, complete)}")
            rows = [
                (
                    source,
                    f"{use.file}:{use.line}",
                    use.test,
                    "exact" if use.certain else "by name",
                    use.coverage or "none",
                )
                for source, use in uses
            ]
            common.show(terminal.grid(rows, ("Source", "Line", "Test", "Match", "Patch")) + "\n" if rows else "")
    return status


def _advice(uses: list[tuple[str, usage.Use]], patched_sources: set[str], complete: bool) -> str:
    if not uses:
        return "no test uses it. Write a new one." if complete else "no test uses it in what could be searched."
    if any(source not in patched_sources or use.coverage.startswith(("test", "file")) for source, use in uses):
        return "it has tests of its own or patched ones. Run them, and check their proof."
    return "only unpatched upstream tests use it. Adapt one with a patch."
