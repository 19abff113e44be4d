"""Folders that are built once from a fingerprint, shared safely between runs, and removed when they fall out of use.

Each entry has two locks. A run holds its build lock while it looks for the entry or builds it, and a share of its use
lock from then until the run ends. Removing an entry needs both, and never waits for either.
Nothing here deletes or writes to a folder that npumatrix did not make: see `ownership`.
"""

import itertools
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec
import platformdirs

from npumatrix.base import files, ownership, stopping, tools
from npumatrix.base.language import for_reader
from npumatrix.base.locks import Lock, is_held, try_lock
from npumatrix.base.text import counted, slug

# How many entries of one name stay, and how long an entry stays that no run uses.
VERSIONS_KEPT = 3
DAYS_KEPT = 30

_STAMP = "stamp.json"
# The kinds of entry that can be built again. "workspaces" hold contributors' own edits, and go only when asked.
DISPOSABLE_KINDS = ("envs", "simulators", "wheels", "compiled", "trees", "git", "scratch")
_POLL = 0.05
_POLLS_BEFORE_SAYING = 20
_MOST_CHANGES_LISTED = 6

# Everything that decides what an entry holds, as JSON. Its keys are shown to the user when a value changes.
Fingerprint = Mapping[str, object]
# What is known of an entry, as JSON. The cache only keeps it: its owner gives it a type when it reads it back.
Facts = Mapping[str, object]
# Fills a folder.
Build = Callable[[Path], Facts]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    path: Path
    facts: Facts


class _Stamp(msgspec.Struct):
    """Written last, so that only a whole entry has one. The time of its file is that of the entry's last use."""

    name: str
    fingerprint: dict[str, object]
    facts: dict[str, object]
    state: str


class Cache:
    """The cache, as one run uses it. Entries that it has handed out cannot be removed until it is closed."""

    def __init__(self, say: tools.Say = lambda text: None) -> None:
        self.root = Path(os.environ.get("NPUMATRIX_CACHE") or platformdirs.user_cache_dir("npumatrix")).resolve()
        self.say = say
        self._held: list[Lock] = []
        self._scratch: list[Path] = []
        self._has_built = False

    def obtain(
        self,
        kind: str,
        name: str,
        fingerprint: Fingerprint,
        build: Build,
        *,
        state: Callable[[Path], str],
        label: str = "",
        replace_older: bool = False,
    ) -> Entry:
        """Reuse or build an entry. `state` digests a built folder, so that one that was changed is built again."""
        key = f"{slug(name)}-{files.digest(fingerprint)[:12]}"
        with self.exclusively(f"{kind}-{key}", label or name):
            for path in _places_for(self.root / kind / key):
                stamp = _read_stamp(path)
                if stamp and stamp.state == state(path):
                    log.debug("reusing %s", path)
                    break
                # A spoiled copy that another run still uses is left to that run.
                if lock := try_lock(self._use_lock(path)):
                    with lock, self._building(path, name, fingerprint, label):
                        stamp = _Stamp(name, dict(fingerprint), dict(build(path)), state(path))
                        files.write(path / _STAMP, msgspec.json.format(msgspec.json.encode(stamp), indent=1))
                    break
            assert stamp is not None
            self._hold(self._use_lock(path))
            with suppress(OSError):
                os.utime(path / _STAMP)
        if replace_older:
            for older in _versions_of(path.parent, name):
                self.discard(older)
        return Entry(path, stamp.facts)

    def last_used(self, kind: str, name: str) -> Path | None:
        """Return the finished entry of a name that was used last. Nothing keeps it from being removed."""
        return next(iter(_versions_of(self.root / kind, name)), None)

    def place(self, kind: str, name: str) -> Path:
        """Return where a folder belongs that its user fills and changes itself. It may not exist yet."""
        return next(_places_for(self.root / kind / name))

    def occupy(self, folder: Path) -> None:
        """Create a `place` unless it is there, and keep others from removing it until this object is closed."""
        self._hold(self._use_lock(folder))
        ownership.make(folder)

    def entries(self, kind: str) -> list[Path]:
        """Return the folders of a kind that npumatrix made, finished or not."""
        return sorted(filter(ownership.is_ours, (self.root / kind).glob("*")))

    def names(self, kind: str) -> set[str]:
        """Return the names of the finished entries of a kind."""
        return {stamp.name for stamp in map(_read_stamp, self.entries(kind)) if stamp}

    @contextmanager
    def _building(self, path: Path, name: str, fingerprint: Fingerprint, label: str) -> Iterator[None]:
        """Give the block an empty folder, and remove it if the block fails."""
        if label:
            self.say(for_reader("{name}: building, because {why}", name=label, why=_why_built(path, name, fingerprint)))
        started = time.monotonic()
        self._has_built = True
        ownership.remove(path, first=_STAMP)
        ownership.make(path)
        try:
            yield
        except BaseException:
            ownership.remove(path)
            raise
        seconds = time.monotonic() - started
        log.debug("built %s in %.1f s", path, seconds)
        if label:
            self.say(for_reader("{label}: built in {seconds:.0f} s", label=label, seconds=seconds))

    @contextmanager
    def exclusively(self, key: str, label: str) -> Iterator[None]:
        """Wait for a build lock, and hold it."""
        with Lock(self._lock_file(f"{key}.build")) as lock:
            for polls in itertools.count():
                if lock.take():
                    break
                if polls == _POLLS_BEFORE_SAYING:
                    self.say(for_reader("{label}: waiting for another run that is preparing it", label=label))
                stopping.check_not_stopping()
                time.sleep(_POLL)
            yield

    def hold_name(self, key: str) -> None:
        """Mark something that is kept elsewhere, such as an image, as in use until this object is closed."""
        self._hold(self._lock_file(f"{key}.use"))

    def is_name_held(self, key: str) -> bool:
        return is_held(self._lock_file(f"{key}.use"))

    def scratch(self) -> Path:
        """Return an empty folder that goes when this object is closed, or when the next one finds it abandoned."""
        for abandoned in self.entries("scratch"):
            self.discard(abandoned)
        path = self.root / "scratch" / os.urandom(4).hex()
        self.occupy(path)
        self._scratch.append(path)
        (path / "work").mkdir()
        return path / "work"

    def discard(self, path: Path) -> bool:
        """Remove an entry, unless a run is building or using it. Return whether it went."""
        # The copies of an entry, NAME-DIGEST.1 and so on, share its build lock.
        first_copy = path.stem if path.suffix[1:].isdigit() else path.name
        build_lock = self._lock_file(f"{path.parent.name}-{first_copy}.build")
        with Lock(build_lock) as build, Lock(self._use_lock(path)) as use:
            if not (build.take() and use.take()):
                return False
            try:
                ownership.remove(path, first=_STAMP)
            except OSError as error:
                log.debug("could not remove %s: %s", path, error)
        log.debug("discarded %s", path)
        return not path.exists()

    def tidy(self) -> None:
        """Remove the entries that are old or have been superseded, and the lock files that nobody holds."""
        for kind in DISPOSABLE_KINDS:
            for path in _surplus_among(self.entries(kind)):
                self.discard(path)
        for lock_file in filter(ownership.is_our_lock, (self.root / "locks").glob("*")):
            if lock := try_lock(lock_file):
                with lock:
                    lock_file.unlink()

    def _hold(self, use_lock: Path) -> None:
        lock = Lock(use_lock)
        lock.take(shared=True, wait=True)
        self._held.append(lock)

    def _use_lock(self, path: Path) -> Path:
        return self._lock_file(f"{path.parent.name}-{path.name}.use")

    def _lock_file(self, name: str) -> Path:
        ownership.make_shared(self.root / "locks")
        return self.root / "locks" / name

    def close(self) -> None:
        while self._scratch:
            path = self._scratch.pop()
            ownership.remove(path)
            self._use_lock(path).unlink(missing_ok=True)
        # Only a build makes the cache grow. What this run used is still held, and so stays.
        if self._has_built:
            self._has_built = False
            with suppress(OSError):
                self.tidy()
        while self._held:
            self._held.pop().release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _places_for(path: Path) -> Iterator[Path]:
    """Return a path and those of its numbered copies, except where something of the user's is in the way."""
    copies = (path.with_name(f"{path.name}.{number}") for number in itertools.count(1))
    return filter(ownership.is_free, itertools.chain([path], copies))


def _read_stamp(path: Path) -> _Stamp | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((path / _STAMP).read_bytes(), type=_Stamp)
    return None


def _last_used(path: Path) -> float:
    """Return the time of the newest thing at the top of an entry: its stamp or, in a git repository, a fetch."""
    with suppress(OSError):
        return max(file.lstat().st_mtime for file in (path, *path.iterdir()))
    return time.time()


def _versions_of(folder: Path, name: str) -> list[Path]:
    """Return the finished entries of one name, the most recently used first."""
    versions = []
    for path in folder.glob(f"{slug(name)}-*"):
        stamp = _read_stamp(path)
        if stamp and stamp.name == name and ownership.is_ours(path):
            versions.append(path)
    return sorted(versions, key=_last_used, reverse=True)


def _surplus_among(entries: list[Path]) -> Iterator[Path]:
    oldest_kept = time.time() - DAYS_KEPT * 24 * 3600
    versions_seen: Counter[str] = Counter()
    for path in sorted(entries, key=_last_used, reverse=True):
        stamp = _read_stamp(path)
        name = stamp.name if stamp else path.name
        versions_seen[name] += 1
        if versions_seen[name] > VERSIONS_KEPT or _last_used(path) < oldest_kept:
            yield path


def _why_built(path: Path, name: str, fingerprint: Fingerprint) -> str:
    if _read_stamp(path):
        return for_reader("it was changed after it was built")
    if path.exists():
        return for_reader("its last build did not finish")
    for stamp in filter(None, map(_read_stamp, _versions_of(path.parent, name))):
        return describe_changes(stamp.fingerprint, fingerprint) or for_reader("another run uses a changed copy")
    return for_reader("it is not in the cache")


def describe_changes(before: Fingerprint, now: Fingerprint) -> str:
    """Return in words how two fingerprints differ."""
    changes = []
    for part, value in now.items():
        old_value = before.get(part)
        if old_value != value and (old_value or value):
            changes.append(
                for_reader("{part} changed ({change})", part=part, change=_describe_change(old_value, value))
            )
    return "; ".join(changes)


def _describe_change(before: object, now: object) -> str:
    if not (isinstance(before, list) and isinstance(now, list)):
        return f"{before or 'none'} -> {now or 'none'}"
    moves = [f"-{item}" for item in before if item not in now]
    moves += [f"+{item}" for item in now if item not in before]
    if len(moves) > _MOST_CHANGES_LISTED:
        return counted(len(moves), "difference")
    return ", ".join(moves)
