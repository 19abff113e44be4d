"""The options `--device`, `--source NAME=REPO` and `--ref NAME=REF`, which several commands share."""

import click

from npumatrix import devices
from npumatrix.base.language import for_reader
from npumatrix.cli import common

Pairs = tuple[tuple[str, str], ...]


def parse_refs(_: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Pairs:
    """Split each NAME=VALUE. When a name is given twice, the last value counts."""
    pairs = {}
    for written in values:
        name, _equals, value = written.partition("=")
        if not name or not value:
            raise click.BadParameter(
                for_reader(
                    '"{written}" is not of the form {metavar}. '
                    "Write it in that form, where NAME is a source of the matrix.",
                    written=written,
                    metavar=option.metavar,
                )
            )
        pairs[name] = value
    return tuple(pairs.items())


def parse_sources(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Pairs:
    """Split each NAME=REPO. A local REPO is made absolute, so that the run can be resumed from any folder."""
    from npumatrix.config.overrides import absolute

    return tuple((name, absolute(repository)) for name, repository in parse_refs(context, option, values))


_complete_name = common.completing(lambda config: [f"{name}=" for name in config.source])

device_option = click.option(
    "--device",
    type=click.Choice(devices.CHOICES),
    help="Use this device instead of the one that the matrix sets. sim is the simulator, which auto never chooses.",
)
source_option = click.option(
    "--source",
    "sources",
    multiple=True,
    metavar="NAME=REPO",
    callback=parse_sources,
    shell_complete=_complete_name,
    help="Take this source from another repository, such as a mirror or a local clone. Can be repeated.",
)
ref_option = click.option(
    "--ref",
    "refs",
    multiple=True,
    metavar="NAME=REF",
    callback=parse_refs,
    shell_complete=_complete_name,
    help="Take this source at another branch, tag or commit, in every environment. Can be repeated.",
)
