from pathlib import Path

import click

from npumatrix.base.language import for_reader
from npumatrix.cli import common
from npumatrix.config import starter


@click.command("init")
@click.argument("folder", type=common.FOLDER, default=".")
@click.option(
    "--latest",
    is_flag=True,
    help="Use the recent releases of torch_npu, up to 2.14.0, instead of the five default pairs.",
)
def command(folder: Path, latest: bool) -> None:
    """Create the files of a new project.

    This writes matrix.toml, release.toml, nightly.toml, their schema and the bundled test suites into FOLDER, which is
    the current folder by default. It never overwrites a file.
    """
    written = starter.write(folder, latest=latest)
    common.show(
        for_reader(
            "Wrote {names}. Next, run `npumatrix run` in that folder.",
            names=", ".join(str(folder / name) for name in written),
        )
    )
