"""`--budget`, long files and shards, with real processes."""

import json

from support.project import PASSING

# Each test notes its process.
SLOW = """
    import os, time, pytest
    @pytest.mark.parametrize("name", [f"t{number:03}" for number in range(COUNT)])
    def test_one(name):
        with open("NOTES/ran", "a") as notes:
            print(name, os.getpid(), file=notes)
        time.sleep(SECONDS)
"""


def slow(count, seconds):
    return SLOW.replace("COUNT", str(count)).replace("SECONDS", str(seconds))


def processes(project):
    """The tests of each process since the last call."""
    by_process = {}
    for line in (project.notes / "ran").read_text().splitlines():
        name, process = line.split()
        by_process.setdefault(process, []).append(name)
    (project.notes / "ran").unlink()
    return sorted(by_process.values())


def test_a_long_file_is_shared_at_once_and_in_the_same_way_the_next_night(project):
    project.suite({"test_long.py": slow(256, 0.5)})
    assert set(project.run("-j16").outcomes.values()) == {"passed"}
    first = processes(project)
    assert len(first) > 2
    assert [name for part in first for name in part] == [f"t{number:03}" for number in range(256)]
    project.run("-j16")
    assert processes(project) == first


def test_a_budget_gives_each_file_a_turn_and_the_next_night_goes_on(project):
    hangs = "import time\ndef test_waits(): time.sleep(500)\n"
    project.suite({"test_long.py": slow(500, 0.5), "test_hangs.py": hangs, "test_short.py": PASSING * 50})
    project.run("-k", "test_ok")  # builds the environment
    first = project.run("-j2", "--budget", "20s")
    assert (first.outcomes["test_ok"], "test_waits" in first.outcomes) == ("passed", False)
    left_out = 502 - len(first.lines)
    assert f"{left_out} tests of 2 files" in first.stdout
    assert (first.report["filtered"], first.report["complete"]) == (True, True)
    assert "--budget" in project.call("signoff", "--rehearsal", expect=1).stdout

    project.run("-j2", "--budget", "20s")
    journal = map(json.loads, (project.root / "results/latest/journal.jsonl").read_text().splitlines())
    began = [line["id"] for line in journal if line["event"] == "began" and line["file"] == "test_long.py"]
    assert began[0].partition("::")[2] not in first.outcomes
    assert "No regression" in project.call("diff", "previous", "latest").stdout


def test_shards_share_a_file_with_many_tests(project):
    project.suite({"test_many.py": slow(120, 0), "test_few.py": slow(3, 0).replace("test_one", "test_few")})
    shards = [project.run("--shard", f"{number}/2") for number in (1, 2)]
    assert sorted(len(shard.lines) for shard in shards) == [60, 63]
    merged = project.call("merge", *(shard.folder for shard in shards))
    assert (len(merged.outcomes), set(merged.outcomes.values())) == (123, {"passed"})


def test_a_file_without_tests_is_named(project):
    project.suite({"test_a.py": PASSING, "test_empty.py": "def helper(): pass\n"})
    assert "no test was collected from 1 file: test_empty.py" in project.run().stdout
