import signal
from pathlib import Path

import click

from npumatrix import devices
from npumatrix.base.cache import Cache
from npumatrix.cli import common, overrides
from npumatrix.config.overrides import with_overrides
from npumatrix.contribute import shell, workspace


@click.command("shell")
@click.argument("env", shell_complete=common.complete_env)
@click.argument("words", nargs=-1, metavar="[-- COMMAND...]")
@common.config_option
@click.option(
    "--suite",
    metavar="NAME",
    shell_complete=common.complete_suite,
    help="Start in an editable copy of this suite's patched source.",
)
@click.option(
    "--set",
    "patch_set",
    metavar="NAME",
    shell_complete=common.completing(lambda config: config.patches),
    help="Start in an editable copy of the source that this patch set changes, with its patches applied.",
)
@click.option(
    "--device", type=click.Choice(devices.CHOICES), help="Use this device instead of the one that the matrix sets."
)
@click.option(
    "--reset", is_flag=True, help="Discard your edits to installed packages, and to the editable copy, before starting."
)
@overrides.source_option
@overrides.ref_option
def command(
    env: str,
    words: tuple[str, ...],
    config_file: Path | None,
    suite: str | None,
    patch_set: str | None,
    device: str | None,
    reset: bool,
    sources: overrides.Pairs,
    refs: overrides.Pairs,
) -> int:
    """Open a shell in a test environment.

    The shell has what a test has in the environment ENV: CANN is set up, the patches are applied, and a chip is
    reserved. To run one command instead, give it after "--".
    """
    if suite and patch_set:
        raise click.UsageError("--suite and --set each choose where to start. Give only one of them.")
    config = with_overrides(common.load_config(config_file, or_default=True), sources, refs)
    if patch_set:
        config, suite = workspace.with_suite_for(config, patch_set)
    with Cache(common.say) as cache, shell.opened(config, cache, env, suite, device or "", reset) as opened:
        common.say(opened.description)
        # Ctrl-C is for the command.
        signal.signal(signal.SIGINT, lambda *_: None)
        return opened.run(words)
