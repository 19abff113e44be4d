from npumatrix.report.progress import Progress
from npumatrix.store.events import Blocked, Ended
from support.tables import FILE, result, run_of


def test_a_late_source_that_fails_is_shown_but_not_counted_among_the_jobs(capsys):
    run, ended = run_of([result("test_ok")]), Ended("one", "main", FILE, 0.25)
    run.apply(ended)
    with Progress() as progress:
        progress.begin(run, 1)
        progress.notice(ended)
        progress.notice(Blocked("one", "late", "test_b.py", "error", "source", "cannot fetch it"))
        progress.begin(run, 1)
        progress.notice(ended)
    assert capsys.readouterr().err.splitlines() == [
        "run id: 1 job to go, on one (NPU)",
        "[1/1] one test_a.py: 1 passed in 0.2 s",
        "one test_b.py: cannot fetch it",
        "another 1 job to go",
        "[2/2] one test_a.py: 1 passed in 0.2 s",
    ]
