"""What `docs check` and `port` add to a finished run, for the text of its pull requests."""

from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Self

import msgspec

from npumatrix.base import files, redaction


class Attachment(msgspec.Struct):
    """A file of its own in a run's folder. A journal must not change once it has been signed off."""

    FILE: ClassVar[str]

    def store(self, run: Path) -> None:
        files.write(run / self.FILE, msgspec.json.encode(redaction.redactor().scrub(msgspec.to_builtins(self))))

    @classmethod
    def of(cls, run: Path) -> Self | None:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((run / cls.FILE).read_bytes(), type=cls)
        return None


class CheckedDocs(msgspec.Struct):
    """One version's support docs, compared with a run."""

    # The run's public APIs that have an entry, and those that have none.
    listed: list[str] = []
    unlisted: list[str] = []
    # Each API whose entry the results contradict, and how.
    contradicted: list[tuple[str, str]] = []


class DocsCheck(Attachment):
    FILE = "docs-check.json"
    # By environment. None for a version that has no docs.
    versions: dict[str, CheckedDocs | None] = {}


class PullRequest(msgspec.Struct):
    """One version's change, as its pull request describes it."""

    # The commit of the version's branch that it starts from.
    base: str
    message: str
    files: list[str]
    # The branch's own template for pull requests, if it has one.
    template: str = ""
    is_committed: bool = True


class PullRequests(Attachment):
    FILE = "pull-requests.json"
    versions: dict[str, PullRequest] = {}
    # The id of the run of the same tests without the change. Empty if all are new.
    before: str = ""
