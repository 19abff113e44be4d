"""The git commands that npumatrix needs. A user's repository is only ever read."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from npumatrix import files, tools
from npumatrix.cache import Cache
from npumatrix.config.load import is_url
from npumatrix.errors import SetupError, suggestion
from npumatrix.text import slug

# A git hook exports these, and they would point every command at the hook's repository.
_LOCAL_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
_AS_STORED = ("-c", "core.autocrlf=false", "-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:+Z-]+)?|\d+[ .](hour|day|week|month|year)s?[ .]ago|yesterday")


def git(folder: Path, *arguments: str, **variables: str) -> tools.Output:
    inherited = {name: value for name, value in os.environ.items() if name not in _LOCAL_VARIABLES}
    quiet = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}
    return tools.run(["git", "-C", folder, *arguments], variables=inherited | quiet | variables)


def paths(folder: Path, command: str, *arguments: str) -> list[str]:
    return git(folder, command, "-z", *arguments).checked(f"git {command} in {folder}").split("\0")[:-1]


def top_of(folder: Path) -> Path | None:
    output = git(folder, "rev-parse", "--show-toplevel")
    return None if output.status else Path(output.stdout.rstrip("\n"))


def local_commit(folder: Path, ref: str) -> str:
    """Branches come before tags, and a clone's remote branches count as its own."""
    for spelling in (f"refs/heads/{ref}", *([] if ref == "HEAD" else [f"refs/remotes/origin/{ref}"]), ref):
        output = git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{spelling}^{{commit}}")
        if not output.status:
            return output.stdout.strip()
    refs = git(folder, "for-each-ref", "--format=%(refname:short)").checked(f"reading {folder}").split()
    raise SetupError(f'{folder} has no branch, tag or commit "{ref}".{suggestion(ref, refs)}')


@dataclass(frozen=True)
class Repository:
    """A local repository, read in place, or the cache's shallow copy of a remote one."""

    folder: Path
    url: str
    cache: Cache

    @classmethod
    def at(cls, location: str, cache: Cache) -> "Repository":
        location = location.removeprefix("file://")
        if is_url(location):
            name = f"{slug(location.rpartition('/')[2])}-{files.digest(location)[:12]}"
            return cls(cache.root / "git" / name, location, cache)
        folder = Path(location)
        if not (folder / ".git").exists() and not (folder / "objects").is_dir():
            raise SetupError(f"{folder} is not a git repository. For a plain folder use path instead of git.")
        return cls(folder, "", cache)

    def pin(self, ref: str) -> str:
        """The commit that `ref` names now, fetched if need be."""
        if not self.url:
            return local_commit(self.folder, ref)
        with self.cache.exclusively(f"git-{self.folder.name}", self.url):
            self.folder.mkdir(parents=True, exist_ok=True)
            git(self.folder, "init", "--bare", "--quiet").checked("git init")
            for stale in self.folder.glob("*.lock"):
                stale.unlink()
            wanted, commit = (ref, ref) if re.fullmatch("[0-9a-f]{40}", ref) else self._remote_ref(ref)
            if git(self.folder, "rev-parse", "--verify", "--quiet", f"refs/pinned/{commit}").status:
                self.cache.say(f"fetching {ref} of {self.url}")
                self._fetch("--depth=1", wanted)
                commit = local_commit(self.folder, "FETCH_HEAD")
                git(self.folder, "update-ref", f"refs/pinned/{commit}", commit).checked("git update-ref")
            return commit

    def _remote_ref(self, ref: str) -> tuple[str, str]:
        listing = git(self.folder, "ls-remote", "--", self.url, ref, f"{ref}^{{}}").checked(f"reaching {self.url}")
        commits = {name: commit for commit, name in map(str.split, listing.splitlines())}
        for name in (f"refs/heads/{ref}", f"refs/tags/{ref}", ref):
            if name in commits:
                return name, commits.get(f"{name}^{{}}", commits[name])
        known = re.findall(r"refs/\w+/(\S+)", git(self.folder, "ls-remote", "--heads", "--tags", "--", self.url).stdout)
        raise SetupError(f'{self.url} has no branch or tag "{ref}".{suggestion(ref, known)}')

    def _fetch(self, depth: str, wanted: str) -> None:
        git(self.folder, "fetch", "--quiet", "--no-tags", depth, "--", self.url, wanted).checked(f"fetching {self.url}")

    def export(self, commit: str, target: Path) -> list[str]:
        """Write the commit's files below `target`. Returns those whose content the repository lacks."""
        index = {"GIT_INDEX_FILE": str(target.with_name("index")), "GIT_LFS_SKIP_SMUDGE": "1"}
        target.mkdir()
        git_dir = git(self.folder, "rev-parse", "--absolute-git-dir").checked(f"reading {self.folder}").rstrip("\n")
        there = (*_AS_STORED, f"--git-dir={git_dir}", f"--work-tree={target}")
        git(target, *there, "read-tree", commit, **index).checked(f"reading commit {commit}")
        output = git(target, *there, "checkout-index", "--all", "--force", **index)
        listed = paths(self.folder, "ls-tree", "-r", "--name-only", commit)
        lacking = [path for path in listed if not os.path.lexists(target / path)]
        if any("unable to read sha1 file" not in line for line in output.stderr.splitlines()):
            output.checked(f"checking out {commit}")
        os.unlink(index["GIT_INDEX_FILE"])
        return lacking

    def read(self, commit: str, path: str) -> bytes | None:
        output = git(self.folder, "cat-file", "blob", f"{commit}:{path if self._is_root() else f'./{path}'}")
        return None if output.status else os.fsencode(output.stdout)

    def _is_root(self) -> bool:
        return (self.folder / ".git").exists() or (self.folder / "HEAD").is_file()

    def files_at(self, since: str, commit: str) -> set[str]:
        """The files that existed at a ref, or at a date in the history of `commit`."""
        if not _DATE.fullmatch(since):
            base = self.pin(since)
        else:
            moment = f"{since} 00:00" if len(since) == len("2026-01-01") and since[4] == "-" else since
            base = self._commit_before(moment, commit)
        return set(paths(self.folder, "ls-tree", "-r", "--name-only", base)) if base else set()

    def _commit_before(self, moment: str, commit: str) -> str:
        def search() -> tuple[str, bool]:
            found = git(self.folder, "rev-list", "-1", "--first-parent", f"--before={moment}", commit)
            oldest = git(self.folder, "rev-list", "--first-parent", "--max-parents=0", commit).stdout.strip()
            cut_short = "\nparent " in git(self.folder, "cat-file", "-p", oldest).stdout
            return found.checked("git rev-list").strip(), cut_short

        step = 64
        while True:
            base, cut_short = search()
            if base or not cut_short:
                return base
            if not self.url:
                raise SetupError(
                    f"{self.folder} is too shallow to reach back to {moment}. Run `git fetch --unshallow`."
                )
            with self.cache.exclusively(f"git-{self.folder.name}", self.url):
                self._fetch(f"--depth={step}", commit)
            step *= 4
