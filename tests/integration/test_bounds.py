"""A job stays within its memory and its cores."""

import textwrap

LIMITED = {"memory": "200MB"}
HEAD = """
import os, subprocess, sys, time

def fill(megabytes):
    return bytearray(b"x") * (megabytes * 10**6)
"""


def file_of(tests):
    return {"test_a.py": HEAD + textwrap.dedent(tests)}


def test_the_test_that_passes_the_limit_is_stopped_and_the_file_goes_on(project, isolation):
    tests = """
        def test_before(): pass

        def test_greedy():
            held = [fill(10) for _ in range(100)]
            time.sleep(60)

        def test_greedy_grandchild():
            child = "import os, time; os.fork() and os._exit(0); held = b'x' * 400_000_000; time.sleep(60)"
            subprocess.run([sys.executable, "-c", child])
            time.sleep(60)

        def test_after(): pass
    """
    project.suite(file_of(tests), **LIMITED)
    run = project.run(expect=1)
    assert run.outcomes == {
        "test_before": "passed",
        "test_greedy": "crashed",
        "test_greedy_grandchild": "crashed",
        "test_after": "passed",
    }
    assert "memory limit of 200MB during the test" in run.tests["test_greedy"]["message"]
    assert "memory limit of 200MB during the test" in run.tests["test_greedy_grandchild"]["message"]
    assert "peak memory" in (run.folder / "debug.log").read_text()


def test_reserved_shared_and_inherited_memory_is_not_held_against_a_test(project):
    tests = """
        import mmap
        leaked = []

        def test_reserves_addresses():
            with mmap.mmap(-1, 1 << 40, flags=mmap.MAP_PRIVATE, prot=0):
                time.sleep(0.3)

        def test_shares_with_children():
            held = fill(80)
            for _ in range(5):
                if not os.fork():
                    time.sleep(0.5)
                    os._exit(0)
            for _ in range(5):
                os.wait()

        def test_leaks():
            leaked.append(fill(120))

        def test_small():
            held = fill(100)
            time.sleep(1)
    """
    project.suite(file_of(tests), **LIMITED)
    run = project.run()
    assert list(run.outcomes.values()) == ["passed"] * 4
    assert "ran out of memory" in (run.folder / "logs/one/main/test_a.py.log").read_text()


def test_a_file_that_passes_the_limit_at_import_is_an_error(project):
    project.suite(file_of("held = fill(400)\ntime.sleep(60)\ndef test_a(): pass"), **LIMITED)
    (line,) = project.run(expect=None).lines
    assert line["outcome"] == "error"
    assert "memory limit of 200MB while the file was being collected" in line["message"]


def test_threads_are_shared_out_before_anything_is_imported(project):
    tests = """
        def test_threads():
            at_start = open("/proc/self/environ").read().split("\\0")
            assert {"OMP_NUM_THREADS=1", "MKL_NUM_THREADS=5"} <= set(at_start)
    """
    project.suite(file_of(tests), vars={"MKL_NUM_THREADS": "5"})
    assert project.run("--jobs=4096", OMP_NUM_THREADS="192").outcomes == {"test_threads": "passed"}
