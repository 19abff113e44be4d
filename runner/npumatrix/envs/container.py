"""The same processes as in a venv, started in a container."""

import getpass
import os
import socket
import sys
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import docker
from docker.models.containers import Container
from docker.models.images import Image
from docker.utils.socket import STDOUT, SocketError, frames_iter

from npumatrix.base import files, tools
from npumatrix.base.cache import Cache
from npumatrix.devices import Chip, InstalledPair, Shell
from npumatrix.envs import docker_engine, images
from npumatrix.envs.base import INSIDE, Connection, Environment, Launch, cann_of
from npumatrix.envs.recipe import Recipe
from npumatrix.sources.diffs import Patch

_ERROR_CHUNKS_KEPT = 50


@dataclass(frozen=True)
class Containers(Environment):
    """An image, from which each server gets a container of its own."""

    cache: Cache
    client: docker.DockerClient
    image: Image

    confined: ClassVar[bool] = True

    def with_patches(self, patches: Sequence[Patch]) -> "Containers":
        fingerprint = {"image": self.image.id, "patches": [patch.identity for patch in patches]}
        with docker_engine.explaining("patching the image"):
            build = images.patching_with(self.client, self.image, patches)
            image = images.obtain(self.client, self.cache, f"{self.recipe.label} patched", fingerprint, build)
        return replace(self, image=image, facts=images.facts_of(image))

    def runtime_ids(self, chips: Sequence[Chip]) -> list[int]:
        # A container counts the chips that it was given from 0.
        return list(range(len(chips)))

    def connect(self, command: Sequence[str], launch: Launch) -> Connection:
        with docker_engine.explaining("starting a container"):
            container = self._create(command, launch)
            try:
                stream: Any = container.attach_socket(params={"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
                container.start()
            except BaseException:
                docker_engine.remove(container)
                raise
        connection = getattr(stream, "_sock", stream)
        connection.settimeout(None)
        errors: deque[bytes] = deque(maxlen=_ERROR_CHUNKS_KEPT)

        def lines() -> Iterator[bytes]:
            unread = b""
            with suppress(SocketError, OSError):
                for channel, data in frames_iter(stream, tty=False):
                    if channel != STDOUT:
                        errors.append(data)
                        continue
                    *whole, unread = (unread + data).split(b"\n")
                    yield from whole

        def hang_up() -> None:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_WR)

        def wait() -> str:
            docker_engine.remove(container)
            stream.close()
            return b"".join(errors).decode(errors="replace")

        return Connection(connection.sendall, lines(), hang_up, wait)

    def interact(self, command: Sequence[str], launch: Launch) -> int:
        with docker_engine.explaining("starting a container"):
            container = self._create(command, launch, tty=sys.stdin.isatty())
        try:
            # The SDK cannot hand over a terminal.
            return tools.run_on_terminal(["docker", "start", "--attach", "--interactive", str(container.id)])
        finally:
            docker_engine.remove(container)

    def _create(self, command: Sequence[str], launch: Launch, tty: bool = False) -> Container:
        # torch asks for the user's name, which the image's /etc/passwd does not hold.
        identity = {"HOME": "/tmp", "USER": _user(), "ASCEND_VISIBLE_DEVICES": "void"}
        access = self.recipe.backend.container_access(self.cann, launch.chips)
        mounts = [
            *docker_engine.bind([INSIDE], read_only=True),
            *docker_engine.bind(launch.folders, read_only=False),
            *docker_engine.access_mounts(access),
        ]
        return docker_engine.create(
            self.client,
            str(self.image.id),
            command,
            environment={**launch.variables, **identity},
            working_dir=str(launch.cwd),
            mounts=mounts,
            shm_size="16g",
            stdin_open=True,
            tty=tty,
            log_config={"type": "none"},
            **docker_engine.access_options(access),
        )


def obtain(recipe: Recipe, cache: Cache, once: tools.Once) -> Containers:
    """Reuse or build the image of a recipe."""
    client, device = once("docker", _connect_and_reap), recipe.backend
    with docker_engine.explaining(f"building the image of {recipe.name}"):
        base = once(("image", device, recipe.image), lambda: images.base_image(client, recipe.base_image(), cache.say))
        shell = _shell_in(client, base)
        installed_cann = once((device, base.id, recipe.set_env), lambda: device.installed_cann(recipe.set_env, shell))
        fingerprint = {
            **recipe.fingerprint(installed_cann, recipe.python),
            "base image": base.id,
            "Dockerfile": files.file_digest(files.shipped("images/Dockerfile"))[:12],
            "user": os.getuid(),
        }
        build = images.installing(client, cache, base, recipe, installed_cann)
        image = images.obtain(client, cache, recipe.label, fingerprint, build)
        inherited = dict(entry.split("=", 1) for entry in image.attrs["Config"]["Env"] or ())

        @contextmanager
        def copy_out(folders: Sequence[str]) -> Iterator[Path]:
            with tempfile.TemporaryDirectory(dir=cache.scratch()) as target:
                images.copy_from_site_packages(client, image, folders, Path(target))
                yield Path(target)

        pair = InstalledPair(recipe.name, copy_out, inherited, identity=image.short_id)
        cann = cann_of(recipe, pair, installed_cann, cache)
    return Containers(recipe, cann, images.VENV, fingerprint, images.facts_of(image), inherited, cache, client, image)


def _connect_and_reap() -> docker.DockerClient:
    client = docker_engine.connect()
    with docker_engine.explaining("listing containers"):
        for container in docker_engine.abandoned(client):
            docker_engine.remove(container)
    return client


def _shell_in(client: docker.DockerClient, base: Image) -> Shell:
    def run(command: list[str]) -> tools.Output:
        # Without the driver's files, set_env.sh would put CANN's stub libraries on the path.
        with docker_engine.idle(client, str(base.id), docker_engine.driver_mounts()) as container:
            return docker_engine.execute(container, command)

    return Shell(run, in_container=True)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "npumatrix"
