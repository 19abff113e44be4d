from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click

from npumatrix import tools
from npumatrix.cache import Cache
from npumatrix.cli import common
from npumatrix.contribute import workspace
from npumatrix.envs import docker_engine, venv
from npumatrix.errors import SetupError
from npumatrix.report import terminal


class _Item(NamedTuple):
    kind: str
    name: str
    size: int
    # Returns whether it went.
    remove: Callable[[], bool]


@click.command("clean")
@click.option("--yes", is_flag=True, help="Free what is listed, except what a run is using.")
@click.option("--images", is_flag=True, help="Include the pairs' Docker images.")
@click.option("--workspaces", is_flag=True, help="Include the trees edited through `shell`.")
def command(yes: bool, images: bool, workspaces: bool) -> None:
    """List the cache and abandoned containers, and with --yes free them."""
    with Cache() as cache:
        items = list(_cached(cache, workspaces))
        with suppress(SetupError), docker_engine.explaining("asking Docker"):
            items += _in_docker(images)
        rows = [
            (i.kind, i.name, f"{i.size >> 20} MB", ("freed" if i.remove() else "in use") if yes else "") for i in items
        ]
    common.show(terminal.grid(rows, ("Kind", "Name", "Size", "")) if rows else f"Nothing to free in {cache.root}.")
    if rows:
        common.show(
            "Venvs share their files with uv's cache: see `uv cache clean`." if yes else "Pass --yes to free these."
        )


def _cached(cache: Cache, workspaces: bool) -> Iterator[_Item]:
    for kind in (venv.KIND, "trees", "git", "scratch", *([workspace.KIND] if workspaces else [])):
        for path in sorted((cache.root / kind).glob("*")):
            yield _Item(kind, path.name, _size(path), partial(cache.discard, path))


def _size(path: Path) -> int:
    return int(tools.run(["du", "-sk", path]).stdout.partition("\t")[0] or 0) << 10


def _in_docker(images: bool) -> Iterator[_Item]:
    client = docker_engine.connect()

    def removing(remove: Callable[[], object]) -> bool:
        with suppress(SetupError), docker_engine.explaining("removing"):
            remove()
            return True
        return False

    for container in docker_engine.abandoned(client):
        yield _Item("container", str(container.name), 0, partial(removing, partial(container.remove, force=True)))
    for image in client.images.list(docker_engine.IMAGE) if images else ():
        yield _Item(
            "image", image.tags[0], image.attrs["Size"], partial(removing, partial(client.images.remove, image.tags[0]))
        )
