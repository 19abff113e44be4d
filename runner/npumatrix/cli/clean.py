import click

from npumatrix.base.cache import Cache
from npumatrix.cli import common
from npumatrix.contribute import clean
from npumatrix.messages.planning import listed
from npumatrix.report import terminal


@click.command("clean")
@click.option("--yes", is_flag=True, help="Delete what is listed, except what a run is using.")
@click.option("--images", is_flag=True, help="Also include the Docker images of the environments.")
@click.option(
    "--workspaces", is_flag=True, help="Also include the editable copies that `shell` made, with any edits in them."
)
def command(yes: bool, images: bool, workspaces: bool) -> None:
    """Free disk space.

    This lists what is in the cache, and the containers that earlier runs left behind. It deletes them only with --yes.
    """
    rows = []
    with Cache() as cache:
        for item in clean.find(cache, images=images, workspaces=workspaces):
            outcome = ""
            if yes:
                outcome = "freed" if item.free() else "in use"
            rows.append((item.kind, item.name, f"{item.bytes >> 20} MB", outcome))
        if others := clean.left_alone(cache):
            common.say(f"Left alone in {cache.root}, since npumatrix's mark is not on them: {listed(others)}")
    if not rows:
        common.show(f"Nothing to free in {cache.root}.")
        return
    common.show(terminal.grid(rows, ("Kind", "Name", "Size", "")))
    if yes:
        common.show("The large files of venvs are also in uv's cache. Run `uv cache clean` to free that space too.")
    else:
        common.show("Nothing was deleted. Pass --yes to delete these.")
