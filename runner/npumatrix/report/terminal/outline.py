"""All that the terminal says about a run, in one language, before it is fitted to a screen.

A large run stores its outlines, so that `report` has only to lay one out.
"""

from msgspec import Struct

from npumatrix.store.database import Database


class Entry(Struct, frozen=True):
    text: str
    colour: str | None = None


class Row(Struct):
    name: str
    entries: tuple[Entry, ...]
    is_file: bool = False


class Remark(Struct):
    text: str
    # It is cut off at the edge of the screen, rather than wrapped.
    is_one_line: bool = True


class Task(Struct, kw_only=True):
    """A cause of failures."""

    # Tasks are shown under their headings, in the order of these.
    heading: str
    place_of_heading: int
    title: str
    colour: str
    is_brief: bool
    is_limit: bool
    extent: str
    # Its APIs, or else its files.
    names: list[str]
    found: str
    command: str
    # The rest of the example's message, what that test printed, and the other tests. Empty if it is brief.
    quoted: list[str] = []
    printed: list[str] = []
    also: str = ""
    # Counts the causes that come after it.
    others: str = ""


class NextStep(Struct):
    command: str = ""
    # The command needs the run's folder, unless that is the one which it takes by default.
    takes_run: bool = False


class OneFile(Struct):
    """What the report of a single file falls back on, to fit its few lines."""

    rows: list[Row]
    remarks: list[Remark]


class Outline(Struct, kw_only=True):
    everything: bool
    shows_every_test: bool
    # A large table's APIs by status, below a row of headings.
    counts: list[list[str]]
    # Each column's heading in one line, and in two.
    headings: list[str]
    envs: list[str]
    devices: list[str]
    rows: list[Row]
    # It stands for the table if there are neither counts nor rows.
    count_of_rows: str
    remarks: list[Remark]
    tasks: list[Task]
    problems: list[str]
    tally: str
    verdict: Entry
    next_step: NextStep
    one_file: OneFile | None
    exit_status: int

    def store(self, database: Database, language: str) -> None:
        database.add_document(f"outline {language}", self)


def stored(database: Database, language: str) -> Outline | None:
    return database.document(f"outline {language}", Outline)
