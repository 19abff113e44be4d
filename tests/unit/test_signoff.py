"""Each rule of sign-off, its answer and its bundle. The runs are made up, and no hardware is behind them."""

import json
import shutil
import subprocess
from functools import partial

import pytest

from npumatrix.api.signing import signoff
from npumatrix.base.errors import UsageError
from npumatrix.cli import main
from npumatrix.config.load import load
from npumatrix.report.decision import render
from npumatrix.store import pruning
from npumatrix.store.events import Claim, Notice
from npumatrix.store.results import Results
from npumatrix.verdict.release import bundle
from support.nights import COMMIT, Nights, prepared, source, waiver_text
from support.tables import call, result

NEG, ABS = "torch.neg", "torch.abs"
MATRIX = '[env.one]\nvars = {MY_TOKEN = "hunter2hunter2"}\n'


def about(api, name, outcome="passed", seen=None, **facts):
    return result(name, outcome, {api: seen or call("device")}, marks=(api,), **facts)


PROVEN = about(NEG, "test_neg")


@pytest.fixture
def night(tmp_path):
    return partial(Nights(tmp_path / "results"), suite={"apis": (NEG,)})


@pytest.fixture
def waivers(tmp_path):
    def write(text):
        (tmp_path / "waivers.toml").write_text(text)
        return tmp_path / "waivers.toml"

    return write


@pytest.fixture
def night_of_matrix(night, tmp_path):
    file = tmp_path / "matrix.toml"
    file.write_text(MATRIX)
    return night([PROVEN], header={"config": str(file), "config_digest": load(file).digest})


def codes(decision):
    return [code.removeprefix("signoff-") for code in decision.codes]


def test_a_proven_committed_complete_run_is_signed_off(night):
    decision = signoff(night([PROVEN, about(NEG, "test_neg_large", "skipped")]))
    assert (decision.granted, decision.exit_status) == (True, 0)
    assert bundle.verify(decision.bundle, decision.digest) == ([], decision.digest)


@pytest.mark.parametrize(
    ("tests", "code"),
    [
        ([about(NEG, "test_x", "failed")], "fail"),
        ([result("test_x", "failed")], "fail"),
        ([about(ABS, "test_x", "skipped")], "not-passing"),
        ([about(NEG, "test_x", "xfailed")], "xfailed"),
        ([about(NEG, "test_x", "skipped", code="disabled")], "disabled"),
        ([about(NEG, f"test_x[{n}]", "skipped") for n in range(2)], "mostly-skipped"),
        ([about(NEG, "test_x", "crashed"), about(NEG, "test_x", attempt=2)], "crashed-first"),
        ([about(NEG, "test_x", seen=call("device", fallbacks=("aten::neg",)))], "fallback"),
        ([result("test_x", fallbacks=("aten::neg",))], "fallback"),
        ([about(ABS, "test_x", seen=call("cpu", raised="device"))], "raises"),
        ([about(ABS, "test_x", seen=call("cpu"))], "unproven"),
        ([about(ABS, "test_x", seen=call("meta"))], "unproven"),
        ([about(ABS, "test_x", checks={ABS: "unnoticed"})], "unchecked"),
        ([about(NEG, "test_x", "error", phase="setup")], "not-passing"),
        ([about(NEG, "test_x[cpu]", "failed", call("cpu"))], "cpu-copy"),
    ],
)
def test_a_cell_that_falls_short_refuses_unless_waived(night, waivers, tests, code):
    report = night([PROVEN, *tests])
    assert codes(signoff(report)) == [code]
    waived = signoff(report, waivers=waivers(waiver_text('test = "*::test_x*"')))
    assert (waived.granted, len(waived.waived)) == (True, 1)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"device": "sim"}, "simulated"),
        ({"more": [prepared(simulated=True)]}, "simulated"),
        ({"selection": {"keyword": "neg"}}, "filtered"),
        ({"selection": {"disabled_only": True}}, "filtered"),
        ({"more": [prepared(inherited=("PYTORCH_TESTING_DEVICE_ONLY_FOR",))]}, "inherited"),
        ({"finished": False}, "incomplete"),
        ({"suite": {"since": "90 days ago"}}, "narrowed"),
        ({"more": [Notice("test_typo.py", code="matches-no-chosen")]}, "listed-nowhere"),
        ({"plan": {"sources": [source(committed=False)]}}, "uncommitted"),
        ({"header": {"origin": "import"}}, "imported"),
        ({"header": {"matrix": ("one", "two")}}, "not-in-run"),
        ({"header": {"config": "/gone/away.toml", "config_digest": "1"}}, "matrix-not-found"),
    ],
)
def test_no_waiver_lifts_a_fault_of_the_run(night, waivers, options, code):
    assert codes(signoff(night([PROVEN], **options), waivers=waivers(waiver_text(f'api = "{NEG}"')))) == [code]


def test_a_column_in_which_nothing_was_on_the_npu_is_refused(night):
    assert codes(signoff(night([about(NEG, "test_neg", seen=call("nowhere"))]))) == ["nothing-on-device"]


def test_a_listed_api_with_no_test_is_refused(night):
    assert signoff(night([PROVEN], suite={"apis": (NEG, ABS)})).refusals[0].startswith(f"{ABS} on one: untested")


def test_a_declared_refusal_is_accepted(night):
    report = night([PROVEN, about(ABS, "test_abs", seen=call(raised="device"))], suite={"unsupported": (ABS,)})
    assert signoff(report).granted


def test_documented_apis_with_no_test_are_counted_and_do_not_refuse(night):
    decision = signoff(night([PROVEN], plan={"surface": {"one": {NEG: Claim(), ABS: Claim()}}}))
    assert (decision.granted, decision.scope[0].grades) == (
        True,
        {"compared": 0, "tested": 1, "exercised": 0, "none": 1},
    )


def test_a_file_that_cannot_be_collected_can_be_waived(night, waivers):
    report = night([PROVEN, result("", "error", file="test_onnx.py", phase="collection")])
    assert signoff(report, waivers=waivers(waiver_text('test = "test_onnx.py*"'))).granted


def test_a_waiver_for_one_test_leaves_the_others_to_stand_alone(night, waivers):
    report = night([PROVEN, about(ABS, "test_x", "failed"), about(ABS, "test_y", seen=call("cpu"))])
    assert not signoff(report, waivers=waivers(waiver_text('test = "*::test_x"'))).granted


@pytest.mark.parametrize("subject", ['api = "*"', 'api = "torch.*"', 'test = "*::*"', 'api = "t*h.???"'])
def test_a_waiver_for_everything_is_refused(night, waivers, subject):
    report = night([PROVEN, about(ABS, "test_abs")])
    assert codes(signoff(report, waivers=waivers(waiver_text(subject)))) == ["waiver-for-everything"]


def test_an_expired_waiver_is_refused(night, waivers):
    file = waivers(waiver_text('api = "a.b"').replace("2999", "2020"))
    assert codes(signoff(night([PROVEN]), waivers=file)) == ["waiver-expired"]


def test_a_waiver_that_is_not_needed_is_noted(night, waivers):
    decision = signoff(night([PROVEN]), waivers=waivers(waiver_text(f'api = "{NEG}"')))
    assert decision.notes[0].startswith(f"a waiver is no longer needed: {NEG}")


@pytest.mark.parametrize(
    ("tests_from", "wheel", "asked", "expected"),
    [
        (source(), COMMIT, f"torch_npu={COMMIT}", []),
        (source(), COMMIT[:9], COMMIT, []),
        (source(), "b" * 40, f"torch_npu={COMMIT}", ["other-wheel"]),
        (source(), "b" * 40, COMMIT[:7], ["other-wheel"]),
        (source(), "", COMMIT, ["other-wheel"]),
        (source(), "b" * 40, "b" * 40, ["other-commit"]),
        (source(name="ours"), "b" * 40, f"ours={COMMIT}", []),
        (source(name="ours"), "b" * 40, f"torch_npu={'b' * 40}", []),
    ],
)
def test_a_commit_of_torch_npu_must_be_the_wheels(night, tests_from, wheel, asked, expected):
    report = night([PROVEN], plan={"sources": [tests_from]}, more=[prepared(torch_npu_commit=wheel)])
    assert codes(signoff(report, commits=[asked])) == expected


def test_a_changed_matrix_is_refused_and_a_new_comment_is_not(night_of_matrix, tmp_path):
    (tmp_path / "matrix.toml").write_text(f"{MATRIX}# a comment\n")
    assert signoff(night_of_matrix).granted
    (tmp_path / "matrix.toml").write_text(f"{MATRIX}[env.two]\n")
    assert codes(signoff(night_of_matrix)) == ["matrix-changed"]


def test_a_named_matrix_must_exist(night):
    with pytest.raises(UsageError, match="no such file"):
        signoff(night([PROVEN]), config="absent.toml")


def test_the_bundle_holds_the_matrix_without_its_secrets(night_of_matrix):
    assert (signoff(night_of_matrix).bundle / "matrix.toml").read_text() == MATRIX.replace("hunter2hunter2", "***")


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("journal.jsonl", '"outcome":"skipped"', '"outcome":"passed"'),
        ("journal.jsonl", '"device":"sim"', '"device":"npu"'),
        ("journal.jsonl", '"returned_on":["cpu"]', '"returned_on":["device"]'),
        ("journal.jsonl", COMMIT, "b" * 40),
        ("report.json", '"status": "pass"', '"status": "fail"'),
        ("report.json", "}", ""),
        ("tests.jsonl", '"outcome":"passed"', '"outcome":"failed"'),
    ],
)
def test_a_journal_that_disagrees_with_its_reports_is_refused(night, file, old, new):
    tests = [PROVEN, about(NEG, "test_x", "skipped"), about(ABS, "test_abs", seen=call("cpu"))]
    path = night(tests, device="sim", header={"config_digest": "1"}).folder / file
    assert "reports-disagree" not in codes(signoff(path.parent))
    path.write_text(path.read_text().replace(old, new))
    assert "reports-disagree" in codes(signoff(path.parent))


@pytest.mark.parametrize("in_release", ["passed", "failed"])
def test_since_refuses_a_test_that_is_gone_unless_waived(night, waivers, in_release):
    release, report = night([PROVEN, about(NEG, "test_x", in_release)]), night([PROVEN])
    assert codes(signoff(report, since=release)) == ["since"]
    waived = signoff(report, since=release, waivers=waivers(waiver_text('test = "*::test_x"\noutcome = "removed"')))
    assert waived.granted
    assert not any("no longer needed" in note for note in waived.notes)


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_a_baseline_that_could_hide_a_loss_must_be_accepted(night, device):
    release, report = night([PROVEN], device=device), night([PROVEN])
    refused = signoff(report, since=release)
    assert codes(refused) == ["weak-baseline"]
    assert signoff(report, since=release, accept=refused.to_accept).granted


def test_since_reads_only_an_intact_bundle(night):
    released = signoff(night([PROVEN, about(NEG, "test_x")])).bundle
    report = night([PROVEN, about(NEG, "test_x", "skipped")])
    assert codes(signoff(report, since=released)) == ["since"]
    (released / "report.md").write_text("edited")
    with pytest.raises(UsageError, match="has been changed"):
        signoff(report, since=released)


def test_a_rehearsal_lifts_only_the_rule_of_real_hardware(night):
    release = night([PROVEN])
    assert signoff(night([PROVEN], device="sim"), rehearsal=True, since=release).exit_status == 0
    assert "cpu" in codes(signoff(night([PROVEN], device="cpu"), rehearsal=True))


def test_a_rehearsals_words_are_not_a_sign_offs(night):
    decision = signoff(night([PROVEN], device="sim"), rehearsal=True)
    assert (decision.passed, decision.granted) == (True, False)
    assert "SIMULATED" in render(decision)
    assert not any(words in render(decision) for words in ("YES", "signed off", "\nBundle:", "\nDigest:"))


def test_a_rehearsals_bundle_verifies_only_as_a_rehearsal(night, tmp_path):
    folder = signoff(night([PROVEN]), rehearsal=True, bundle=tmp_path / "evidence").bundle
    assert not (folder / "signoff.json").exists()
    assert main(["signoff", "--verify", str(folder)]) == 1
    assert main(["signoff", "--verify", str(folder), "--rehearsal"]) == 0


def test_prune_keeps_a_signed_run_and_not_a_rehearsed_one(night, tmp_path):
    signed, rehearsed, _ = (night([PROVEN]) for _ in range(3))
    signoff(signed)
    signoff(rehearsed, rehearsal=True)
    assert pruning.prune(Results(tmp_path / "results"), 1) == ([rehearsed.folder], [])


def test_the_answer_and_the_bundle_state_the_scope(night):
    more = [prepared(torch_npu_commit="b" * 40, cann="9.0.0"), prepared(torch_npu_commit="b" * 40, cann="9.1.0")]
    decision = signoff(night([PROVEN, about(NEG, "test_x", "skipped")], more=more))
    for fact in (
        "2.7.1",
        "b" * 12,
        COMMIT[:12],
        "the wheel is what was tested",
        "1 tested",
        "1 skipped",
        "hosts differ",
    ):
        assert fact in render(decision)
    evidence = json.loads((decision.bundle / "signoff.json").read_text())
    assert (evidence["warnings"], evidence["scope"][0]["wheel_commit"]) == (decision.warnings, ["b" * 40])


def test_a_long_answer_fits_one_screen_and_shows_each_kind_of_reason(night):
    failures = [about(f"torch.op{n}", f"test_{n}", "failed") for n in range(500)]
    decision = signoff(night([*failures, PROVEN, about(NEG, "test_x", "xfailed")]))
    assert len(render(decision).splitlines()) <= 24
    assert "expected failure" in render(decision)
    assert render(decision, everything=True).count("\nno: ") == 501


@pytest.mark.parametrize("edit", ["echo >> report.md", "rm junit/one.xml", "touch x", "echo >> SHA256SUMS", "rm SHA*"])
def test_any_edit_to_a_bundle_is_detected(night, edit):
    folder = signoff(night([PROVEN])).bundle
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=folder, check=True)
    subprocess.run(edit, shell=True, cwd=folder, check=True)
    assert main(["signoff", "--verify", str(folder)]) == 1


def test_only_the_digest_reveals_an_edit_that_redid_the_manifest(night, tmp_path):
    decision = signoff(night([PROVEN]))
    copy = shutil.copytree(decision.bundle, tmp_path / "copy")
    reseal = "find . -type f ! -name SHA256SUMS -printf '%P\\n' | LC_ALL=C sort | xargs sha256sum > SHA256SUMS"
    subprocess.run(f"echo >> report.md; {reseal}", shell=True, cwd=copy, check=True)
    assert main(["signoff", "--verify", str(copy)]) == 0
    assert main(["signoff", "--verify", str(copy), "--digest", decision.digest]) == 1
