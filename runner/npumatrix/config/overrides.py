"""`--source` and `--ref`: taking a source from another repository, or at another ref, for one command."""

from collections.abc import Iterable
from pathlib import Path

from npumatrix.base.errors import UsageError, require_known
from npumatrix.config.models import Config, Source
from npumatrix.config.names import is_url

Pairs = Iterable[tuple[str, str]]


def with_overrides(config: Config, sources: Pairs = (), refs: Pairs = ()) -> Config:
    """Return a copy of the matrix in which the named sources have other repositories or refs."""
    config = config.model_copy(update={"source": dict(config.source), "env": dict(config.env)})
    for name, repository in sources:
        require_known("source", [name], config.source, "--source")
        config.source[name] = _moved(config.source[name], absolute(repository))
    for name, ref in refs:
        require_known("source", [name], config.source, "--ref")
        _set_ref(config, name, ref)
    return config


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
        raise UsageError(f'--ref: the source "{name}" is a path, and only a git source has a ref. Remove this option.')
    config.source[name] = Source(git=source.git, ref=ref)
    # The command line wins over an environment's own `refs`.
    for env_name, env in config.env.items():
        config.env[env_name] = env.model_copy(update={"refs": env.refs | {name: ref}})
