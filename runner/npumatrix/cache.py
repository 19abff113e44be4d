"""Folders that are built once from a fingerprint, and shared safely between runs."""

import itertools
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import platformdirs

from npumatrix import files, stopping, tools
from npumatrix.locks import Lock, try_lock
from npumatrix.text import counted, slug

_STAMP = "stamp.json"
Fingerprint = Mapping[str, Any]


@dataclass(frozen=True)
class Entry:
    path: Path
    facts: dict[str, Any]


class Cache:
    """Entries that this object has handed out cannot be removed until it is closed."""

    def __init__(self, say: tools.Say = lambda text: None) -> None:
        self.root = Path(os.environ.get("NPUMATRIX_CACHE") or platformdirs.user_cache_dir("npumatrix")).resolve()
        self.say = say
        self._held: list[Lock] = []
        self._scratch: list[Path] = []

    def obtain(
        self,
        kind: str,
        name: str,
        fingerprint: Fingerprint,
        build: Callable[[Path], dict[str, Any]],
        *,
        state: Callable[[Path], str],
        label: str = "",
        replace_older: bool = False,
    ) -> Entry:
        """Reuse or build an entry. `state` digests a built folder, so that one that was tampered with is rebuilt."""
        key = f"{slug(name)}-{files.digest(fingerprint)[:12]}"
        with self.exclusively(f"{kind}-{key}", label or name):
            for copy in itertools.count():
                path = self.root / kind / (f"{key}.{copy}" if copy else key)
                stamp = _read_stamp(path)
                if stamp and stamp["state"] == state(path):
                    break
                # A spoiled copy that another run still uses is left to that run.
                if lock := try_lock(self._use_lock(path)):
                    with lock:
                        stamp = self._build(path, name, fingerprint, build, state, label)
                    break
            assert stamp is not None
            self._hold(path)
        if replace_older:
            for older, _ in self._namesakes(path.parent, name):
                self.discard(older)
        return Entry(path, stamp["facts"])

    def names(self, kind: str) -> set[str]:
        return {stamp["name"] for stamp in map(_read_stamp, (self.root / kind).glob("*")) if stamp}

    def _build(
        self,
        path: Path,
        name: str,
        fingerprint: Fingerprint,
        build: Callable[[Path], dict[str, Any]],
        state: Callable[[Path], str],
        label: str,
    ) -> dict[str, Any]:
        if label:
            self.say(f"{label}: building, because {self._why(path, name, fingerprint)}")
        started = time.monotonic()
        files.remove(path)
        path.mkdir(parents=True)
        try:
            facts = build(path)
        except BaseException:
            files.remove(path)
            raise
        stamp = {"name": name, "fingerprint": fingerprint, "facts": facts, "state": state(path)}
        files.write(path / _STAMP, json.dumps(stamp, indent=1))
        if label:
            self.say(f"{label}: built in {time.monotonic() - started:.0f} s")
        return stamp

    def _why(self, path: Path, name: str, fingerprint: Fingerprint) -> str:
        if path.exists():
            return "it was changed after it was built" if _read_stamp(path) else "its last build did not finish"
        older = max(self._namesakes(path.parent, name), key=lambda found: found[0].stat().st_mtime, default=None)
        if not older:
            return "it is not in the cache"
        return describe_changes(older[1]["fingerprint"], fingerprint) or "another run uses a changed copy"

    def _namesakes(self, folder: Path, name: str) -> list[tuple[Path, dict[str, Any]]]:
        stamps = ((path, _read_stamp(path)) for path in folder.glob(f"{slug(name)}-*"))
        return [(path, stamp) for path, stamp in stamps if stamp and stamp["name"] == name]

    @contextmanager
    def exclusively(self, key: str, label: str) -> Iterator[None]:
        with Lock(self._lock_file(f"{key}.build")) as lock:
            for tries in itertools.count():
                if lock.take():
                    break
                if tries == 20:
                    self.say(f"{label}: waiting for another run that is preparing it")
                stopping.check_not_stopping()
                time.sleep(0.05)
            yield

    def scratch(self) -> Path:
        """A private folder that goes when this object is closed, or when the next one finds it abandoned."""
        for abandoned in (self.root / "scratch").glob("*"):
            self.discard(abandoned)
        path = self.root / "scratch" / os.urandom(4).hex()
        self._hold(path)
        path.mkdir(parents=True)
        self._scratch.append(path)
        return path

    def discard(self, path: Path) -> bool:
        """Remove an entry, unless a run is building or using it."""
        key = f"{path.parent.name}-{path.name}"
        with Lock(self._lock_file(f"{key}.build")) as build, Lock(self._use_lock(path)) as use:
            if not (build.take() and use.take()):
                return False
            (path / _STAMP).unlink(missing_ok=True)
            files.remove(path)
        return True

    def _hold(self, path: Path) -> None:
        lock = Lock(self._use_lock(path))
        lock.take(shared=True, wait=True)
        self._held.append(lock)

    def _use_lock(self, path: Path) -> Path:
        return self._lock_file(f"{path.parent.name}-{path.name}.use")

    def _lock_file(self, name: str) -> Path:
        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        return self.root / "locks" / name

    def close(self) -> None:
        for path in self._scratch:
            files.remove(path)
            self._use_lock(path).unlink(missing_ok=True)
        while self._held:
            self._held.pop().release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _read_stamp(path: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        return dict(json.loads((path / _STAMP).read_bytes()))
    return None


def describe_changes(before: Fingerprint, now: Fingerprint) -> str:
    return "; ".join(_change(part, before.get(part), value) for part, value in now.items() if before.get(part) != value)


def _change(part: str, before: Any, now: Any) -> str:
    if isinstance(before, list) and isinstance(now, list):
        moves = [f"-{item}" for item in before if item not in now] + [f"+{item}" for item in now if item not in before]
        return f"{part} changed ({', '.join(moves) if len(moves) < 7 else counted(len(moves), 'difference')})"
    return f"{part} changed ({before or 'none'} -> {now or 'none'})"
