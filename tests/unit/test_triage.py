"""The parts of `triage` that run nothing: hunks, the search for a commit, and what a sample says about its cause."""

from types import SimpleNamespace

import pytest

from npumatrix.sources import patching
from npumatrix.sources.diffs import Patch
from npumatrix.sources.repository import LogEntry
from npumatrix.store.events import Result
from npumatrix.store.findings import Culprit, Onset
from npumatrix.triaging import hunks, onsets
from npumatrix.triaging.changes import Move
from npumatrix.triaging.experiments import Inquiry, Trial
from npumatrix.triaging.sampling import Sample
from npumatrix.verdict.causes.cause import Cause
from support.project import diff

LINES = "".join(f"{number}\n" for number in range(30))


def result(test="test/test_a.py::test_a", outcome="failed", message="AssertionError: wrong", **fields):
    return Result("one", "main", test.partition("::")[0], test, outcome, message, **fields)


@pytest.mark.parametrize("heading", ["", "diff --git a/{0} b/{0}\nindex 1234567..89abcde 100644\n"])
def test_a_patch_applies_with_any_number_of_its_first_hunks(heading):
    changed = LINES.replace("\n2\n", "\ntwo\n-- a\n").replace("\n25\n", "\n")
    text = "A message.\n" + "".join(heading.format(name) + diff(name, LINES, changed) for name in ("a", "b"))
    all_hunks = list(hunks.hunks_of(Patch("p", text.encode())))
    first_only = LINES.replace("\n2\n", "\ntwo\n-- a\n").encode()

    def applied(count):
        (patch,) = hunks.without(all_hunks[count:])
        report, changes = patching.attempt(patch, lambda _: LINES.encode())
        assert not report.error
        return changes.contents

    assert [hunk.culprit.hunk for hunk in all_hunks] == ["@@ -1,6 +1,7 @@", "@@ -23,7 +24,6 @@"] * 2
    assert hunks.without(all_hunks) == (Patch("p", b""),)
    assert applied(1) == {"a": first_only}
    assert applied(3) == {"a": changed.encode(), "b": first_only}


def test_only_patches_that_a_test_meets_are_suspected():
    def patch(target, line="import torch_npu\n"):
        return Patch(target, diff(target, "", line).encode())

    of_tree = ["test/test_a.py", "test/jit/test_list.py", "test/fx/test_list.py", "test/conftest.py", "test/test_b.py"]
    of_torch = [patch("torch/utils.py", "scale = sizes[rank]\n"), patch("torch/other.py", "scale = sizes[rank]\n")]
    failure = result(message="torch/utils.py:3: in f\n    scale = sizes[rank]\nE   IndexError")
    found = hunks.bearing_on(failure, "from jit.test_list import A\n", list(map(patch, of_tree)), of_torch)
    suspected = ["test/jit/test_list.py", "test/conftest.py", "test/test_a.py", "torch/utils.py"]
    assert [hunk.patch.name for hunk in found] == suspected


def search(paths, ending_at):
    """Search 50 commits, of which these change these paths. Return the onset, and how many experiments it took."""
    commits = [LogEntry(str(number), "", [paths.get(number, "README")]) for number in range(50)]
    changes = SimpleNamespace(moves=lambda _: [Move("branch", "-1", "49", commits)], move_of_wheel=lambda _: None)
    inquiry = Inquiry(result(), recurs=True, onset=Onset(versions=(("CANN", "8", "9"),)))
    steps, trial, count = onsets.find(inquiry, changes), None, 0
    while True:
        try:
            experiment = steps.send(trial)
        except StopIteration:
            return inquiry.onset, count
        trial, count = Trial(ending_at(int(dict(experiment.commits)["branch"]))), count + 1


@pytest.mark.parametrize("bad", range(50))
def test_any_commit_is_found_and_the_likely_one_soonest(bad):
    def ending_at(commit):
        return result() if commit >= bad else result(outcome="passed")

    for paths, most in [({bad: "patches/test_a.py.patch"}, 3), ({20: "test/test_a.py", 31: "test/helper.py"}, 9)]:
        onset, count = search(paths, ending_at)
        assert onset == Onset("branch", str(bad))
        assert count <= most


def test_no_commit_is_named_beside_one_that_could_not_run_or_if_the_old_one_fails_too():
    def ending_at(commit):
        if commit in (29, 30):
            return result("test/test_a.py", "error", "SyntaxError", phase="collection")
        return result() if commit > 30 else result(outcome="passed")

    assert search({}, ending_at)[0] == Onset("branch", between=("28", "31"))
    assert search({}, lambda _: result()) == (Onset(versions=(("CANN", "8", "9"),)), 1)


def findings_of(tests, verdict_on):
    """Let a sample grow until it wants no more. Return each test's origin and operator, and how many were tried."""
    lab = SimpleNamespace(start_up=lambda _: 1.0, seconds_of=lambda test: test.seconds)
    sample = Sample(Cause("id", "", tests), lab, lambda _: Onset())
    while inquiries := sample.take_more():
        for inquiry in inquiries:
            inquiry.recurs = inquiry.is_closed = True
            inquiry.judge(*verdict_on(inquiry.failure))
    *parts, rest = sample.findings()
    named = {key[2]: finding for finding in parts for key in finding.tests}
    found = [named.get(test.id, rest) for test in tests]
    return [(finding.origin, finding.culprit) for finding in found], len(sample.inquiries)


MANY = [
    result(f"test_{file}.py::test_{name}[{n}]", seconds=1) for file in range(5) for name in "abcd" for n in range(9)
]


def test_a_few_tests_that_agree_speak_for_all():
    assert findings_of(MANY, lambda _: ("test", Culprit())) == ([("test", Culprit())] * len(MANY), 3)


@pytest.mark.parametrize(
    "verdict_on",
    [
        lambda test: ("patch", Culprit(patch=test.file, hunk="@@")),
        lambda test: (
            ("device", Culprit("aten::mul")) if test.file in ("test_1.py", "test_4.py") else ("test", Culprit())
        ),
        lambda test: ("flaky", Culprit()) if test.file < "test_3.py" else ("test", Culprit()),
    ],
)
def test_a_cause_whose_tests_disagree_is_split_by_one_test_of_each_function(verdict_on):
    assert findings_of(MANY, verdict_on) == (list(map(verdict_on, MANY)), 20)
