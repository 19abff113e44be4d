"""triage.json: what `triage` found out about a run's causes. Add fields with defaults, and change nothing else."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from npumatrix.base import files
from npumatrix.base.errors import UsageError
from npumatrix.base.redaction import redactor
from npumatrix.store.events import Key, Record

NAME = "triage.json"

# Whose fault a failure is, in the order in which reports show them.
Origin = Literal["device", "patch", "wheel", "environment", "test", "order", "flaky", "limit", "aftermath", "unknown"]


class Culprit(Record, frozen=True):
    """What exactly is at fault, as far as that is known."""

    # Such as "aten::mul", or CANN's "aclnnMul".
    operator: str = ""
    # The patch's path in its source, and the "@@" line of its hunk.
    patch: str = ""
    hunk: str = ""
    # The id of the earlier test that leaves a test failing.
    after: str = ""


class Onset(Record, frozen=True):
    """What changed between the last run without a cause and the first with it."""

    # The source whose commits these are, and the full id and the subject of the one that brought the cause.
    source: str = ""
    commit: str = ""
    subject: str = ""
    # If no one commit was shown: the last that is known to be good, and the first that is known to be bad.
    between: tuple[str, str] | None = None
    # The few commits in that range that changed the test's file or patch, each with its subject. None was tried.
    suspects: tuple[tuple[str, str], ...] = ()
    # Each package, or "CANN", that changed, with its versions before and after.
    versions: tuple[tuple[str, str, str], ...] = ()


class Finding(Record, frozen=True):
    """What experiments showed about a cause, or about some of its tests."""

    # The id that the cause has from the text alone.
    cause: str
    # "unknown" leaves the origin that the text shows.
    origin: Origin = "unknown"
    culprit: Culprit = Culprit()
    onset: Onset = Onset()
    # The tests that are split off from the cause, each as (environment, suite, id). Empty means all the others.
    tests: tuple[Key, ...] = ()
    # The tests that were run again. The first makes the best example.
    tried: tuple[Key, ...] = ()
    # No experiment is left to make, so a later triage passes over the cause.
    is_complete: bool = False


def read(folder: Path) -> list[Finding]:
    """Return a run's findings. It has none until it has been triaged."""
    try:
        return msgspec.json.decode((folder / NAME).read_bytes(), type=list[Finding])
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise UsageError(
            "cannot read {file}: {error}. Remove it, and run `npumatrix triage`.", file=folder / NAME, error=error
        ) from None


def write(folder: Path, findings: Sequence[Finding]) -> None:
    """Replace a run's findings."""
    encoded = msgspec.json.encode(list(map(_without_secrets, findings)))
    files.write(folder / NAME, msgspec.json.format(encoded, indent=1).decode() + "\n")


def of_shards(folders: Iterable[Path]) -> list[Finding]:
    """Return the findings of a run's shards as one list. Where they disagree on a whole cause, none stands."""
    of_parts: list[Finding] = []
    of_wholes: dict[str, list[Finding]] = defaultdict(list)
    for folder in folders:
        for finding in read(folder):
            (of_parts if finding.tests else of_wholes[finding.cause]).append(finding)
    agreed = [found for found in of_wholes.values() if len({(each.origin, each.culprit) for each in found}) == 1]
    return of_parts + [found[0] for found in agreed]


def _without_secrets(finding: Finding) -> Finding:
    """A commit's subject is the only free text. All else is a name, by which something is looked up."""
    onset, scrub = finding.onset, redactor().scrub
    suspects = tuple((commit, scrub(subject)) for commit, subject in onset.suspects)
    return replace(finding, onset=replace(onset, subject=scrub(onset.subject), suspects=suspects))
