import click

from npumatrix.cache import Cache
from npumatrix.cli import common
from npumatrix.contribute import clean
from npumatrix.report import terminal


@click.command("clean")
@click.option("--yes", is_flag=True, help="Free what is listed, except what a run is using.")
@click.option("--images", is_flag=True, help="Include the pairs' Docker images.")
@click.option("--workspaces", is_flag=True, help="Include the trees edited through `shell`.")
def command(yes: bool, images: bool, workspaces: bool) -> None:
    """List the cache and abandoned containers, and with --yes free them."""
    rows = []
    with Cache() as cache:
        for item in clean.find(cache, images=images, workspaces=workspaces):
            outcome = ""
            if yes:
                outcome = "freed" if item.free() else "in use"
            rows.append((item.kind, item.name, f"{item.bytes >> 20} MB", outcome))
    if not rows:
        common.show(f"Nothing to free in {cache.root}.")
        return
    common.show(terminal.grid(rows, ("Kind", "Name", "Size", "")))
    if yes:
        common.show("Venvs share their large files with uv's cache: see `uv cache clean`.")
    else:
        common.show("Pass --yes to free these.")
