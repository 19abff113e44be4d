"""`--source`, `--ref` and `--wheel`: another repository, ref or torch_npu wheel, for one command."""

from collections.abc import Iterable
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from npumatrix.base.errors import UsageError, require_known
from npumatrix.config.models import Config, Source
from npumatrix.config.names import is_url

Pairs = Iterable[tuple[str, str]]


def with_overrides(config: Config, sources: Pairs = (), refs: Pairs = (), wheels: Iterable[str] = ()) -> Config:
    """Return a copy of the matrix in which the named sources have other repositories or refs, and these wheels."""
    config = config.model_copy(update={"source": dict(config.source), "env": dict(config.env)})
    for name, repository in sources:
        require_known("source", [name], config.source, "--source")
        config.source[name] = _moved(config.source[name], absolute(repository))
    for name, ref in refs:
        require_known("source", [name], config.source, "--ref")
        _set_ref(config, name, ref)
    for name, wheel in envs_of_wheels(config, wheels).items():
        config.env[name] = config.env[name].model_copy(update={"torch_npu": wheel, "wheel_build": None})
    return config


def take_commit(config: Config, env: str, source: str, repository: str, commit: str) -> None:
    """Let one environment take a source at a commit of another repository."""
    config.source[source] = _moved(config.source[source], repository)
    settings = config.env[env]
    config.env[env] = settings.model_copy(update={"refs": settings.refs | {source: commit}})


def envs_of_wheels(config: Config, wheels: Iterable[str]) -> dict[str, str]:
    """Return each environment whose torch goes with one of these torch_npu wheels, and that wheel's absolute path."""
    found: dict[str, str] = {}
    for wheel in map(absolute, wheels):
        torch = _torch_of(wheel)
        names = [name for name, env in config.env.items() if env.torch and Version(env.torch).base_version == torch]
        if not names:
            raise UsageError(
                '--wheel: {wheel} needs torch {torch}. Add an environment with torch = "{torch}".',
                wheel=wheel,
                torch=torch,
            )
        for name in names:
            if found.setdefault(name, wheel) != wheel:
                raise UsageError(
                    "--wheel: {found} and {wheel} are both for torch {torch}. Name only one.",
                    found=found[name],
                    wheel=wheel,
                    torch=torch,
                )
    return found


def _torch_of(wheel: str) -> str:
    if not Path(wheel).is_file():
        raise UsageError("--wheel: there is no file at {wheel}.", wheel=wheel)
    try:
        package, version, *_ = parse_wheel_filename(Path(wheel).name)
    except (InvalidWheelFilename, InvalidVersion):
        raise UsageError(
            "--wheel: {wheel} is not named like a wheel. Give it back its original name.", wheel=wheel
        ) from None
    if package != "torch-npu":
        raise UsageError(
            "--wheel: {wheel} is not a wheel of torch_npu. Put other wheels in the key packages.", wheel=wheel
        )
    return version.base_version


def absolute(repository: str) -> str:
    """Return a repository in a form that means the same from any folder."""
    if is_url(repository):
        return repository
    return str(Path(repository).expanduser().absolute())


def _moved(source: Source, repository: str) -> Source:
    if source.path and not is_url(repository):
        return Source(path=repository)
    return Source(git=repository, ref=source.ref)


def _set_ref(config: Config, name: str, ref: str) -> None:
    source = config.source[name]
    if source.path:
        raise UsageError(
            '--ref: the source "{name}" is a path, and only a git source has a ref. Remove this option.', name=name
        )
    config.source[name] = Source(git=source.git, ref=ref)
    # The command line wins over an environment's own `refs`.
    for env_name, env in config.env.items():
        config.env[env_name] = env.model_copy(update={"refs": env.refs | {name: ref}})
