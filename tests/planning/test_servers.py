"""Fetching from git servers on loopback: good ones, flaky ones and silent ones."""

import socket
import socketserver
import subprocess
import threading

import pytest

from npumatrix.plan import planner
from npumatrix.sources import remote
from support.project import PASSING, commit, git


class Server(socketserver.ThreadingTCPServer):
    """Serves a folder's repositories. It counts connections, and drops the first `failures` of them."""

    daemon_threads = True

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.url = f"git://127.0.0.1:{self.server_address[1]}/repo"
        self.connections = self.failures = 0
        self._folder = folder

    def finish_request(self, request, _):
        self.connections += 1
        if self.connections > self.failures:
            command = ["git", "daemon", "--inetd", "--export-all", f"--base-path={self._folder}"]
            subprocess.run(command, stdin=request, stdout=request, stderr=subprocess.DEVNULL)


@pytest.fixture
def server(project):
    project.write("repo/test_a.py", PASSING)
    commit(project.root / "repo", GIT_COMMITTER_DATE="2020-01-01T00:00:00Z")
    with Server(project.root) as serving:
        threading.Thread(target=serving.serve_forever, args=[0.05], daemon=True).start()
        yield serving
        serving.shutdown()


@pytest.fixture
def silent_url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"git://127.0.0.1:{listener.getsockname()[1]}/repo"


def remote_suite(url, ref="main", keys=""):
    return f'[source.far]\ngit = "{url}"\nref = "{ref}"\n[suite.far]\nsource = "far"\ntests = ["."]\n{keys}\n'


def test_a_branch_is_fetched_shallowly_and_once_for_each_commit(project, plan, server, own_cache):
    commit(project.root / "repo")
    project.matrix("[env.one]\n" + remote_suite(server.url))
    plan()
    plan()
    assert (len(plan.said), git(next(own_cache.glob("git/*")), "rev-list", "--count", "--all")) == (1, "1")
    project.write("repo/test_b.py", PASSING)
    commit(project.root / "repo")
    assert list(plan().files()) == ["test_a.py", "test_b.py"]


def test_no_server_is_asked_about_a_cached_tag(project, plan, server):
    git(project.root / "repo", "tag", "--annotate", "--message=v1", "v1")
    project.matrix("[env.one]\n" + remote_suite(server.url, "v1"))
    plan()
    asked = server.connections
    assert (list(plan().files()), server.connections) == (["test_a.py"], asked)


def test_a_dropped_connection_is_tried_again(project, plan, server):
    server.failures = 1
    project.matrix("[env.one]\n" + remote_suite(server.url))
    assert list(plan().files()) == ["test_a.py"]


def test_a_misspelt_branch_gets_a_suggestion(project, plan, server):
    project.matrix("[env.one]\n" + remote_suite(server.url, "mian"))
    assert 'has no branch or tag "mian". Did you mean "main"?' in plan().text


@pytest.mark.parametrize("key", ["added_since", "changed_since"])
def test_history_is_fetched_as_far_back_as_a_date(project, plan, server, key):
    project.write("repo/test_b.py", PASSING)
    commit(project.root / "repo")
    project.matrix("[env.one]\n" + remote_suite(server.url, keys=f'{key} = "30 days ago"'))
    assert list(plan().files()) == ["test_b.py"]


def test_old_commits_leave_the_cache(project, plan, server, own_cache, monkeypatch):
    monkeypatch.setattr(remote, "_COMMITS_KEPT", 2)
    project.matrix("[env.one]\n" + remote_suite(server.url))
    commits = []
    for _ in range(3):
        commits.append(commit(project.root / "repo"))
        plan()
    assert set(git(next(own_cache.glob("git/*")), "rev-list", "--all").split()) == set(commits[1:])


def test_a_silent_server_is_given_up(project, plan, silent_url, monkeypatch):
    monkeypatch.setenv("NPUMATRIX_GIT_TIMEOUT", "0.3")
    project.matrix("[env.one]\n" + remote_suite(silent_url))
    result = plan()
    assert result.blocked == {".": "source-unreachable"}
    assert "git gave no answer in 0.3 s" in result.text


def test_a_silent_server_does_not_hold_up_a_local_suite(project, plan, silent_url, monkeypatch):
    monkeypatch.setattr(planner, "_GRACE_SECONDS", 0)
    project.suite({"test_here.py": PASSING}, extra=remote_suite(silent_url))
    waves = plan.waves()
    first = next(waves)
    waves.close()
    assert (list(first.files()), first.blocked, first.planned.digest) == (["test_here.py"], {}, "")
