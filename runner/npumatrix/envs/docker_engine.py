"""The Docker engine: containers that carry their owner's name, and never outlive it for long."""

import grp
import os
import platform
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import docker
from docker.errors import DockerException
from docker.models.containers import Container
from docker.types import Mount
from requests import RequestException

from npumatrix import stopping, tools
from npumatrix.ascend.host import driver_folder, host_path
from npumatrix.ascend.smi import Chip
from npumatrix.errors import SetupError

OWNER = "npumatrix.owner"
IMAGE = "npumatrix"
_MANAGEMENT_DEVICES = ("/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc")
_DRIVER_FILES = ("/usr/local/dcmi", "/usr/local/bin/npu-smi", "/usr/local/sbin/npu-smi", "/etc/ascend_install.info")


@contextmanager
def explaining(what: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, RequestException) as error:
        raise SetupError(f"{what}: {getattr(error, 'explanation', None) or error}") from None


def connect() -> docker.DockerClient:
    with explaining('no Docker engine answers. Start one, join the docker group, or use isolation = "venv"'):
        client = docker.from_env(timeout=3600, max_pool_size=64)
        client.ping()
    return client


def create(client: docker.DockerClient, image: str, command: Sequence[str], **options: Any) -> Container:
    """The image's entrypoint is bypassed, since CANN is sourced by the same code as on the host."""
    return client.containers.create(
        image,
        list(command[1:]),
        entrypoint=[command[0]],
        labels={OWNER: _owner(os.getpid())},
        user=f"{os.getuid()}:{os.getgid()}",
        network_mode="host",
        init=True,
        use_config_proxy=False,
        **options,
    )


def remove(container: Container) -> None:
    with suppress(DockerException, RequestException):
        container.remove(force=True)


@contextmanager
def idle(client: docker.DockerClient, image: str, mounts: Sequence[Mount] = ()) -> Iterator[Container]:
    """A container to `execute` in. What it is handed that way stays out of any image committed from it."""
    container = create(client, image, ["sleep", "86400"], mounts=list(mounts))
    try:
        container.start()
        yield container
    finally:
        remove(container)


def execute(container: Container, command: Sequence[str], variables: Mapping[str, str] | None = None) -> tools.Output:
    with stopping.on_stop(lambda: remove(container)):
        status, streams = container.exec_run(list(command), environment=dict(variables or {}), demux=True)
    stopping.check_not_stopping()
    stdout, stderr = ((stream or b"").decode(errors="replace") for stream in streams)  # type: ignore[union-attr]
    return tools.Output(status or 0, stdout, stderr)


def bind(paths: Iterable[Path], *, read_only: bool) -> list[Mount]:
    return [Mount(str(path), str(path), "bind", read_only) for path in dict.fromkeys(paths) if path.exists()]


def driver_mounts() -> list[Mount]:
    own = [driver_folder() / "lib64", driver_folder() / "version.info", *map(host_path, _DRIVER_FILES)]
    return [Mount(f"/{path.relative_to(host_path('/'))}", str(path), "bind", True) for path in own if path.exists()]


def chip_options(chips: Sequence[Chip]) -> dict[str, Any]:
    """Devices are passed by hand even where Ascend Docker Runtime is installed, so there is one path to trust."""
    nodes = [f"/dev/davinci{chip.physical}" for chip in chips]
    if absent := [node for node in nodes if not host_path(node).exists()]:
        raise SetupError(f"npu-smi lists a chip whose device {absent[0]} does not exist. Check the driver.")
    nodes += [node for node in _MANAGEMENT_DEVICES if host_path(node).exists()]
    groups = {host_path(node).stat().st_gid for node in nodes}
    with suppress(KeyError):
        groups.add(grp.getgrnam("HwHiAiUser").gr_gid)
    return {"devices": [f"{host_path(node)}:{node}:rwm" for node in nodes], "group_add": list(map(str, groups))}


def abandoned(client: docker.DockerClient) -> list[Container]:
    """Containers whose runner, on this host, is dead."""
    found = []
    for container in client.containers.list(all=True, filters={"label": OWNER}, ignore_removed=True):
        place, _, pid = container.labels[OWNER].rpartition(" since ")[0].rpartition(" pid ")
        if place == _place() and container.labels[OWNER] != _owner(int(pid)):
            found.append(container)
    return found


def _place() -> str:
    return f"{platform.node()} {os.readlink('/proc/self/ns/pid')}"


def _owner(pid: int) -> str:
    """Includes the process's start time, because pids are reused."""
    with suppress(OSError):
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        if state != "Z":
            return f"{_place()} pid {pid} since {fields[18]}"
    return ""
