"""How often `port` gives what torch_npu's maintainers committed, when they carried a change to another branch by hand.

A real port is two commits of 2026 with one author and one title, on different branches, that edit a file of the same
name. The earlier is carried to the parent of the later, and the result is compared apart from white space.
"""

import argparse
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError
from npumatrix.contribute.porting.change import CommitRange, EditedPath, edits_between, file_at
from npumatrix.contribute.porting.patches import PatchedTree, Upstream
from npumatrix.contribute.porting.versions import carry
from npumatrix.sources import git, patching
from npumatrix.sources.diffs import Patch
from npumatrix.sources.repository import Repository

SEED, SAMPLE = 2026, 200
TESTS, PATCHES = "test", "test_upstream/test"
BRANCH = re.compile(r"master|v\d+\.\d+\.\d+")
VERSION_IN_TITLE = re.compile(r"(for |on )?(v?\d+\.\d+(\.\d+)?|master)|\W")
LONGEST_DELAY = 30 * 24 * 3600
NOT_COMPARABLE = "not comparable: a real patch does not apply to the tree"
MARKER = f"<<<<<<< {git.THEIR_LABEL}".encode()

Contents = dict[str, bytes | None]


class Commit(NamedTuple):
    time: int
    id: str
    branch: str
    names: frozenset[str]
    changes_code: bool


@dataclass(frozen=True)
class ChangeBelow(CommitRange):
    """The part of a commit that lies in one folder."""

    folder: str

    @cached_property
    def edits(self) -> list[EditedPath]:
        return list(edits_between(self.repository, self.base, self.head, [self.folder]))


def real_ports(clone: Path, pattern: str) -> list[tuple[Commit, Commit]]:
    refs = git.answer(clone, "for-each-ref", "--format=%(refname)", "refs/remotes/origin").split()
    branches = [ref for ref in refs if BRANCH.fullmatch(ref.rpartition("/")[2])]
    options = ("--since=2026-01-01 00:00Z", "--no-merges", "--no-renames", "--name-only", "--full-diff")
    log = git.answer(clone, "log", *options, "--format=%x01%ct %H %S %ae %s", *branches, "--", pattern)
    by_title = defaultdict(list)
    for entry in log.split("\x01")[1:]:
        heading, *paths = filter(None, entry.splitlines())
        time, commit, ref, author, title = heading.split(" ", 4)
        names = frozenset(Path(path).name for path in paths if fnmatch(path, pattern))
        changes_code = not all(path.startswith(("test", "docs/")) for path in paths)
        key = author, VERSION_IN_TITLE.sub("", title.lower())
        by_title[key].append(Commit(int(time), commit, ref.rpartition("/")[2], names, changes_code))
    return sorted(port for commits in by_title.values() for port in pairs_among(sorted(commits)))


def pairs_among(commits: list[Commit]) -> Iterator[tuple[Commit, Commit]]:
    """Pair the first commit of a title with the first one on each other branch."""
    first, seen = commits[0], {commits[0].branch}
    for later in commits[1:]:
        if later.branch not in seen and later.names & first.names and later.time - first.time < LONGEST_DELAY:
            seen.add(later.branch)
            yield first, later


def judge(original: tuple[Contents, Contents], real: tuple[Contents, Contents], ours: Contents) -> str:
    """Compare our files with the real ones. `original` and `real` are the files before and after each commit."""
    if any(MARKER in (content or b"") for content in ours.values()):
        return "conflict"
    if all(words(ours[path]) == words(content) for path, content in real[1].items()):
        return "equal"
    if all(lines(ours[path]) == lines(content) for path, content in real[1].items()):
        return "differs: the same lines, in another order"
    if edited_lines(*original) != edited_lines(*real):
        return "differs: the maintainers' two commits make different edits"
    return "differs: unexplained"


def words(content: bytes | None) -> bytes | None:
    return content and b"".join(content.split())


def lines(content: bytes | None) -> Counter[bytes | None]:
    return Counter(filter(None, map(words, (content or b"").splitlines())))


def edited_lines(before: Contents, after: Contents) -> list[Counter[bytes | None]]:
    old, new = (sum(map(lines, side.values()), Counter()) for side in (before, after))
    return [old - new, new - old]


def port_tests(repository: Repository, first: Commit, later: Commit) -> tuple[str, str]:
    """Return what became of the port, and of the same with `git merge-file` alone."""

    def read(commit: str, paths: set[str]) -> Contents:
        return {path: (file := file_at(repository, commit, path)) and file.content for path in paths}

    def sides(change: CommitRange, paths: set[str]) -> tuple[Contents, Contents]:
        paths = paths.union(*change.edits)
        return read(change.base, paths), read(change.head, paths)

    original, real = (ChangeBelow(repository, f"{commit.id}^", commit.id, TESTS) for commit in (first, later))
    carried = {path: file and file.content for path, file in carry(original, real.base).files.items()}
    base, mine = sides(original, set())
    before, after = sides(real, {*carried, *mine})
    by_git = {path: merge_file(base[path], mine[path], before[path]) for path in mine}
    return judge((base, mine), (before, after), before | carried), judge((base, mine), (before, after), before | by_git)


def merge_file(base: bytes | None, mine: bytes | None, theirs: bytes | None) -> bytes | None:
    if theirs in (base, mine):
        return mine
    return theirs and git.merge_with_markers(base or b"", mine or b"", theirs)[0]


def port_patches(repository: Repository, first: Commit, later: Commit, trees: Path) -> tuple[str, str]:
    """Return what became of the port, and of the same with `git merge-file` on the text of the patches."""
    own, theirs = (Upstream(PATCHES, patching.reader_of(trees / commit.branch)) for commit in (first, later))

    def sides(change: CommitRange, upstream: Upstream, paths: set[str]) -> tuple[Contents, Contents]:
        old, new = (PatchedTree(repository, commit, upstream) for commit in (change.base, change.head))
        for edit in change.edits:
            paths = paths.union(*(patch.targets for patch in (old.patch(edit.old_path), new.patch(edit.path)) if patch))
        return {path: old.read(path) for path in paths}, {path: new.read(path) for path in paths}

    original, real = (ChangeBelow(repository, f"{commit.id}^", commit.id, PATCHES) for commit in (first, later))
    try:
        original_sides, _ = sides(original, own, set()), sides(real, theirs, set())
    except SetupError:
        return NOT_COMPARABLE, NOT_COMPARABLE

    def outcome(patches: Contents) -> str:
        if any(MARKER in (content or b"") for content in patches.values()):
            return "conflict"
        ours: Contents = {}
        for name, content in patches.items():
            old_patch = PatchedTree(repository, real.base, theirs).patch(name)
            ours |= {path: theirs.read(path) for path in (old_patch.targets if old_patch else ())}
            if content:
                ours |= patching.attempt(Patch(name, content), theirs.read, check_syntax=False)[1].contents
        before, after = sides(real, theirs, set(ours))
        return judge(original_sides, (before, after), before | ours)

    carried = carry(original, real.base, [(own, theirs)]).files
    commits = (original.base, original.head, real.base)
    by_git = {path: merge_file(*(repository.read(commit, path) for commit in commits)) for path, _ in original.edits}
    return outcome({name: file and file.content for name, file in carried.items()}), outcome(by_git)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path, help="a clone of torch_npu")
    parser.add_argument("--patches", type=Path, metavar="TREES", help="a folder of PyTorch's trees, such as v2.7.1/")
    parser.add_argument("--with-code", action="store_true", help="also draw commits that change torch_npu itself")
    arguments = parser.parse_args()
    clone, trees = arguments.clone, arguments.patches
    if trees:
        ports = real_ports(clone, f"{PATCHES}/*.patch")
        chosen = [port for port in ports if all((trees / commit.branch).is_dir() for commit in port)]
    else:
        ports = [port for port in real_ports(clone, f"{TESTS}/*.py") if arguments.with_code or not port[0].changes_code]
        chosen = random.Random(SEED).sample(ports, SAMPLE)

    carry_one = partial(port_patches, trees=trees) if trees else port_tests
    ours: Counter[str] = Counter()
    by_git: Counter[str] = Counter()
    with Cache() as cache:
        for first, later in chosen:
            try:
                outcome, of_git = carry_one(Repository(clone, "", cache), first, later)
            except SetupError as error:
                outcome = of_git = f"refused: {error}"
            ours[outcome] += 1
            by_git[of_git] += 1
            if outcome != "equal" or of_git != "equal":
                commits = f"{first.id[:9]} ({first.branch}) to {later.id[:9]} ({later.branch})"
                print(f"{commits}: {outcome} (git: {of_git.partition(':')[0]})", flush=True)
    print(f"\n{len(chosen)} of {len(ports)} real ports\nport  git")
    for outcome, _ in (ours + by_git).most_common():
        print(f"{ours[outcome]:4} {by_git[outcome]:4}  {outcome}")


if __name__ == "__main__":
    main()
