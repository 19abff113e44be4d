from pathlib import Path

import click

from npumatrix.cli import common
from npumatrix.config import starter


@click.command("init")
@click.argument("folder", type=common.FOLDER, default=".")
@click.option(
    "--latest", is_flag=True, help="Use today's releases of torch_npu, up to 2.14.0, instead of the five default pairs."
)
def command(folder: Path, latest: bool) -> None:
    """Write a starting matrix.toml, a nightly.toml and the bundled suites. Nothing is overwritten."""
    written = starter.write(folder, latest=latest)
    common.show(f"Wrote {', '.join(str(folder / name) for name in written)}. Start with `npumatrix run` there.")
