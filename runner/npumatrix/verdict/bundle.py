"""The evidence for a sign-off, in a folder that can be checked later."""

import json
import re
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import msgspec

from npumatrix import __version__, files
from npumatrix.errors import UsageError
from npumatrix.store import journal
from npumatrix.store.results import SIGNED, now
from npumatrix.store.run import Run
from npumatrix.verdict.signoff import Decision

FORMAT = 1
MANIFEST = "SHA256SUMS"
_EVIDENCE = "signoff.json"


def write(
    run: Run, decision: Decision, waivers: Path | None, target: Path | None, write_reports: Callable[[Path], None]
) -> tuple[Path, str]:
    """The bundle's folder and its digest, which is that of the manifest."""
    if target and target.exists():
        raise UsageError(f"{target} exists. Name a new folder for the bundle.")
    parent = target.absolute().parent if target else run.folder
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, prefix=".signoff-") as scratch:
        draft = Path(scratch, "bundle")
        write_reports(draft)
        shutil.copyfile(run.folder / journal.NAME, draft / journal.NAME)
        files.write(draft / "waivers.toml", waivers.read_bytes() if waivers else b"")
        files.write(draft / _EVIDENCE, json.dumps(_evidence(run, decision), indent=1, ensure_ascii=False))
        files.write(draft / MANIFEST, "".join(f"{sha256}  {name}\n" for name, sha256 in _checksums(draft).items()))
        digest = files.file_digest(draft / MANIFEST)
        target = target or run.folder / f"signoff-{digest[:16]}"
        if not target.exists():
            draft.rename(target)
    with (run.folder / SIGNED).open("a", encoding="utf-8") as record:
        record.write(json.dumps({"envs": decision.envs, "bundle": target.name, "digest": digest}) + "\n")
    return target, digest


def verify(folder: Path, expected_digest: str = "") -> tuple[list[str], str]:
    """Every fault, and the digest. Only a digest kept elsewhere reveals an edit that also redid the manifest."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder. Name the bundle that `npumatrix signoff` wrote.")
    if not (folder / MANIFEST).is_file():
        return [f"{MANIFEST} is missing"], ""
    manifest, digest = (folder / MANIFEST).read_bytes().decode(errors="replace"), files.file_digest(folder / MANIFEST)
    listed = {name: sha256 for sha256, name in re.findall(r"^([0-9a-f]{64})  (.+)\n", manifest, re.MULTILINE)}
    actual = _checksums(folder)
    faults = [f"{name} is missing" for name in {**listed, _EVIDENCE: ""} if name not in actual]
    faults += [f"{name} was added" for name in actual if name not in listed]
    faults += [f"{name} was changed" for name in actual if listed.get(name, actual[name]) != actual[name]]
    if manifest != "".join(f"{sha256}  {name}\n" for name, sha256 in sorted(listed.items())):
        faults.append(f"{MANIFEST} was changed")
    in_name = re.fullmatch(r"signoff-([0-9a-f]{16})", folder.resolve().name)
    for wanted in filter(None, (expected_digest.lower(), in_name and in_name[1])):
        if not digest.startswith(wanted):
            faults.append(f"the bundle's digest is {digest}, not {wanted}")
    return faults, digest


def _checksums(folder: Path) -> dict[str, str]:
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path != folder / MANIFEST}
    return {
        name: "a link" if path.is_symlink() else files.file_digest(path)
        for name, path in sorted(paths.items())
        if path.is_file() or path.is_symlink()
    }


def _evidence(run: Run, decision: Decision) -> dict[str, object]:
    assert run.plan is not None
    return {
        "format": FORMAT,
        "signed": now(),
        "tool": __version__,
        "run": run.header.id,
        **asdict(decision),
        "environments": msgspec.to_builtins({env: run.prepared[env] for env in decision.envs}),
        "sources": msgspec.to_builtins([source for source in run.plan.sources if source.env in decision.envs]),
        "patches": msgspec.to_builtins([patch for patch in run.plan.patches if patch.env in decision.envs]),
    }
