"""Sign-off refuses what differs from what was tested. The runs are made up, and the repositories are real."""

import json

import pytest

from npumatrix.api.signing import signoff
from npumatrix.base import files
from npumatrix.base.cache import Cache
from npumatrix.base.errors import UsageError
from npumatrix.config.load import load
from npumatrix.report.decision import render
from npumatrix.sources import snapshots
from npumatrix.sources.blueprint import Blueprint
from npumatrix.store.events import Column, PatchRecord, SourceRecord
from npumatrix.verdict.release import bundle
from support.nights import Nights, prepared
from support.project import commit, git
from support.tables import call, result

WHEEL = "torch_npu-2.7.1-py3-none-any.whl"
BRANCH, TAG, FOLDER = 'git = "src"\nref = "main"', 'git = "src"\nref = "v1"', 'path = "src"'
TORCH = 'torch = "2.7.1"\n'
BUILT = TORCH + 'torch_npu = {source = "built", build = "make"}'


class Release:
    """A source, a wheel and a matrix, and runs that tested them as they are."""

    def __init__(self, root):
        self.root, self.source, self.wheel = root, root / "src", root / WHEEL
        files.write(self.source / "test_a.py", "")
        self.commit = commit(self.source)
        git(self.source, "tag", "v1")
        self.wheel.write_text("the candidate")

    def tested(self, source=BRANCH, env=f'{TORCH}torch_npu = "{WHEEL}"', facts=None, patches=(), more=(), **selection):
        matrix = self.root / "matrix.toml"
        matrix.write_text(f'[env.one]\n{env}\n[source.s]\n{source}\n[source.built]\ngit = "built"\n')
        digest = Blueprint(snapshots.of_folder(Cache(), self.source)).digest
        return Nights(self.root / "results")(
            [result("test_neg", calls={"torch.neg": call("device")}, marks=("torch.neg",))],
            header={
                "config": str(matrix),
                "config_digest": load(matrix).digest,
                "columns": {"one": Column("npu", torch_npu="2.7.1")},
            },
            plan={"sources": [SourceRecord("one", "s", "src", digest, True, self.commit)], "patches": list(patches)},
            more=[prepared(torch_npu_sha256=files.file_digest(self.wheel), **facts or {}), *more],
            selection=selection,
        )


@pytest.fixture
def release(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUMATRIX_CACHE", str(tmp_path / "cache"))
    return Release(tmp_path)


def kinds(report, **options):
    """The kinds of difference that refuse a run, which must be all that does, and must each be acceptable."""
    names = signoff(report, **options).to_accept
    decision = signoff(report, accept=names, **options)
    assert decision.granted, decision.refusals
    assert json.loads((decision.bundle / "signoff.json").read_text())["accepted"] == decision.accepted
    assert all(f"accepted: {name}: " in render(decision) for name in names)
    return [name.partition("-")[0] for name in names]


@pytest.mark.parametrize("source", [BRANCH, TAG, FOLDER])
def test_what_has_not_changed_is_signed_off(release, source):
    assert kinds(release.tested(source)) == []


def test_accepting_one_move_of_a_branch_does_not_accept_the_next(release):
    report = release.tested()
    commit(release.source)
    assert kinds(report) == ["moved"]
    accepted = signoff(report).to_accept
    commit(release.source)
    decision = signoff(report, accept=accepted)
    assert (decision.granted, decision.codes) == (False, ["signoff-ref-moved"])
    assert "no difference named" in decision.notes[0]


def test_naming_the_commit_signs_it_wherever_the_branch_is(release):
    report = release.tested()
    later = commit(release.source)
    assert later[:12] in signoff(report, commits=[f"s={release.commit}"]).accepted[0]
    assert signoff(report, commits=[release.commit[:7]]).granted
    assert not signoff(report, commits=[later]).granted


def test_a_tag_that_moved_is_refused(release):
    report = release.tested(TAG)
    commit(release.source)
    assert kinds(report) == []
    git(release.source, "tag", "--force", "v1")
    assert kinds(report) == ["moved"]


def test_a_folder_is_compared_by_its_files(release):
    report = release.tested(FOLDER)
    commit(release.source)
    assert kinds(report) == []
    (release.source / "test_new.py").touch()
    assert kinds(report) == ["edited"]


@pytest.mark.parametrize("source", [BRANCH, FOLDER])
def test_a_source_that_cannot_be_asked_is_refused(release, source):
    report = release.tested(source)
    release.source.rename(release.root / "away")
    assert kinds(report) == ["unchecked"]


def test_another_repository_is_a_difference_and_may_have_moved_too(release):
    mirror = release.root / "mirror"
    git(release.root, "clone", "--quiet", "src", "mirror")
    assert kinds(release.tested(sources=(("s", str(release.source)),))) == []
    report = release.tested(sources=(("s", str(mirror)),))
    assert kinds(report) == ["source"]
    commit(mirror)
    assert kinds(report) == ["source", "moved"]


def test_another_ref_is_a_difference_unless_it_is_at_the_same_commit(release):
    report = release.tested(refs=(("s", "v1"),))
    assert kinds(report) == []
    commit(release.source)
    assert kinds(report) == ["ref"]


def test_a_wheel_that_was_replaced_is_refused(release):
    report = release.tested()
    copy = release.root / "dist" / WHEEL
    files.write(copy, release.wheel.read_bytes())
    release.wheel.write_text("rebuilt")
    assert kinds(report) == ["wheel"]
    assert kinds(report, wheels=[copy]) == []


def test_a_wheel_that_was_rebuilt_in_a_find_links_folder_is_refused(release, monkeypatch):
    monkeypatch.setenv("UV_FIND_LINKS", str(release.wheel.parent))
    report = release.tested(env=f'{TORCH}torch_npu = "2.7.1"')
    assert kinds(report) == []
    release.wheel.write_text("rebuilt")
    assert kinds(report) == ["wheel"]


def test_a_wheel_from_the_command_line_must_be_named_again(release):
    report = release.tested(env=f'{TORCH}torch_npu = "2.7.1"', wheels=(str(release.wheel),))
    assert kinds(report) == ["wheel"]
    assert kinds(report, wheels=[release.wheel]) == []
    release.wheel.write_text("rebuilt")
    assert kinds(report, wheels=[release.wheel]) == ["wheel"]
    release.wheel.unlink()
    assert kinds(report) == ["wheel", "unchecked"]


def test_a_wheel_behind_a_url_cannot_be_taken_for_unchanged(release):
    report = release.tested(env=f'packages = ["torch_npu @ http://localhost/{WHEEL}"]')
    assert kinds(report) == ["unchecked"]


def test_a_built_wheel_must_be_of_its_sources_commit(release):
    files.write(release.root / "built/setup.py", "")
    report = release.tested(env=BUILT, facts={"torch_npu_commit": commit(release.root / "built")})
    assert kinds(report) == []
    commit(release.root / "built")
    assert kinds(report) == ["wheel"]


def to_packages(target, **facts):
    return {"patches": [PatchRecord("one", "a.patch", "1", targets=(target,), **facts)]}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"facts": {"repairs": ("transfer-to-npu",)}}, ["repair"]),
        ({"facts": to_packages("torch/testing/_internal/common_utils.py")}, []),
        ({"facts": to_packages("torch/testing/_internal/common_utils.py", fuzzy=True)}, ["fuzz"]),
        ({"facts": to_packages("torch/cuda/__init__.py")}, ["patched"]),
        ({"facts": to_packages("torch_npu/testing/testcase.py")}, ["patched"]),
        ({"patches": [PatchRecord("one", "a.patch", "1", fuzzy=True)]}, ["fuzz"]),
        ({"patches": [PatchRecord("one", "a.patch", "1", notes=("hunk 1 applied with fuzz 2",))]}, ["fuzz"]),
        ({"patches": [PatchRecord("one", "a.patch", "1", notes=("hunk 1 applied (offset 3 lines)",))]}, []),
        ({"more": [prepared(torch_npu_sha256="another")]}, ["wheels"]),
    ],
)
def test_what_was_changed_for_the_run_is_a_difference(release, options, expected):
    assert kinds(release.tested(**options)) == expected


@pytest.mark.parametrize("option", ["since", "waivers", "bundle", "config"])
def test_an_empty_value_switches_no_check_off(release, option):
    with pytest.raises(UsageError, match="is empty"):
        signoff(release.tested(), **{option: ""})


@pytest.mark.parametrize("digest", ["", "a", "null"])
def test_a_digest_that_is_none_is_an_error(release, digest):
    with pytest.raises(UsageError, match="not a digest"):
        bundle.verify(signoff(release.tested()).bundle, digest)


def test_a_bundle_replaces_nothing(release):
    (release.root / "link").symlink_to("nowhere")
    for taken in ("src", WHEEL, "link"):
        with pytest.raises(UsageError, match="exists"):
            signoff(release.tested(), bundle=release.root / taken)
