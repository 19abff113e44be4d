"""Finding the content of a submodule, to which a commit only points."""

import posixpath
from contextlib import suppress

from npumatrix.base.errors import SetupError
from npumatrix.config.names import is_url
from npumatrix.messages import planning as messages
from npumatrix.sources import git, snapshots
from npumatrix.sources.repository import Repository, is_repository
from npumatrix.sources.snapshots import Commit, Snapshot


def fetch(parent: Snapshot, path: str) -> Commit:
    """Return a submodule at the commit that its parent names. A clone that has it already spares the network."""
    assert parent.repository, "only a repository has submodules"
    repository, commit = parent.repository, parent.submodules[path]
    name, url = _declaration(repository, parent.commit, path)
    clones = [] if repository.url else [repository.folder / path, repository.git_folder / "modules" / name]
    for folder in clones:
        # `safe.directory` may name another user's checkout and not its submodules, which their servers have too.
        with suppress(git.ForeignCheckoutError):
            if is_repository(folder) and git.resolve(folder, commit):
                return snapshots.of_commit(Repository(folder, "", repository.cache), commit)
    location = _locate(repository, name, url)
    # A server must not be able to make us copy a repository of this machine.
    if not location or (repository.url and not is_url(location.removeprefix("file://"))):
        raise SetupError(messages.SUBMODULE_HAS_NO_URL(path=path))
    return snapshots.of_git(repository.cache, location, commit)


def _declaration(repository: Repository, commit: str, path: str) -> tuple[str, str]:
    """Return the name and the URL that .gitmodules gives a submodule."""
    settings = {}
    for line in git.answer(repository.folder, "config", "-z", "--list", f"--blob={commit}:.gitmodules").split("\0"):
        key, _, value = line.partition("\n")
        settings[key] = value
    for key, value in settings.items():
        if key.endswith(".path") and posixpath.normpath(value) == repository.prefix + path:
            section = key.removesuffix(".path")
            return section.removeprefix("submodule."), settings.get(f"{section}.url", "")
    return path, ""


def _locate(repository: Repository, name: str, url: str) -> str:
    """Return where to fetch a submodule from, by git's own rules."""
    if own := git.answer(repository.folder, "config", "--local", f"submodule.{name}.url"):
        return own
    if not url.startswith(("./", "../")):
        return url
    parent = repository.url or git.answer(repository.folder, "config", "--local", "remote.origin.url")
    if not parent:
        parent = str(git.top_of(repository.folder) or repository.folder)
    return _joined(parent, url)


def _joined(parent: str, relative: str) -> str:
    host, path = "", parent
    if is_url(parent):
        scheme, separator, path = parent.partition("://" if "://" in parent else ":")
        host = scheme + separator
    return host + posixpath.normpath(f"{path}/{relative}")
