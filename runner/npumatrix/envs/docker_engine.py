"""The Docker engine: containers that carry their owner's name, and never outlive it for long."""

import logging
import os
import platform
import re
import secrets
import shlex
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import docker
import psutil
from docker.errors import DockerException, ImageNotFound
from docker.models.containers import Container
from docker.models.images import Image
from docker.types import Mount
from requests import RequestException

from npumatrix import devices
from npumatrix.base import stopping, tools
from npumatrix.base.errors import SetupError
from npumatrix.devices import ContainerAccess
from npumatrix.messages import devices as messages

# The label that names a container's runner, and the repository of our images.
OWNER = "npumatrix.owner"
IMAGE = "npumatrix"
# The label that says what an image was built from.
STAMP = "npumatrix.stamp"
_OWN_TAG = re.compile(rf"{IMAGE}:.+-[0-9a-f]{{12}}")
_CONTAINER_PREFIX = "npumatrix-"
_OWNER_LABEL = re.compile(r"(?P<place>.*) pid (?P<pid>\d+) since (?P<started>\d+)")

log = logging.getLogger(__name__)


@contextmanager
def explaining(what: str) -> Iterator[None]:
    """Turn the engine's errors into a SetupError that starts with `what`."""
    try:
        yield
    except (DockerException, RequestException) as error:
        raise SetupError(
            messages.DOCKER_FAILED(what=what, error=getattr(error, "explanation", None) or error)
        ) from None


def connect() -> docker.DockerClient:
    with explaining('no Docker engine answers. Start one, join the docker group, or use isolation = "venv"'):
        client = docker.from_env(timeout=3600, max_pool_size=64)
        client.ping()
    return client


def create(client: docker.DockerClient, image: str, command: Sequence[str], **options: Any) -> Container:
    """Create a container. The image's entrypoint is bypassed, since CANN is sourced by the same code as on the host."""
    container = client.containers.create(
        image,
        list(command[1:]),
        entrypoint=[command[0]],
        name=_CONTAINER_PREFIX + secrets.token_hex(8),
        labels={OWNER: _this_owner()},
        user=f"{os.getuid()}:{os.getgid()}",
        network_mode="host",
        init=True,
        use_config_proxy=False,
        **options,
    )
    log.debug("created container %s from %.19s: %s", container.short_id, image, shlex.join(command))
    return container


def remove(container: Container) -> None:
    with suppress(DockerException, RequestException):
        container.remove(force=True)
        log.debug("removed container %s", container.short_id)


@contextmanager
def idle(client: docker.DockerClient, image: str, mounts: Sequence[Mount] = ()) -> Iterator[Container]:
    """Give a container to `execute` in. What it is handed that way stays out of any image committed from it."""
    container = create(client, image, ["sleep", "86400"], mounts=list(mounts))
    try:
        container.start()
        yield container
    finally:
        remove(container)


def execute(container: Container, command: Sequence[str], variables: Mapping[str, str] | None = None) -> tools.Output:
    """Run a command in an idle container."""
    started = time.monotonic()
    with stopping.on_stop(lambda: remove(container)):
        status, streams = container.exec_run(list(command), environment=dict(variables or {}), demux=True)
    seconds = time.monotonic() - started
    log.debug("status %s after %.2f s in container %s: %s", status, seconds, container.short_id, shlex.join(command))
    stopping.check_not_stopping()
    stdout, stderr = ((stream or b"").decode(errors="replace") for stream in streams)  # type: ignore[union-attr]
    return tools.Output(status or 0, stdout, stderr)


def bind(paths: Iterable[Path], *, read_only: bool) -> list[Mount]:
    """Return mounts that show these of the host's paths at the same place, where they exist."""
    return [Mount(str(path), str(path), "bind", read_only) for path in dict.fromkeys(paths) if path.exists()]


def access_mounts(access: ContainerAccess) -> list[Mount]:
    return [Mount(inside, str(path), "bind", read_only=True) for inside, path in access.mounts.items()]


def access_options(access: ContainerAccess) -> dict[str, list[str]]:
    """Return the options of `create` that hand over device nodes."""
    nodes = [f"{node}:{inside}:rwm" for inside, node in access.nodes.items()]
    return {"devices": nodes, "group_add": list(map(str, access.groups))}


def driver_mounts() -> list[Mount]:
    """Return the mounts of the Ascend driver's files."""
    return access_mounts(devices.NPU.container_access(None, ()))


def own_tag(image: Image) -> str:
    """Return the tag that we gave an image, or nothing. Any other tag, and any image without a stamp, is the user's."""
    if STAMP not in image.labels:
        return ""
    return next(filter(_OWN_TAG.fullmatch, image.tags), "")


def own_images(client: docker.DockerClient) -> list[Image]:
    """Return our images. Unlike `client.images.list`, it leaves out one that another run removes meanwhile."""
    found = []
    for listed in client.api.images(IMAGE):
        with suppress(ImageNotFound):
            image = client.images.get(listed["Id"])
            # Removing an image takes its tag first, and leaves the rest for as long as another is built on it.
            if own_tag(image):
                found.append(image)
    return found


def abandoned(client: docker.DockerClient) -> list[Container]:
    """Return the containers whose runner, on this host, is dead."""
    found = []
    for container in client.containers.list(all=True, filters={"label": OWNER}, ignore_removed=True):
        # A user's container inherits the label from an image that was committed from one of ours.
        if not str(container.name).startswith(_CONTAINER_PREFIX):
            continue
        owner = _OWNER_LABEL.fullmatch(container.labels[OWNER])
        if owner and owner["place"] == _place() and not _is_alive(int(owner["pid"]), int(owner["started"])):
            found.append(container)
    return found


def _place() -> str:
    """Return a name for the space in which this process's id means something."""
    return f"{platform.node()} {os.readlink('/proc/self/ns/pid')}"


def _this_owner() -> str:
    return f"{_place()} pid {os.getpid()} since {_start_tick(psutil.Process())}"


def _start_tick(process: psutil.Process) -> int:
    """Return when a process started, in clock ticks since boot. It tells apart processes that had the same id."""
    return round((process.create_time() - psutil.boot_time()) * os.sysconf("SC_CLK_TCK"))


def _is_alive(pid: int, started: int) -> bool:
    try:
        process = psutil.Process(pid)
        # psutil works from the time of boot, which the kernel gives in whole seconds and moves with the clock.
        is_the_same = abs(_start_tick(process) - started) <= 2 * os.sysconf("SC_CLK_TCK")
        return is_the_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
