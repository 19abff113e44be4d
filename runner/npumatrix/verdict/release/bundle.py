"""The evidence for a sign-off, in a folder that can be checked later.

A rehearsal's bundle has the same files under other names, so that nothing takes it for a sign-off's.
"""

import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import msgspec

from npumatrix import __version__
from npumatrix.base import files
from npumatrix.base.errors import UsageError
from npumatrix.messages.translation import tr
from npumatrix.store import journal
from npumatrix.store.results import SIGNED, now
from npumatrix.store.run import Run
from npumatrix.verdict.release.signoff import Decision

FORMAT = 1
MANIFEST = "SHA256SUMS"
# Each names a bundle's folder, before its digest, and the JSON file that holds its decision.
_SIGNOFF, _REHEARSAL = "signoff", "rehearsal"
_DIGITS_IN_NAME = 16
_FEWEST_DIGITS = 7


def write(
    run: Run,
    decision: Decision,
    waivers: Path | None,
    target: Path | None,
    write_reports: Callable[[Path], None],
    matrix: Mapping[str, str] | None = None,
) -> tuple[Path, str]:
    """Write a bundle, and return its folder and its digest, which is that of the manifest.

    `matrix` has the text of each of the matrix's files, by its name in the bundle.
    """
    if target and os.path.lexists(target):
        raise UsageError("{target} exists. Name a new folder for the bundle.", target=target)
    kind = _REHEARSAL if decision.rehearsal else _SIGNOFF
    parent = target.absolute().parent if target else run.folder
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, prefix=f".{kind}-") as scratch:
        draft = Path(scratch, "bundle")
        write_reports(draft)
        journal.copy(run.folder, draft)
        files.write(draft / "waivers.toml", waivers.read_bytes() if waivers else b"")
        for name, text in (matrix or {}).items():
            files.write(draft / name, text)
        files.write(draft / f"{kind}.json", _evidence(run, decision))
        files.write(draft / MANIFEST, _manifest(_checksums(draft)))
        digest = files.file_digest(draft / MANIFEST)
        target = target or run.folder / f"{kind}-{digest[:_DIGITS_IN_NAME]}"
        if not target.exists():
            draft.rename(target)
    if not decision.rehearsal:
        with (run.folder / SIGNED).open("a", encoding="utf-8") as record:
            record.write(json.dumps({"envs": decision.envs, "bundle": target.name, "digest": digest}) + "\n")
    return target, digest


def is_bundle(folder: Path) -> bool:
    return (folder / MANIFEST).exists()


def is_rehearsal(folder: Path) -> bool:
    return (folder / f"{_REHEARSAL}.json").exists()


def verify(folder: Path, expected_digest: str | None = None, *, rehearsal: bool = False) -> tuple[list[str], str]:
    """Return every fault of a sign-off's bundle, or of a rehearsal's, and its digest.

    Only a digest that was kept elsewhere reveals an edit that also redid the manifest.
    """
    if not folder.is_dir():
        raise UsageError("{folder} is not a folder. Name the bundle that `npumatrix signoff` wrote.", folder=folder)
    if expected_digest is not None and not re.fullmatch(rf"[0-9a-fA-F]{{{_FEWEST_DIGITS},64}}", expected_digest):
        raise UsageError(
            '--digest: "{expected_digest}" is not a digest. Give the one that sign-off printed.',
            expected_digest=expected_digest,
        )
    if not (folder / MANIFEST).is_file():
        return [tr("{file} is missing", file=MANIFEST)], ""
    digest = files.file_digest(folder / MANIFEST)
    faults = [*_faults_of_kind(folder, rehearsal), *_faults_of_files(folder)]
    expected = [expected_digest.lower()] if expected_digest else []
    if in_name := re.fullmatch(rf"(?:{_SIGNOFF}|{_REHEARSAL})-([0-9a-f]{{{_DIGITS_IN_NAME}}})", folder.resolve().name):
        expected.append(in_name[1])
    for wanted in expected:
        if not digest.startswith(wanted):
            faults.append(tr("the bundle's digest is {digest}, not {wanted}", digest=digest, wanted=wanted))
    return list(dict.fromkeys(faults)), digest


def _faults_of_kind(folder: Path, rehearsal: bool) -> Iterator[str]:
    decision_file = f"{_REHEARSAL if rehearsal else _SIGNOFF}.json"
    if is_rehearsal(folder) and not rehearsal:
        yield tr("it is the bundle of a rehearsal, which is not a sign-off. Add --rehearsal to check it as one")
    elif not (folder / decision_file).is_file():
        yield tr("{file} is missing", file=decision_file)


def _faults_of_files(folder: Path) -> Iterator[str]:
    manifest = (folder / MANIFEST).read_bytes().decode(errors="replace")
    listed = {name: sha256 for sha256, name in re.findall(r"^([0-9a-f]{64})  (.+)\n", manifest, re.MULTILINE)}
    actual = _checksums(folder)
    for name in listed | actual:
        if name not in actual:
            yield tr("{file} is missing", file=name)
        elif name not in listed:
            yield tr("{file} was added", file=name)
        elif listed[name] != actual[name]:
            yield tr("{file} was changed", file=name)
    if manifest != _manifest(listed):
        yield tr("{file} was changed", file=MANIFEST)


def _manifest(checksums: Mapping[str, str]) -> str:
    return "".join(f"{sha256}  {name}\n" for name, sha256 in sorted(checksums.items()))


def _checksums(folder: Path) -> dict[str, str]:
    checksums = {}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if name == MANIFEST:
            continue
        if path.is_symlink():
            checksums[name] = "a link"
        elif path.is_file():
            checksums[name] = files.file_digest(path)
    return checksums


def _evidence(run: Run, decision: Decision) -> bytes:
    assert run.plan is not None, "a run with no plan is refused"
    document = {
        "format": FORMAT,
        "rehearsal": decision.rehearsal,
        "rehearsed" if decision.rehearsal else "signed": now(),
        "tool": __version__,
        "run": run.header.id,
        "since": decision.since,
        "matrix_digest": run.header.config_digest,
        "envs": decision.envs,
        "scope": decision.scope,
        "refusals": decision.refusals,
        "waived": decision.waived,
        "accepted": decision.accepted,
        "notes": decision.notes,
        "warnings": decision.warnings,
        "environments": {env: run.prepared[env] for env in decision.envs},
        "sources": [source for source in run.plan.sources if source.env in decision.envs],
        "patches": [patch for patch in run.plan.patches if patch.env in decision.envs],
    }
    return msgspec.json.format(msgspec.json.encode(document), indent=1)
