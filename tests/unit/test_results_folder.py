"""Which run a name stands for, and what may be deleted or replaced in the results folder."""

import shutil

import pytest

import npumatrix
from npumatrix.base.errors import NpumatrixError, UsageError
from npumatrix.cli import main
from npumatrix.store import journal, pruning
from npumatrix.store.results import Results
from support.nights import Nights
from support.tables import result


@pytest.fixture
def night(tmp_path, monkeypatch):
    """Records a run of a matrix of the current folder."""
    monkeypatch.chdir(tmp_path)

    def record(outcome="passed", matrix="matrix.toml", **parts):
        (tmp_path / matrix).parent.mkdir(exist_ok=True)
        (tmp_path / matrix).write_text("[env.one]\n")
        header = {"config": str(tmp_path / matrix)}
        return Nights(tmp_path / "results")([result("test_a", outcome)], header=header, **parts)

    return record


def test_latest_and_previous_are_those_of_the_named_matrix(night):
    first, _, second, quick = (night(matrix=name) for name in ["nightly.toml", "matrix.toml"] * 2)
    assert npumatrix.load_run(config="nightly.toml").id == second.id
    assert npumatrix.load_run("previous", config="nightly.toml").id == first.id
    assert npumatrix.load_run().id == quick.id
    with pytest.raises(UsageError, match=r"none of release\.toml"):
        npumatrix.load_run(config="release.toml")


def test_matrices_of_one_name_are_told_apart(night):
    mine, _ = night(matrix="a/matrix.toml"), night(matrix="b/matrix.toml")
    assert npumatrix.load_run(results="results", config="a/matrix.toml").id == mine.id


def test_a_quick_run_does_not_hide_a_nights_regression(night):
    night(matrix="nightly.toml"), night("failed", "nightly.toml"), night()
    assert main(["diff", "previous", "latest", "-c", "nightly.toml"]) == 1


def test_another_matrix_is_never_the_previous_run_of_a_diff(night):
    night("failed"), night("failed", "nightly.toml")
    with pytest.raises(UsageError, match="same matrix"):
        npumatrix.diff()


def test_a_run_at_hand_says_where_the_other_side_of_a_diff_is(night, tmp_path, monkeypatch):
    old, new, _ = night(matrix="nightly.toml"), night("failed", "nightly.toml"), night()
    monkeypatch.chdir(tmp_path.parent)
    assert npumatrix.diff(old).new.header.id == new.id
    assert npumatrix.diff(old.id, new).regressed


@pytest.mark.parametrize("name", ["latest", "previous", "results/latest"])
@pytest.mark.parametrize("has_journal", [False, True])
def test_a_run_that_wrote_nothing_is_not_passed_over(night, tmp_path, name, has_journal):
    _, last = night(), night()
    folder = Results(tmp_path / "results").create()
    if has_journal:
        (folder / journal.NAME).touch()
    with pytest.raises(NpumatrixError, match=f"a newer run than {last.id} was started"):
        npumatrix.load_run(name)
    assert npumatrix.load_run(last.id).exit_status == 0


def test_nor_is_one_that_failed_before_it_had_a_folder(night, tmp_path, capsys):
    night(matrix="nightly.toml"), night(matrix="nightly.toml")
    (tmp_path / "nightly.toml").write_text("[env.one\n")
    assert main(["run", "-c", "nightly.toml"]) == 2
    capsys.readouterr()
    assert main(["diff", "previous", "latest"]) == 3
    assert "not valid TOML" in capsys.readouterr().err
    assert main(["run", "--resume"]) == 3

    night()
    assert (main(["report"]), main(["report", "-c", "nightly.toml"])) == (0, 3)
    night(matrix="nightly.toml")
    assert main(["report", "-c", "nightly.toml"]) == 0


def test_a_typing_mistake_on_the_command_line_is_no_run(night):
    last = night()
    assert main(["run", "--env", "onw"]) == 2
    assert npumatrix.load_run().id == last.id


def test_but_a_nightly_command_that_the_matrix_no_longer_fits_is_one(night):
    night(selection={"envs": ("since-renamed",)})
    assert main(["run", "--env", "since-renamed"]) == 2
    assert main(["report"]) == 3


def test_a_latest_run_that_was_deleted_is_not_passed_over(night):
    night()
    shutil.rmtree(night("failed").folder)
    with pytest.raises(NpumatrixError, match="has been removed"):
        npumatrix.load_run()


def test_the_newest_run_is_the_latest_even_if_an_older_one_set_the_link_last(night, tmp_path):
    older, newer = night(), night()
    Results(tmp_path / "results").note_start(older.stored.header)
    assert npumatrix.load_run().id == newer.id


def test_a_copy_from_an_artifact_store_is_the_latest(night, tmp_path):
    run = night()
    shutil.copytree(run.folder, tmp_path / "downloaded/latest")
    assert npumatrix.load_run(results="downloaded").id == run.id


def test_runs_in_reverse_order_do_not_turn_a_regression_into_a_fix(night):
    good, bad = night(), night("failed")
    swapped = npumatrix.diff(bad, good)
    assert (swapped.exit_status, [problem.code for problem in swapped.problems]) == (3, ["reversed-fixes"])


def test_a_baseline_of_another_ref_may_be_run_afterwards(night):
    fix, base = night(selection={"refs": (("src", "my-fix"),)}), night("failed")
    found = npumatrix.diff(base, fix)
    assert (found.exit_status, found.notes[0].code) == (0, "reversed-order")


@pytest.mark.parametrize(
    "words",
    [
        *(["run", option, ""] for option in ("--resume", "--rerun-failed", "--changed", "--ray", "--results", "--")),
        ["run", "--waivers="],
        ["report", " "],
        ["diff", "", "latest"],
        ["diff", "latest:", "latest"],
        ["diff", "latest", ":one"],
    ],
    ids=repr,
)
def test_an_unset_variable_never_means_the_default(night, capsys, words):
    night()
    assert main(words) == 2
    assert ("lacks" if ":" in "".join(words) else "is empty") in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments",
    [
        *(
            {name: ""}
            for name in ("config", "results", "resume", "rerun_failed", "waivers", "changed", "device", "ray")
        ),
        *({name: []} for name in ("targets", "envs", "suites", "apis", "wheels")),
        {"targets": [""]},
        {"refs": {"src": ""}},
    ],
    ids=repr,
)
def test_nor_does_an_empty_argument_in_python(night, arguments):
    with pytest.raises(UsageError, match="is empty"):
        npumatrix.run(**arguments)


@pytest.mark.parametrize("path", ["latest", "latest/notes.txt"])
def test_a_users_own_latest_is_left_alone(night, tmp_path, path):
    own = tmp_path / "results" / path
    own.parent.mkdir(parents=True)
    own.write_text("mine")
    with pytest.raises(UsageError, match="is not a run"):
        night()
    assert own.read_text() == "mine"


def test_prune_deletes_only_what_a_run_wrote(night, tmp_path):
    plain, annotated, archived, _ = (night().folder for _ in range(4))
    (annotated / "notes.txt").write_text("mine")
    archived.symlink_to(archived.rename(tmp_path / "archive"))
    foreign = tmp_path / "results/20200101-000000-000000"
    foreign.mkdir()
    (foreign / journal.NAME).write_text("another program's\n")

    assert pruning.prune(Results(tmp_path / "results"), 1) == ([plain, annotated], [])
    assert not plain.exists()
    assert [path.name for path in annotated.iterdir()] == ["notes.txt"]
    assert (archived / journal.NAME).exists()
    assert (foreign / journal.NAME).exists()


def test_prune_spares_the_runs_of_other_matrices(night, tmp_path):
    old, last, first_quick, _ = (night(matrix=name).folder for name in ["nightly.toml"] * 2 + ["matrix.toml"] * 2)
    assert pruning.prunable(Results(tmp_path / "results"), 1) == [old, first_quick]
    assert pruning.prunable(Results(tmp_path / "results", tmp_path / "nightly.toml"), 1) == [old]
    assert last.exists()
