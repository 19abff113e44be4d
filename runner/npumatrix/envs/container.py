"""The same processes as in a venv, started in a container."""

import getpass
import os
import socket
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import docker
from docker.models.containers import Container
from docker.models.images import Image
from docker.utils.socket import STDOUT, SocketError, frames_iter

from npumatrix import files, tools
from npumatrix.ascend import cann as cann_module
from npumatrix.ascend.smi import Chip
from npumatrix.cache import Cache
from npumatrix.envs import docker_engine, images
from npumatrix.envs.base import INSIDE, Connection, Environment, Launch
from npumatrix.envs.recipe import Recipe
from npumatrix.sources.diffs import Patch


@dataclass(frozen=True)
class Containers(Environment):
    cache: Cache
    client: docker.DockerClient
    image: Image

    confined: ClassVar[bool] = True

    def with_patches(self, patches: Sequence[Patch]) -> "Containers":
        fingerprint = {"image": self.image.id, "patches": [patch.identity for patch in patches]}
        with docker_engine.explaining("patching the image"):
            build = images.patching_with(self.client, self.image, patches)
            image = images.obtain(self.client, self.cache, f"{self.recipe.name} patched", fingerprint, build)
        return replace(self, image=image, facts=_facts(image))

    def runtime_ids(self, chips: Sequence[Chip]) -> list[int]:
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
        errors: deque[bytes] = deque(maxlen=50)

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
        mounts = docker_engine.bind([INSIDE], read_only=True) + docker_engine.bind(launch.folders, read_only=False)
        return docker_engine.create(
            self.client,
            str(self.image.id),
            command,
            environment={**launch.variables, **identity},
            working_dir=str(launch.cwd),
            mounts=mounts + (docker_engine.driver_mounts() if launch.chips else []),
            shm_size="16g",
            stdin_open=True,
            tty=tty,
            log_config={"type": "none"},
            **(docker_engine.chip_options(launch.chips) if launch.chips else {}),
        )


def obtain(recipe: Recipe, cache: Cache, once: tools.Once) -> Containers:
    client = once("docker", _connect_and_reap)
    with docker_engine.explaining(f"building the image of {recipe.name}"):
        base = once(("image", recipe.image), lambda: images.base_image(client, recipe.image, cache.say))
        cann = None
        if recipe.device == "npu":
            cann = once(("cann", base.id, recipe.set_env), lambda: _source_cann(client, base, recipe))
        fingerprint = recipe.fingerprint(cann, recipe.python) | {
            "base image": base.id,
            "Dockerfile": files.file_digest(files.shipped("images/Dockerfile"))[:12],
            "user": os.getuid(),
        }
        image = images.obtain(
            client, cache, recipe.name, fingerprint, images.installing(client, cache, base, recipe, cann)
        )
    inherited = dict(entry.split("=", 1) for entry in image.attrs["Config"]["Env"] or ())
    return Containers(recipe, cann, images.VENV, fingerprint, _facts(image), inherited, cache, client, image)


def _connect_and_reap() -> docker.DockerClient:
    client = docker_engine.connect()
    with docker_engine.explaining("listing containers"):
        for container in docker_engine.abandoned(client):
            docker_engine.remove(container)
    return client


def _source_cann(client: docker.DockerClient, base: Image, recipe: Recipe) -> cann_module.Cann:
    # Without the driver's files the script would put CANN's stub libraries on the path.
    with docker_engine.idle(client, str(base.id), docker_engine.driver_mounts()) as container:
        return cann_module.source(
            recipe.set_env, lambda command: docker_engine.execute(container, command), in_container=True
        )


def _facts(image: Image) -> dict[str, Any]:
    return dict(images.stamp_of(image)["facts"], image=image.tags[0])


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "npumatrix"
