"""One image per pair: images/Dockerfile on the base image, with the packages committed on top."""

import io
import json
import tarfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, NotFound
from docker.models.containers import Container
from docker.models.images import Image

from npumatrix import files, tools
from npumatrix.ascend.cann import Cann
from npumatrix.cache import Cache, describe_changes
from npumatrix.envs import docker_engine, mirrors
from npumatrix.envs.base import patch_facts
from npumatrix.envs.install import install, uv_binary
from npumatrix.envs.recipe import Recipe
from npumatrix.errors import SetupError
from npumatrix.sources import patching
from npumatrix.sources.diffs import Patch, PatchError
from npumatrix.text import slug

VENV = Path("/opt/npumatrix/venv")
_STAMP = "npumatrix.stamp"
Build = Callable[[Callable[[Container, dict[str, Any]], None]], None]


def base_image(client: docker.DockerClient, name: str, say: tools.Say) -> Image:
    try:
        return client.images.get(name)
    except APIError:
        say(f"pulling {name}")
    with docker_engine.explaining(
        f"the base image {name} is not here and cannot be pulled. Load it, or change the key image"
    ):
        return client.images.pull(name)


def stamp_of(image: Image) -> dict[str, Any]:
    return dict(json.loads(image.labels.get(_STAMP, "{}")))


def obtain(client: docker.DockerClient, cache: Cache, name: str, fingerprint: dict[str, Any], build: Build) -> Image:
    """The tag is given only by the final commit, so a half-built image is never reused."""
    tag = f"{slug(name)}-{files.digest(fingerprint)[:12]}"

    def commit(container: Container, facts: dict[str, Any]) -> None:
        stamp = json.dumps({"name": name, "fingerprint": fingerprint, "facts": facts})
        container.commit(docker_engine.IMAGE, tag, conf={"Labels": {_STAMP: stamp, docker_engine.OWNER: ""}})

    with cache.exclusively(f"image-{tag}", name):
        if not client.images.list(f"{docker_engine.IMAGE}:{tag}"):
            older = [
                stamp for stamp in map(stamp_of, client.images.list(docker_engine.IMAGE)) if stamp.get("name") == name
            ]
            why = describe_changes(older[0]["fingerprint"], fingerprint) if older else "it has no image yet"
            cache.say(f"{name}: building, because {why}")
            build(commit)
    return client.images.get(f"{docker_engine.IMAGE}:{tag}")


def installing(client: docker.DockerClient, cache: Cache, base: Image, recipe: Recipe, cann: Cann | None) -> Build:
    def build(commit: Callable[[Container, dict[str, Any]], None]) -> None:
        with files.shipped("images/Dockerfile").open("rb") as dockerfile:
            image, _ = client.images.build(
                fileobj=dockerfile, buildargs={"BASE": str(base.id)}, rm=True, forcerm=True, use_config_proxy=False
            )
        scratch, binary = cache.scratch(), Path(uv_binary())
        variables, settings = mirrors.for_container(recipe.project)
        uv_cache = Path(tools.run([binary, "cache", "dir"], cwd=recipe.project).checked("uv cache dir").strip())
        uv_cache.mkdir(parents=True, exist_ok=True)
        variables |= {"UV_CACHE_DIR": str(uv_cache), "UV_LINK_MODE": "copy", "UV_COMPILE_BYTECODE": "1", "HOME": "/tmp"}
        mounts = docker_engine.bind([binary, *settings, *recipe.local_files], read_only=True)
        with docker_engine.idle(
            client, str(image.id), mounts + docker_engine.bind([scratch, uv_cache], read_only=False)
        ) as container:

            def uv(arguments: Sequence[str]) -> tools.Output:
                return docker_engine.execute(container, [str(binary), *arguments], variables)

            if (made := uv(["venv", "--no-project", "--python", recipe.python, str(VENV)])).status:
                raise SetupError(
                    f"{recipe.image} has no Python {recipe.python}. Change image or python.\n{made.stderr}"
                )
            facts = install(recipe, cann, uv, VENV, scratch, cache.say)
            commit(container, facts | {"python": _ask(container, "platform", "platform.python_version()")})

    return build


def patching_with(client: docker.DockerClient, image: Image, patches: Sequence[Patch]) -> Build:
    def build(commit: Callable[[Container, dict[str, Any]], None]) -> None:
        with docker_engine.idle(client, str(image.id)) as container:
            site = _ask(container, "sysconfig", "sysconfig.get_path('purelib')")
            reports = []
            for patch in patches:
                report, changes = patching.attempt(patch, lambda path: _read(container, site, path))
                reports.append(report)
                _write(container, site, changes)
            commit(container, patch_facts(stamp_of(image)["facts"], reports))

    return build


def _ask(container: Container, module: str, expression: str) -> str:
    command = [f"{VENV}/bin/python", "-c", f"import {module}; print({expression})"]
    return docker_engine.execute(container, command).checked("the image's Python").strip()


def _read(container: Container, site: str, path: str) -> bytes | None:
    if docker_engine.execute(container, ["realpath", "-m", f"{site}/{path}"]).stdout.strip() != f"{site}/{path}":
        raise PatchError(f"{path} is a link, or leaves the target through one")
    try:
        chunks, _ = container.get_archive(f"{site}/{path}")
    except NotFound:
        return None
    with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
        if not (member := archive.extractfile(archive.getmembers()[0])):
            raise PatchError(f"{path} is not a file")
        return member.read()


def _write(container: Container, site: str, changes: patching.Changes) -> None:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, content in changes.contents.items():
            if content is None:
                docker_engine.execute(container, ["rm", "-f", f"{site}/{path}"]).checked(f"deleting {path}")
                continue
            # Its time is 0, so the original's bytecode is stale.
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(content), changes.modes.get(path, 0o644) & 0o777
            archive.addfile(member, io.BytesIO(content))
    container.put_archive(site, buffer.getvalue())
