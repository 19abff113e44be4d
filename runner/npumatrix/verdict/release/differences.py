"""Ways in which what was tested is not what will be released. Each refuses a sign-off until the signer accepts it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from npumatrix.base import files
from npumatrix.messages import Message, Template, parts, planning
from npumatrix.messages import signoff as messages
from npumatrix.store.events import PatchRecord
from npumatrix.store.run import Run
from npumatrix.verdict import status
from npumatrix.verdict.cells import proof

_DIGITS_IN_NAME = 8
# PyTorch ships its tests' helpers in its wheel. A patch to those changes the tests, and not what they test.
_TEST_HELPERS = "/torch/testing/"


@dataclass(frozen=True)
class Difference:
    # What `--accept` takes. It stands for the facts, so that accepting one difference never accepts the next.
    name: str
    what: Message
    # The source that it is about, and the commit that was tested. A `--commit` of that settles it.
    source: str = ""
    commit: str = ""

    @classmethod
    def of(cls, kind: str, facts: object, what: Message, source: str = "", commit: str = "") -> Self:
        return cls(f"{kind}-{files.digest(facts)[:_DIGITS_IN_NAME]}", what, source, commit)


def in_column(run: Run, env: str) -> Iterator[Difference]:
    """Yield the differences that the journal itself shows."""
    builds = run.prepared[env]
    wheels = wheels_of(run, env)
    if len(wheels) > 1:
        yield Difference.of("wheels", wheels, messages.SEVERAL_WHEELS(env=env, count=len(wheels)))
    for repair in sorted({repair for build in builds for repair in build.repairs}):
        yield Difference.of("repair", [env, repair, wheels], messages.REPAIRED(env=env, repair=repair))

    to_packages = [patch for build in builds for patch in build.patches]
    to_sources = [patch for patch in run.plan.patches if patch.env == env] if run.plan else []
    if to_code := list(filter(_changes_tested_code, to_packages)):
        yield _of_patches("patched", env, to_code, messages.PACKAGES_PATCHED)
    if fuzzy := list(filter(_is_fuzzy, to_sources + to_packages)):
        yield _of_patches("fuzz", env, fuzzy, messages.FUZZY)

    for notice in run.notices:
        if notice.env == env and notice.code == messages.LISTED_IN_NO_VERSION.code:
            what = parts.TITLED(title=env, text=notice.message)
            yield Difference.of("unmatched", [env, notice.values], what)


def of_baseline(release: Run, envs: Sequence[str], rehearsal: bool) -> Iterator[Difference]:
    """Yield what the run of `--since` lacks. A test that it did not run on a chip cannot be seen to get worse."""
    flaws = []
    if status.filters_of(release):
        flaws.append(messages.FLAW_FILTERED())
    if not release.finished or any(notice.problem for notice in release.notices):
        flaws.append(messages.FLAW_INCOMPLETE())
    for env in envs:
        if env not in release.header.columns:
            flaws.append(messages.FLAW_WITHOUT_ENV(env=env))
        elif release.header.columns[env].device == "cpu":
            flaws.append(messages.FLAW_CPU(env=env))
        elif proof.device_of(release, env) == "sim" and not rehearsal:
            flaws.append(messages.FLAW_SIMULATED(env=env))
    for flaw in flaws:
        what = messages.WEAK_BASELINE(run=release.header.id, flaw=flaw)
        yield Difference.of("baseline", what.text, what)


def wheels_of(run: Run, env: str) -> list[str]:
    """Return the digests of the torch_npu wheels that a column tested. One that is not known is empty."""
    return sorted({build.torch_npu_sha256 for build in run.prepared[env]})


def _of_patches(kind: str, env: str, patches: Sequence[PatchRecord], template: Template) -> Difference:
    # The notes say where each hunk landed, which may change while the patch does not.
    facts = sorted({(patch.name, patch.sha256, patch.notes if kind == "fuzz" else ()) for patch in patches})
    names = planning.listed(sorted({patch.name for patch in patches}))
    return Difference.of(kind, [env, facts], template(env=env, patches=names))


def _changes_tested_code(patch: PatchRecord) -> bool:
    # Release 0.1 recorded no targets, but torch_npu names each patch after its target.
    return any(_TEST_HELPERS not in f"/{path}" for path in patch.targets or [patch.name])


def _is_fuzzy(patch: PatchRecord) -> bool:
    # Release 0.1 recorded only the notes.
    return patch.fuzzy or any("with fuzz" in note for note in patch.notes)
