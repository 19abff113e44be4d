"""One image per pair: images/Dockerfile on the base image, with the packages committed on top."""

import io
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import docker
import msgspec
from docker.errors import APIError, NotFound
from docker.models.containers import Container
from docker.models.images import Image
from docker.types import Mount

from npumatrix.base import files, tools
from npumatrix.base.cache import VERSIONS_KEPT, Cache, Fingerprint, describe_changes
from npumatrix.base.errors import SetupError
from npumatrix.base.language import for_reader
from npumatrix.base.text import slug
from npumatrix.devices import Cann
from npumatrix.envs import docker_engine, mirrors, torch_npu_wheel
from npumatrix.envs.base import patch_facts
from npumatrix.envs.facts import EnvironmentFacts
from npumatrix.envs.install import install
from npumatrix.envs.pip import Pip, uv_binary
from npumatrix.envs.recipe import Recipe
from npumatrix.messages import devices as messages
from npumatrix.sources import patching
from npumatrix.sources.diffs import Patch, PatchError

VENV = Path("/opt/npumatrix/venv")

# A build fills a container, and hands it to a Commit while it still runs.
Commit = Callable[[Container, EnvironmentFacts], None]
Build = Callable[[Commit], None]


class ImageStamp(msgspec.Struct):
    """What an image was built from. It is kept in a label."""

    name: str = ""
    fingerprint: dict[str, object] = {}
    facts: dict[str, object] = {}


def base_image(client: docker.DockerClient, name: str, say: tools.Say) -> Image:
    with suppress(APIError):
        return client.images.get(name)
    say(for_reader("pulling {name}", name=name))
    remedy = "Load it, or change the key image"
    with docker_engine.explaining(f"the base image {name} is not here and cannot be pulled. {remedy}"):
        return client.images.pull(name)


def _read_stamp(image: Image) -> ImageStamp:
    return msgspec.json.decode(image.labels[docker_engine.STAMP], type=ImageStamp)


def facts_of(image: Image) -> EnvironmentFacts:
    return EnvironmentFacts.from_json({**_read_stamp(image).facts, "image": docker_engine.own_tag(image)})


def obtain(client: docker.DockerClient, cache: Cache, name: str, fingerprint: Fingerprint, build: Build) -> Image:
    """Reuse or build an image. Only the final commit gives the tag, so a half-built one is never reused."""
    tag = f"{slug(name)}-{files.digest(fingerprint)[:12]}"
    reference = f"{docker_engine.IMAGE}:{tag}"

    def commit(container: Container, facts: EnvironmentFacts) -> None:
        stamp = msgspec.json.encode(ImageStamp(name, dict(fingerprint), facts.to_json())).decode()
        container.commit(
            docker_engine.IMAGE, tag, conf={"Labels": {docker_engine.STAMP: stamp, docker_engine.OWNER: ""}}
        )

    with cache.exclusively(f"image-{tag}", name):
        if not client.images.list(reference):
            older = _versions_of(client, name)
            why = (
                describe_changes(_read_stamp(older[0]).fingerprint, fingerprint)
                if older
                else for_reader("it has no image yet")
            )
            cache.say(for_reader("{name}: building, because {why}", name=name, why=why))
            build(commit)
            _remove_unused(client, cache, older[VERSIONS_KEPT - 1 :])
        cache.hold_name(f"image-{tag}")
    return client.images.get(reference)


def _versions_of(client: docker.DockerClient, name: str) -> list[Image]:
    """Return the images that were built for an environment of this name, the newest first."""
    versions = [image for image in docker_engine.own_images(client) if _read_stamp(image).name == name]
    return sorted(versions, key=lambda image: image.attrs["Created"], reverse=True)


def _remove_unused(client: docker.DockerClient, cache: Cache, surplus: Sequence[Image]) -> None:
    for image in surplus:
        reference = docker_engine.own_tag(image)
        if not cache.is_name_held(f"image-{reference.partition(':')[2]}"):
            # The engine refuses while a container uses it.
            with suppress(APIError):
                client.images.remove(reference)


def installing(client: docker.DockerClient, cache: Cache, base: Image, recipe: Recipe, cann: Cann | None) -> Build:
    """Return the build that installs a recipe's packages on a base image."""

    def build(commit: Commit) -> None:
        scratch = cache.scratch()
        variables, mounts = _uv_setup(recipe, scratch)
        with docker_engine.idle(client, _prepared(client, base), mounts) as container:

            def uv(arguments: Sequence[str]) -> tools.Output:
                return docker_engine.execute(container, [uv_binary(), *arguments], variables)

            created = uv(["venv", "--no-project", "--python", recipe.python, str(VENV)])
            if created.status:
                lack = messages.IMAGE_LACKS_PYTHON(
                    image=recipe.base_image(), python=recipe.python, output=created.stderr
                )
                raise SetupError(lack)
            pip = Pip(uv, VENV, recipe.project)
            facts = install(recipe, cann, pip, scratch, cache.say)
            facts = torch_npu_wheel.finish(facts, recipe, _SitePackages(container), pip, scratch)
            python = _evaluate(container, "platform", "platform.python_version()")
            commit(container, msgspec.structs.replace(facts, python=python))

    return build


def _prepared(client: docker.DockerClient, base: Image) -> str:
    """Apply images/Dockerfile to a base image, and return the result's id."""
    with files.shipped("images/Dockerfile").open("rb") as dockerfile:
        image, _ = client.images.build(
            fileobj=dockerfile, buildargs={"BASE": str(base.id)}, rm=True, forcerm=True, use_config_proxy=False
        )
    return str(image.id)


def _uv_setup(recipe: Recipe, scratch: Path) -> tuple[dict[str, str], list[Mount]]:
    """Return the variables and mounts with which the host's uv, and its cache, work in a container."""
    uv_cache = Path(tools.run([uv_binary(), "cache", "dir"], cwd=recipe.project).checked("uv cache dir").strip())
    uv_cache.mkdir(parents=True, exist_ok=True)
    variables, settings = mirrors.for_container(recipe.project)
    variables |= {"UV_CACHE_DIR": str(uv_cache), "UV_LINK_MODE": "copy", "UV_COMPILE_BYTECODE": "1", "HOME": "/tmp"}
    mounts = docker_engine.bind([Path(uv_binary()), *settings, *recipe.local_files], read_only=True)
    return variables, mounts + docker_engine.bind([scratch, uv_cache], read_only=False)


def patching_with(client: docker.DockerClient, image: Image, patches: Sequence[Patch]) -> Build:
    """Return the build that applies patches to an image's installed packages."""

    def build(commit: Commit) -> None:
        with docker_engine.idle(client, str(image.id)) as container:
            site = _SitePackages(container)
            reports = []
            for patch in patches:
                report, changes = patching.attempt(patch, site.read)
                reports.append(report)
                site.apply(changes)
            commit(container, patch_facts(facts_of(image), reports))

    return build


def copy_from_site_packages(client: docker.DockerClient, image: Image, folders: Sequence[str], target: Path) -> None:
    """Copy those of these installed folders that exist to the same places below `target`."""
    with docker_engine.idle(client, str(image.id)) as container:
        site = _SitePackages(container)
        for folder in folders:
            with suppress(NotFound), tempfile.TemporaryFile(dir=target) as download:
                chunks, _ = container.get_archive(f"{site.root}/{folder}")
                download.writelines(chunks)
                download.seek(0)
                with tarfile.open(fileobj=download) as archive:
                    archive.extractall((target / folder).parent, filter="data")


def _evaluate(container: Container, module: str, expression: str) -> str:
    command = [f"{VENV}/bin/python", "-c", f"import {module}; print({expression})"]
    return docker_engine.execute(container, command).checked("the image's Python").strip()


class _SitePackages:
    """The installed files in a running container."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self.root = _evaluate(container, "sysconfig", "sysconfig.get_path('purelib')")

    def read(self, path: str) -> bytes | None:
        absolute = f"{self.root}/{path}"
        if docker_engine.execute(self._container, ["realpath", "-m", absolute]).stdout.strip() != absolute:
            raise PatchError(f"{path} is a link, or leaves the target through one")
        try:
            chunks, _ = self._container.get_archive(absolute)
        except NotFound:
            return None
        with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
            member = archive.extractfile(archive.getmembers()[0])
            if member is None:
                raise PatchError(f"{path} is not a file")
            return member.read()

    def write(self, path: str, content: bytes) -> None:
        self.apply(patching.Changes({path: content}))

    def apply(self, changes: patching.Changes) -> None:
        upload = io.BytesIO()
        with tarfile.open(fileobj=upload, mode="w") as archive:
            for path, content in changes.contents.items():
                if content is None:
                    removal = docker_engine.execute(self._container, ["rm", "-f", f"{self.root}/{path}"])
                    removal.checked(f"deleting {path}")
                    continue
                # Its time is 0, so the original's bytecode is stale.
                member = tarfile.TarInfo(path)
                member.size = len(content)
                member.mode = changes.modes.get(path, 0o644) & 0o777
                archive.addfile(member, io.BytesIO(content))
        self._container.put_archive(self.root, upload.getvalue())
