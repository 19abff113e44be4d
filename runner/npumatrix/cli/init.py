from pathlib import Path

import click

from npumatrix import files
from npumatrix.cli import common
from npumatrix.errors import UsageError


@click.command("init")
@click.argument("folder", type=common.FOLDER, default=".")
def command(folder: Path) -> None:
    """Write a starting matrix.toml and the bundled suites. Nothing is overwritten."""
    names = ["matrix.toml", "matrix.schema.json", *(f"suites/{name}" for name in files.walk(files.shipped("suites")))]
    contents = {folder / name: files.shipped(name).read_bytes() for name in names}
    if taken := [str(path) for path, content in contents.items() if path.exists() and path.read_bytes() != content]:
        raise UsageError(f"{', '.join(taken)}: already there. Move it away, or name another folder.")
    for path, content in contents.items():
        files.write(path, content)
    common.show(f"Wrote {folder / 'matrix.toml'} and {folder / 'suites'}. Start with `npumatrix run` there.")
