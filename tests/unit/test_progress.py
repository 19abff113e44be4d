import threading

from npumatrix.report import progress as module
from npumatrix.report.progress import Progress
from npumatrix.store.events import Blocked, Collected, Ended
from support.tables import FILE, result, run_of

LONG, SHORT = ("one", "main", "test_long.py"), ("one", "main", FILE)


def started(budget=None):
    progress = Progress(budget)
    progress.silence()
    progress.begin(run_of([]), {LONG: 900, SHORT: 100})
    return progress


def test_the_time_left_weighs_the_files_and_counts_a_part_of_one():
    progress = started()
    assert progress.status(5) == "0/2 files in 0:00:05"
    progress.notice(result("test_ok"))
    progress.notice(Ended(*SHORT, 60))
    assert progress.status(60) == "1/2 files in 0:01:00, about 9 min left: 1 passed"
    progress.notice(Collected(*LONG, [f"test_{number}" for number in range(8)], 8))
    for number in range(4):
        progress.notice(result(f"test_{number}", "failed", file=LONG[2]))
    assert progress.status(7200) == "1/2 files in 2:00:00, about 2.0 h left: 1 passed, 4 failed"


def test_a_budget_limits_the_time_left():
    progress = started(budget=600)
    progress.notice(Ended(*SHORT, 60))
    assert "about 10 min left" in progress.status(3600)


def test_a_late_source_that_fails_is_not_counted_among_the_files():
    progress = started()
    progress.notice(Blocked("one", "late", "test_b.py", "error", "source", "cannot fetch it"))
    assert progress.status(1).startswith("0/2 files")


def test_a_log_gets_the_first_failure_of_a_file_and_no_line_for_each_file(monkeypatch):
    monkeypatch.setattr(module, "_SECONDS_TO_FIRST_NEWS", 0)
    said, has_news = [], threading.Event()
    with Progress() as progress:
        progress.say = lambda line: (said.append(line), "failed one" in line and has_news.set())
        for name in ("test_x", "test_y"):
            progress.notice(result(name, "failed", message="wrong"))
        progress.begin(run_of([]), {SHORT: 1})
        progress.notice(Ended(*SHORT, 1))
        assert has_news.wait(60)
    assert said[0] == "run id: 1 file to go, on one (NPU)"
    assert said[1].endswith("left: 2 failed")
    assert said[2] == "  failed one test_a.py::test_x: wrong"
