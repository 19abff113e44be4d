import click

from npumatrix.base import layout
from npumatrix.base.cache import Cache
from npumatrix.base.language import for_reader
from npumatrix.cli import common
from npumatrix.contribute import clean
from npumatrix.messages.planning import listed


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
                outcome = for_reader("freed") if item.free() else for_reader("in use")
            rows.append((item.kind, item.name, f"{item.bytes >> 20} MB", outcome))
        if others := clean.left_alone(cache):
            common.say(
                for_reader(
                    "Left alone in {root}, since npumatrix's mark is not on them: {names}",
                    root=cache.root,
                    names=listed(others),
                )
            )
    if not rows:
        common.show(for_reader("Nothing to free in {root}.", root=cache.root))
        return
    common.show(layout.grid(rows, (for_reader("Kind"), for_reader("Name"), for_reader("Size"), "")))
    if yes:
        common.show(
            for_reader("The large files of venvs are also in uv's cache. Run `uv cache clean` to free that space too.")
        )
    else:
        common.show(for_reader("Nothing was deleted. Pass --yes to delete these."))
