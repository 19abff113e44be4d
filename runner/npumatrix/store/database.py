"""run.db: a concluded run as an SQLite database, from which a command reads only what it needs.

It is derived from the journal, and holds judgements as well as facts. So it is used only by the code that wrote it, and
only while it, the journal and the findings are as they were. docs/results.md describes its views, which never change.
"""

import sqlite3
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from npumatrix.base import files
from npumatrix.base.errors import UsageError
from npumatrix.base.identity import code_digest
from npumatrix.store import findings, journal

NAME = "run.db"
_STAMP = "stamp"

T = TypeVar("T")


class Database:
    def __init__(self, connection: sqlite3.Connection, file: Path) -> None:
        self._connection = connection
        self.file = file
        weakref.finalize(self, connection.close)

    @classmethod
    def open(cls, folder: Path) -> Self | None:
        """Open a run's database for reading, whichever code wrote it. None if it has none that can be read."""
        file = folder.absolute() / NAME
        # It is only ever replaced whole, so it needs no locks, which a network file system may lack.
        with suppress(sqlite3.Error):
            connection = sqlite3.connect(f"{file.as_uri()}?mode=ro&immutable=1", uri=True, check_same_thread=False)
            database = cls(connection, file)
            connection.execute("SELECT 1 FROM documents")
            return database
        return None

    @classmethod
    def open_if_current(cls, folder: Path) -> Self | None:
        database = cls.open(folder)
        if database and database.document(_STAMP, list[str]) == [*_stamp(folder), str(_commits_to(database.file))]:
            return database
        return None

    def rows(self, query: str, *parameters: object) -> list[Any]:
        try:
            return self._connection.execute(query, parameters).fetchall()
        except sqlite3.DatabaseError as error:
            raise self._damaged(error) from None

    def insert(self, table: str, width: int, rows: Iterable[tuple[object, ...]]) -> None:
        self._connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * width)})", rows)

    def document(self, name: str, kind: type[T]) -> T | None:
        """Return a value that is stored whole, or None if there is none of that name."""
        for (packed,) in self.rows("SELECT value FROM documents WHERE name = ?", name):
            try:
                return msgspec.json.decode(zlib.decompress(packed), type=kind)
            except (zlib.error, msgspec.DecodeError) as error:
                raise self._damaged(error) from None
        return None

    def required(self, name: str, kind: type[T]) -> T:
        found = self.document(name, kind)
        if found is None:
            raise self._damaged(name)
        return found

    def add_document(self, name: str, value: object) -> None:
        self.insert("documents", 2, [(name, zlib.compress(msgspec.json.encode(value), 1))])

    def _damaged(self, error: object) -> UsageError:
        return UsageError(
            "{file} is damaged ({error}). Remove it: the journal has all that it held.", file=self.file, error=error
        )


@contextmanager
def writing(folder: Path) -> Iterator[Database]:
    """Replace a run's database, whole or not at all."""
    stamp = _stamp(folder)
    with files.replacing(folder / NAME) as draft:
        try:
            with closing(sqlite3.connect(f"{Path(draft.name).absolute().as_uri()}?nolock=1", uri=True)) as connection:
                connection.executescript(Path(__file__).with_name("schema.sql").read_text())
                database = Database(connection, folder / NAME)
                yield database
                connection.commit()
                database.add_document(_STAMP, [*stamp, str(_commits_to(Path(draft.name)) + 1)])
                connection.commit()
        except sqlite3.OperationalError as error:  # such as a full disk
            raise OSError(f"{folder / NAME}: {error}") from None


def _stamp(folder: Path) -> list[str]:
    """Name all that a database is derived from."""
    found = folder / findings.NAME
    return [code_digest(), journal.stamp(folder), files.file_digest(found) if found.is_file() else ""]


def _commits_to(file: Path) -> int:
    """Return the counter in a database's header, which any SQLite client raises when it changes something."""
    with file.open("rb") as stream:
        return int.from_bytes(stream.read(28)[24:])


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
