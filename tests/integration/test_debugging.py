"""`-x`, `-s`, `--pdb`, `breakpoint()` and `--watch`, on a real terminal."""

import os
import pty
import select
import subprocess
import sys

import pytest

from support.project import Outcome, commit, diff, git, wait_for


class Terminal:
    def __init__(self, project, *arguments):
        self._ours, theirs = pty.openpty()
        self.process = subprocess.Popen(
            [sys.executable, "-m", "npumatrix", "run", *arguments],
            cwd=project.root,
            env=project.variables,
            **dict.fromkeys(["stdin", "stdout", "stderr"], theirs),
        )
        self._theirs = theirs
        self._unread = ""

    def until(self, text):
        """Return all that is shown before this text."""

        def has_arrived():
            if select.select([self._ours], [], [], 0)[0]:
                self._unread += os.read(self._ours, 65536).decode(errors="replace")
            else:
                assert text in self._unread or self.process.poll() is None, self._unread
            return text in self._unread

        wait_for(has_arrived)
        before, _, self._unread = self._unread.partition(text)
        return before

    def type(self, line):
        before = self.until("(Pdb) ")
        os.write(self._ours, f"{line}\n".encode())
        return before

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)
        os.close(self._theirs)


@pytest.fixture
def terminal(project):
    opened = []
    yield lambda *arguments: opened.append(Terminal(project, *arguments)) or opened[-1]
    for each in opened:
        each.close()


def outcomes(project):
    return Outcome(0, "", "", project.root / "results/latest").outcomes


FAILING = """
    import os
    def test_first(): print("from a pass")
    def test_second():
        print("value is", 6 * 7)
        os.write(2, b"from C")
        assert False
    def test_third(): pass
"""


def test_a_failure_keeps_its_own_output_and_x_stops_there(project):
    project.suite({"test_a.py": FAILING, "test_b.py": "def test_other(): pass\n"}, retries=1)
    run = project.run("-x", expect=1)
    assert run.outcomes == {"test_first": "passed", "test_second": "failed"}
    assert run.tests["test_second"]["output"] == "value is 42\nfrom C"
    assert ("value is 42" in run.stdout, "from a pass" in run.output) == (True, False)
    resumed = project.run("--resume", "-s", expect=1)
    assert (len(resumed.outcomes), "::test_third" in resumed.stdout) == (4, True)
    assert "do not go together" in project.run("--pdb", "--ray", "auto", expect=2).stderr


def test_the_debugger_has_the_terminal(project, terminal):
    script = """
        import unittest
        class TestA(unittest.TestCase):
            def test_1(self):
                x = 6
                print("before")
                breakpoint()
                self.assertEqual(x, 7)
            def test_2(self):
                with self.subTest():
                    y = "in a subtest"
                    assert not y
            def test_3(self):
                z = "in a test"
                assert not z
            def test_4(self): pass
        if __name__ == "__main__":
            unittest.main()
    """
    project.suite({"test_a.py": script})
    shown = terminal("--pdb")
    assert "before" in shown.type("!x = 7")
    shown.type("c")
    shown.type("y.upper()")
    assert "IN A SUBTEST" in shown.type("c")
    shown.type("z.upper()")
    assert "IN A TEST" in shown.type("q")
    assert "test_1 ran under a debugger" in " ".join(shown.until("Reports: ").split())
    assert shown.process.wait() == 3
    assert outcomes(project) == {"test_1": "passed", "test_2": "failed", "test_3": "failed"}


# A watch follows every editable copy in its cache, and other tests make those.
@pytest.mark.usefixtures("own_cache")
def test_watch_reruns_what_is_saved_in_a_tree_that_is_kept_clean(project, terminal):
    littering = """
        import os, helper
        def test_a():
            assert not os.path.exists(__file__ + ".litter")
            open(__file__ + ".litter", "w").close()
            with open(f"/proc/{os.getppid()}/stat") as supervisor, open("NOTES/servers", "a") as notes:
                print(supervisor.read().split()[3], file=notes)
            assert helper.VALUE == 1
    """
    project.suite({"test_a.py": littering, "test_b.py": "def test_b(): pass\n", "helper.py": "VALUE = 1\n"})
    shown = terminal("--watch", "src")
    shown.until("Waiting")
    for file, text, expected in [
        ("test_b.py", "def test_c(): pass\n", {"test_c": "passed"}),
        ("helper.py", "VALUE = 2\n", {"test_a": "failed", "test_c": "passed"}),
        ("test_b.py", "def test_d(): pass\n", {"test_a": "failed", "test_d": "passed"}),
        ("helper.py", "VALUE = 1\n", {"test_a": "passed", "test_d": "passed"}),
    ]:
        project.write(f"src/{file}", text)
        shown.until("Waiting")
        assert outcomes(project) == expected
    assert len(set((project.notes / "servers").read_text().split())) == 1
    shown.process.terminate()
    assert shown.process.wait() == 0


@pytest.mark.usefixtures("own_cache")
def test_edits_in_the_patched_copy_are_watched_and_answer_git_diff(project, terminal):
    upstream = "def test_one():\n    assert 1\n\n\n\n\n\ndef test_two():\n    assert 2 == 3\n"
    project.write("upstream/test_up.py", upstream)
    project.write("origin/patches/up.patch", "").write_text(diff("test_up.py", upstream, upstream.replace("3", "2")))
    commit(project.root / "upstream")
    commit(project.root / "origin")
    git(project.root, "clone", "--quiet", "origin", "mine")
    project.root /= "mine"
    project.write(".git/info/exclude", "results\nmatrix.toml\n")
    sources = '[source.own]\ngit = "../origin"\n[source.up]\ngit = "../upstream"\n'
    project.matrix(f'[env.one]\n{sources}[patches.p]\nfrom = "own:patches"\nto = "up"\n')
    shown = terminal("--watch")
    assert "nothing to run" in shown.until("Waiting")

    edit = "sed -i 's/assert 1/assert 0/' test_up.py; git diff --stat >&2; pwd"
    edited = project.call("shell", "one", "--set", "p", "--", "sh", "-c", edit)
    assert "1 insertion(+), 1 deletion(-)" in edited.stderr
    shown.until("Reports: ")
    assert outcomes(project) == {"test_one": "failed"}
    named = project.run(f"{edited.stdout.strip()}/test_up.py", expect=1)
    assert named.outcomes == {"test_one": "failed", "test_two": "passed"}
    assert "patches export" in project.run("--changed", expect=3).stderr


def test_edits_to_installed_packages_stay_in_the_shell_and_outlast_a_rebuild(project):
    project.suite({"test_a.py": "import pytest\ndef test_a(): assert not hasattr(pytest, 'MINE')\n"})
    edit = "sed -i '$a MINE = 42' $VIRTUAL_ENV/lib/*/site-packages/pytest/__init__.py"
    show = ("--", "python", "-c", "import pytest; print(getattr(pytest, 'MINE', None))")
    assert "1 file" in project.call("shell", "one", "--", "sh", "-c", edit).stderr
    project.run()
    project.matrix("[env.one]\n", packages=["pytest==8.3.2", "pluggy"])
    assert project.call("shell", "one", *show).stdout == "42\n"
    assert project.call("shell", "one", "--reset", *show).stdout == "None\n"
