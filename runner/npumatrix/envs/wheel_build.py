"""Builds torch_npu's wheel from a source, with the user's own command."""

import logging
import os
import shutil
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from npumatrix.base import files, stopping
from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError
from npumatrix.base.text import last_lines
from npumatrix.envs.base import INSIDE, Environment, Launch
from npumatrix.envs.recipe import Recipe, WheelSource
from npumatrix.messages import devices as messages
from npumatrix.sources import snapshots, working_copy
from npumatrix.sources.snapshots import Snapshot

KIND = "wheels"

# The venv in which the command runs has these too, so that the usual ways to build a wheel work.
_BUILD_TOOLS = ("build", "pip", "wheel")
_LINES_IN_ERROR = 30

# Reuses or builds the venv or image of a recipe.
Obtain = Callable[[Recipe], Environment]

log = logging.getLogger(__name__)


def obtain_with_wheel(recipe: Recipe, source: WheelSource, cache: Cache, obtain: Obtain) -> Environment:
    """Return the environment of a recipe whose torch_npu is built from a source."""
    snapshot = source.received or pin(source, cache)
    builder = obtain(_builder_recipe(recipe))
    wheel = _obtain_wheel(recipe.name, source, snapshot, builder, cache)
    environment = obtain(replace(recipe, torch_npu=str(wheel), wheel_source=None))

    # The wheel's own word counts first, as the command may have packed other code than the checkout's.
    commit = environment.facts.torch_npu_commit or snapshot.commit
    if not snapshot.committed:
        # No commit holds this code, so none may be signed off with it.
        commit = ""
    return replace(environment, facts=msgspec.structs.replace(environment.facts, torch_npu_commit=commit))


def pin(source: WheelSource, cache: Cache) -> Snapshot:
    if source.ref:
        return snapshots.of_git(cache, source.location, source.ref)
    return snapshots.of_folder(cache, Path(source.location), [source.results_folder])


def _builder_recipe(recipe: Recipe) -> Recipe:
    """Return the recipe of the environment in which the command runs: the same, with no torch_npu."""
    packages = (*recipe.packages, *_BUILD_TOOLS)
    return replace(
        recipe, name=f"{recipe.name} builder", packages=packages, needs=(), wheel_source=None, is_builder=True
    )


def _obtain_wheel(name: str, source: WheelSource, snapshot: Snapshot, builder: Environment, cache: Cache) -> Path:
    def build(folder: Path) -> dict[str, object]:
        with tempfile.TemporaryDirectory(dir=cache.scratch(), ignore_cleanup_errors=True) as work:
            checkout = Path(work, "source")
            working_copy.check_out(snapshot, checkout)
            _remove_old_wheels(checkout, source)
            _BuildCommand(name, source, builder, cache).run(checkout, snapshot)
            wheel = _the_wheel_in(checkout, source)
            shutil.copy(wheel, folder)
        return {"file": wheel.name}

    fingerprint = {
        "source": snapshot.digest,
        # A path source's content may stay the same from one commit to the next.
        "commit": snapshot.commit,
        "command": files.digest([source.command, source.wheel, source.variables])[:12],
        "builder": files.digest(builder.fingerprint)[:12],
    }
    entry = cache.obtain(KIND, name, fingerprint, build, state=_state, label=f"the wheel of {name}")
    return entry.path / str(entry.facts["file"])


def _state(folder: Path) -> str:
    return files.digest([files.file_digest(wheel) for wheel in folder.glob("*.whl")])


def _remove_old_wheels(checkout: Path, source: WheelSource) -> None:
    """Remove the wheels that came with the source, since this command did not build them."""
    # The wheels behind a link are the user's own. The build gets a real folder in its place.
    for folder in reversed(_pattern_of(source).parents[:-1]):
        for link in filter(Path.is_symlink, list(checkout.glob(str(folder)))):
            if not link.resolve().is_relative_to(checkout.resolve()):
                link.unlink()
    for wheel in _wheels_in(checkout, source):
        wheel.unlink()


def _pattern_of(source: WheelSource) -> Path:
    pattern = os.path.normpath(source.wheel)
    if pattern.startswith(("/", "..")):
        raise SetupError(messages.WHEEL_OUTSIDE_SOURCE(glob=source.wheel))
    return Path(pattern)


def _wheels_in(checkout: Path, source: WheelSource) -> list[Path]:
    wheels = [path for path in checkout.glob(str(_pattern_of(source))) if path.suffix == ".whl" and path.is_file()]
    return sorted(wheel for wheel in wheels if wheel.parent.resolve().is_relative_to(checkout.resolve()))


def _the_wheel_in(checkout: Path, source: WheelSource) -> Path:
    wheels = _wheels_in(checkout, source)
    if not wheels:
        raise SetupError(messages.NO_WHEEL_BUILT(glob=source.wheel))
    if len(wheels) > 1:
        raise SetupError(messages.SEVERAL_WHEELS_BUILT(glob=source.wheel, wheels=", ".join(w.name for w in wheels)))
    return wheels[0]


@dataclass(frozen=True)
class _BuildCommand:
    name: str
    source: WheelSource
    builder: Environment
    cache: Cache

    def run(self, checkout: Path, snapshot: Snapshot) -> None:
        """Run the command at the top of the checkout, and pass on each line as it is printed."""
        command = [self.builder.python, "-I", str(INSIDE / "building.py"), self.source.command]
        connection = self.builder.connect(command, self._launch(checkout, snapshot))
        started = time.monotonic()
        deadline = threading.Timer(self.source.timeout, connection.hang_up)
        deadline.start()
        recent: deque[str] = deque(maxlen=_LINES_IN_ERROR)
        try:
            with stopping.on_stop(connection.hang_up):
                for line in connection.lines:
                    recent.append(line.decode(errors="replace").rstrip())
                    log.debug("%s | %s", self.name, recent[-1])
                    self.cache.say(f"{self.name} | {recent[-1]}")
        finally:
            deadline.cancel()
            connection.hang_up()
            status = last_lines(connection.wait(), 1)
        stopping.check_not_stopping()
        if status == "0":
            return
        output = "\n".join(recent)
        if time.monotonic() - started >= self.source.timeout:
            raise SetupError(messages.BUILD_TIMED_OUT(seconds=f"{self.source.timeout:g}", output=output))
        raise SetupError(messages.BUILD_FAILED(status=status or "unknown", output=output))

    def _launch(self, checkout: Path, snapshot: Snapshot) -> Launch:
        variables = self.builder.variables(dict(self.source.variables), (), ())
        variables["PYTHONUNBUFFERED"] = "1"
        # The checkout borrows its history from these.
        folders = [checkout, self.cache.root / "git"]
        if snapshot.repository:
            folders.append(snapshot.repository.git_folder)
        return Launch(variables, checkout, folders, ())
