"""One uv venv per pair, in the cache."""

import os
import shutil
import subprocess
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, cast

from npumatrix import files, tools
from npumatrix.ascend import cann as cann_module
from npumatrix.cache import Cache
from npumatrix.envs import mirrors
from npumatrix.envs.base import Connection, Environment, Launch, patch_facts
from npumatrix.envs.install import install, uv_binary
from npumatrix.envs.recipe import Recipe
from npumatrix.errors import SetupError
from npumatrix.sources import patching
from npumatrix.sources.diffs import Patch
from npumatrix.text import last_lines

KIND = "envs"


@dataclass(frozen=True)
class Venv(Environment):
    cache: Cache

    @property
    def site_packages(self) -> Path:
        return _site_packages(self.venv.parent)

    def with_patches(self, patches: Sequence[Patch]) -> "Venv":
        def build(entry: Path) -> dict[str, Any]:
            # Links cost nothing, and patching replaces a file rather than writing to it.
            shutil.copytree(self.venv, entry / "venv", symlinks=True, copy_function=_link_or_copy)
            return patch_facts(self.facts, [patching.apply_to(_site_packages(entry), patch) for patch in patches])

        fingerprint = self.fingerprint | {"packages": self.facts["packages"], "patches": [p.identity for p in patches]}
        name = f"{self.recipe.name} patched"
        entry = self.cache.obtain(KIND, name, fingerprint, build, state=_state, label=name)
        return replace(self, venv=entry.path / "venv", facts=entry.facts)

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
        stdin, stdout, stderr = (cast(IO[bytes], pipe) for pipe in (process.stdin, process.stdout, process.stderr))
        errors: deque[bytes] = deque(maxlen=50)
        listener = threading.Thread(target=errors.extend, args=[stderr], daemon=True)
        listener.start()

        def send(data: bytes) -> None:
            stdin.write(data)
            stdin.flush()

        def hang_up() -> None:
            with suppress(OSError):
                stdin.close()

        def wait() -> str:
            process.wait()
            listener.join(1)
            stdout.close()
            return b"".join(errors).decode(errors="replace")

        return Connection(send, stdout, hang_up, wait)

    def interact(self, command: Sequence[str], launch: Launch) -> int:
        return tools.run_on_terminal(command, launch.cwd, launch.variables)


def obtain(recipe: Recipe, cache: Cache, once: tools.Once) -> Venv:
    cann = once(("cann", recipe.set_env), lambda: source_cann(recipe.set_env)) if recipe.device == "npu" else None
    python, version = once(("python", recipe.python), lambda: find_python(recipe.python))

    def uv(arguments: Sequence[str]) -> tools.Output:
        return tools.run([uv_binary(), *arguments], cwd=recipe.project, variables=mirrors.uv_variables(recipe.project))

    def build(entry: Path) -> dict[str, Any]:
        # Relocatable, so that the scripts of a patched sibling start the sibling's interpreter.
        uv(["venv", "--no-project", "--relocatable", "--python", python, str(entry / "venv")]).checked("uv venv")
        return install(recipe, cann, uv, entry / "venv", entry, cache.say) | {"python": version}

    fingerprint = recipe.fingerprint(cann, f"{python} {version}")
    entry = cache.obtain(KIND, recipe.name, fingerprint, build, state=_state, label=recipe.name)
    return Venv(recipe, cann, entry.path / "venv", fingerprint, entry.facts, dict(os.environ), cache)


def source_cann(scripts: Sequence[str]) -> cann_module.Cann:
    # SHELLOPTS could switch -u back on.
    variables = {name: value for name, value in os.environ.items() if name not in ("SHELLOPTS", "BASH_ENV")}
    return cann_module.source(scripts, lambda command: tools.run(command, variables=variables, timeout=120))


def find_python(request: str) -> tuple[str, str]:
    """The interpreter's real path and version."""
    command = [uv_binary(), "python", "find", "--system", "--no-project", "--no-python-downloads", "--", request]
    found = tools.run(command)
    if found.status:
        raise SetupError(
            f"no Python {request} was found. Install it, for example with `uv python install {request}`, "
            f"or change the key python.\n{last_lines(found.stderr, 2)}"
        )
    describe = "import os, sys; print(os.path.realpath(sys.executable)); print(sys.version.split()[0])"
    path, version = tools.run([found.stdout.strip(), "-ISc", describe]).checked(f"Python {request}").splitlines()
    if tuple(map(int, version.split(".")[:2])) < (3, 9):
        raise SetupError(f"Python {version} is too old: tests need 3.9 or later. Change the key python.")
    return path, version


def _site_packages(entry: Path) -> Path:
    return next(entry.glob("venv/lib/*/site-packages"))


def _state(entry: Path) -> str:
    installed = sorted(path.name for path in entry.glob("venv/lib/*/site-packages/*.dist-info"))
    return files.digest([installed, (entry / "venv/bin/python").exists()])


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
