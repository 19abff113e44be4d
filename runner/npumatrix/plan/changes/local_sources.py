"""The source that a file on this machine belongs to, which is made up if the matrix has none."""

from pathlib import Path

from npumatrix.base.errors import UsageError
from npumatrix.base.text import slug
from npumatrix.config.models import Source
from npumatrix.plan.changes.suites import unused
from npumatrix.plan.scope import Scope
from npumatrix.plan.trees import clones
from npumatrix.plan.trees.overlay import Overlay
from npumatrix.sources import git


class LocalSources:
    """Adds sources and overlays to a scope, and may narrow its environments."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        # The top of each checkout that has been met, and its source.
        self._names: dict[Path, str] = {}

    def locate(self, file: Path, root: Path | None = None) -> tuple[str, str]:
        """Return a file's source, and its path there. `root` is the top of its checkout, if that is known."""
        if found := self.in_path_source(file):
            return found
        root = root or self._root_of(file)
        if root not in self._names:
            self._names[root] = self._begin_overlay(root) if self._scope.selection.overlay else self._adopt(root)
        return self._names[root], file.relative_to(root).as_posix()

    def lay_over(self, source: str, file: Path) -> None:
        """With `--overlay`, apply a file, or a folder's Python files, to each branch of its source."""
        if overlay := self._scope.overlays.get(source):
            laid = sorted(file.rglob("*.py")) if file.is_dir() else [file]
            overlay.paths.extend(str(each.relative_to(overlay.folder)) for each in laid)

    def in_path_source(self, file: Path) -> tuple[str, str] | None:
        """Return the innermost path source that holds a file, and the file's path there."""
        config, holders = self._scope.config, []
        for name, source in config.source.items():
            for env in self._scope.envs if source.path else ():
                root = Path(config.location_of(name, env))
                if file.is_relative_to(root):
                    holders.append((root, name))
        if not holders:
            return None
        root, name = max(holders)
        return name, file.relative_to(root).as_posix()

    def _root_of(self, file: Path) -> Path:
        """Return the folder to copy for a file: its checkout, or else the project, or else its own folder."""
        folder = file if file.is_dir() else file.parent
        project = self._scope.config.file.parent.resolve()
        if top := git.top_of(folder):
            # A checkout's copy leaves out what git ignores.
            return folder if git.answer(top, "check-ignore", "--", str(file)) else top
        return project if file.is_relative_to(project) else folder

    def _begin_overlay(self, root: Path) -> str:
        config, ref = self._scope.config, self._scope.selection.changed or clones.AUTO
        name = clones.source_cloned_at(config, root)
        if not name or not (root / ".git").exists():
            raise UsageError(
                "--overlay: {root} is not a clone of any git source of the matrix. Put the file in such a clone.",
                root=root,
            )
        has_commits = bool(git.resolve(root, "HEAD"))
        self._scope.overlays[name] = Overlay(root, [], clones.base_of(config, root, ref).commit if has_commits else "")
        return name

    def _adopt(self, root: Path) -> str:
        """Make a folder a source. A clone of one stands for it, in the environments of its own version."""
        scope, config = self._scope, self._scope.config
        name = clones.source_cloned_at(config, root) if (root / ".git").exists() else ""
        if name and not scope.selection.envs:
            scope.envs = clones.envs_of(config, root, scope.envs) or scope.envs
        name = name or unused(slug(root.name), config.source)
        config.source[name] = Source(path=str(root))
        return name
