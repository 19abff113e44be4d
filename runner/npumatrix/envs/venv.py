"""One uv venv per pair, in the cache."""

import logging
import os
import shlex
import subprocess
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, cast

import msgspec

from npumatrix import devices
from npumatrix.base import files, stopping, tools
from npumatrix.base.cache import Build, Cache, Entry, Fingerprint
from npumatrix.base.errors import SetupError
from npumatrix.base.text import last_lines
from npumatrix.devices import Cann, InstalledPair
from npumatrix.envs import integrity, mirrors, torch_npu_wheel
from npumatrix.envs.base import Connection, Environment, Launch, cann_of, patch_facts
from npumatrix.envs.facts import EnvironmentFacts
from npumatrix.envs.install import install
from npumatrix.envs.pip import Pip, uv_binary
from npumatrix.envs.recipe import Recipe
from npumatrix.messages import devices as messages
from npumatrix.sources import patching
from npumatrix.sources.diffs import Patch

KIND = "envs"

_OLDEST_PYTHON = (3, 9)
_DESCRIBE_PYTHON = "import os, sys; print(os.path.realpath(sys.executable)); print(sys.version.split()[0])"
_LONGEST_INSTALL = 4 * 3600
_ERROR_LINES_KEPT = 50

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Venv(Environment):
    cache: Cache

    @property
    def site_packages(self) -> Path:
        return _site_packages(self.venv)

    def with_patches(self, patches: Sequence[Patch]) -> "Venv":
        def build(folder: Path) -> dict[str, object]:
            integrity.copy(self.venv, folder / "venv")
            reports = [patching.apply_to(_site_packages(folder / "venv"), patch) for patch in patches]
            return patch_facts(self.facts, reports).to_json()

        identities = [patch.identity for patch in patches]
        fingerprint = {**self.fingerprint, "packages": list(self.facts.packages), "patches": identities}
        entry = _obtain_entry(self.cache, f"{self.recipe.label} patched", fingerprint, build)
        return replace(self, venv=entry.path / "venv", facts=EnvironmentFacts.from_json(entry.facts))

    def connect(self, command: Sequence[str], launch: Launch) -> Connection:
        # A session of its own keeps Ctrl-C from reaching the tests, which would report it as failures.
        process = subprocess.Popen(
            command,
            cwd=launch.cwd,
            env=launch.variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        log.debug("started process %d: %s", process.pid, shlex.join(command))
        stdin, stdout, stderr = cast(tuple[IO[bytes], ...], (process.stdin, process.stdout, process.stderr))
        errors: deque[bytes] = deque(maxlen=_ERROR_LINES_KEPT)
        listener = stopping.start_thread(lambda: errors.extend(stderr))

        def send(data: bytes) -> None:
            stdin.write(data)
            stdin.flush()

        def hang_up() -> None:
            with suppress(OSError):
                stdin.close()

        def wait() -> str:
            log.debug("process %d ended with status %d", process.pid, process.wait())
            listener.join(1)
            stdout.close()
            return b"".join(errors).decode(errors="replace")

        return Connection(send, stdout, hang_up, wait)

    def interact(self, command: Sequence[str], launch: Launch) -> int:
        return tools.run_on_terminal(command, launch.cwd, launch.variables)


@dataclass(frozen=True)
class _Folder:
    """A venv's site-packages."""

    root: Path

    def read(self, path: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self.root / path).read_bytes()
        return None

    def write(self, path: str, content: bytes) -> None:
        files.write(self.root / path, content)


def obtain(recipe: Recipe, cache: Cache, once: tools.Once) -> Venv:
    """Reuse or build the venv of a recipe."""
    device = recipe.backend
    installed_cann = once((device, recipe.set_env), lambda: device.installed_cann(recipe.set_env, devices.ON_HOST))
    python, version = once(("python", recipe.python), lambda: find_python(recipe.python))

    def build(folder: Path) -> dict[str, object]:
        facts = _build(recipe, installed_cann, python, folder, cache.say)
        return msgspec.structs.replace(facts, python=version).to_json()

    fingerprint = recipe.fingerprint(installed_cann, f"{python} {version}")
    entry = _obtain_entry(cache, recipe.label, fingerprint, build)
    venv = entry.path / "venv"
    pair = InstalledPair(recipe.name, open=lambda folders: nullcontext(_site_packages(venv)), variables=os.environ)
    cann = cann_of(recipe, pair, installed_cann, cache)
    return Venv(recipe, cann, venv, fingerprint, EnvironmentFacts.from_json(entry.facts), dict(os.environ), cache)


def _obtain_entry(cache: Cache, name: str, fingerprint: Fingerprint, build: Build) -> Entry:
    entry = cache.obtain(KIND, name, fingerprint, build, state=lambda path: integrity.state(path / "venv"), label=name)
    integrity.remove_torn_bytecode(entry.path / "venv")
    return entry


def _build(recipe: Recipe, cann: Cann | None, python: str, folder: Path, say: tools.Say) -> EnvironmentFacts:
    variables = mirrors.uv_variables(recipe.project)

    def uv(arguments: Sequence[str]) -> tools.Output:
        return tools.run([uv_binary(), *arguments], cwd=recipe.project, variables=variables, timeout=_LONGEST_INSTALL)

    venv = folder / "venv"
    # Relocatable, so that the scripts of a patched sibling start the sibling's interpreter.
    uv(["venv", "--no-project", "--relocatable", "--python", python, str(venv)]).checked("uv venv")
    pip = Pip(uv, venv, recipe.project)
    facts = install(recipe, cann, pip, folder, say)
    integrity.unshare(venv)
    return torch_npu_wheel.finish(facts, recipe, _Folder(_site_packages(venv)), pip, folder)


def find_python(request: str) -> tuple[str, str]:
    """Return the real path and the version of the interpreter that the key `python` asks for."""
    command = [uv_binary(), "python", "find", "--system", "--no-project", "--no-python-downloads", "--", request]
    found = tools.run(command, timeout=120)
    if found.status:
        raise SetupError(messages.NO_PYTHON(request=request, output=last_lines(found.stderr, 2)))
    description = tools.run([found.stdout.strip(), "-ISc", _DESCRIBE_PYTHON], timeout=120)
    path, version = description.checked(f"Python {request}").splitlines()
    major, minor, *_ = version.split(".")
    if (int(major), int(minor)) < _OLDEST_PYTHON:
        raise SetupError(messages.PYTHON_TOO_OLD(version=version))
    return path, version


def _site_packages(venv: Path) -> Path:
    return next(venv.glob("lib/*/site-packages"))
