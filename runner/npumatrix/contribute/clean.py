"""Finding what can be freed: the cache's entries, abandoned containers, and images."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from npumatrix.base import tools
from npumatrix.base.cache import DISPOSABLE_KINDS, Cache
from npumatrix.base.errors import SetupError
from npumatrix.contribute import workspace
from npumatrix.envs import docker_engine


@dataclass(frozen=True)
class Freeable:
    kind: str
    name: str
    bytes: int
    # Returns whether it went. What a run is using stays.
    free: Callable[[], bool]


def find(cache: Cache, *, images: bool, workspaces: bool) -> list[Freeable]:
    """Return what can be freed. Docker's part is left out where no engine answers."""
    kinds = list(DISPOSABLE_KINDS)
    if workspaces:
        kinds.append(workspace.KIND)
    items = []
    for kind in kinds:
        for path in cache.entries(kind):
            items.append(Freeable(kind, path.name, _size(path), partial(cache.discard, path)))
    with suppress(SetupError), docker_engine.explaining("asking Docker"):
        items.extend(_in_docker(images))
    return items


def left_alone(cache: Cache) -> list[str]:
    """Return what lies among the cache's entries, but is not known to be npumatrix's."""
    found = []
    for kind in (*DISPOSABLE_KINDS, workspace.KIND):
        others = set((cache.root / kind).glob("*")).difference(cache.entries(kind))
        found += sorted(f"{kind}/{path.name}" for path in others)
    return found


def _size(path: Path) -> int:
    kilobytes, _, _ = tools.run(["du", "-sk", path]).stdout.partition("\t")
    return int(kilobytes or 0) << 10


def _in_docker(images: bool) -> Iterator[Freeable]:
    client = docker_engine.connect()
    for container in docker_engine.abandoned(client):
        yield Freeable("container", str(container.name), 0, partial(_succeeds, partial(container.remove, force=True)))
    if images:
        for image in docker_engine.own_images(client):
            tag = docker_engine.own_tag(image)
            yield Freeable("image", tag, image.attrs["Size"], partial(_succeeds, partial(client.images.remove, tag)))


def _succeeds(remove: Callable[[], object]) -> bool:
    with suppress(SetupError), docker_engine.explaining("removing"):
        remove()
        return True
    return False
