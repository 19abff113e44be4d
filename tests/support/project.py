"""A temporary project, driven through the command line as a user would."""

import difflib
import json
import os
import re
import select
import sqlite3
import subprocess
import sys
import textwrap
import time
import zipfile
import zlib
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import psutil

from support import forked

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
BASE_IMAGE = "npumatrix-cpu-base:bookworm"
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
PATIENCE = 900
PASSING = "def test_ok(): assert 1 + 1 == 2\n"


def variables_for_tests():
    """This process's variables, without those that would change a run."""
    unwanted = ("ASCEND_", "NPUMATRIX_", "NOX_", "PYTHONDONTWRITEBYTECODE", "COLUMNS")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(unwanted) and name != "CI"}
    # uv would otherwise run a version manager's shims, at every run, to find this Python.
    path = f"{Path(sys.executable).resolve().parent}:{variables['PATH']}"
    return variables | {"NPUMATRIX_TORCH_INDEX": "none", "PATH": path}


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    folder: Path

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def stored_text(self):
        """All that the run's folder holds, with the database's compressed documents unpacked."""
        with closing(sqlite3.connect(self.folder / "run.db")) as database:
            contents = [zlib.decompress(value) for (value,) in database.execute("SELECT value FROM documents")]
        contents += [path.read_bytes() for path in self.folder.rglob("*") if path.is_file()]
        return b"".join(contents).decode(errors="replace")

    @property
    def report(self):
        return json.loads((self.folder / "report.json").read_text())

    @property
    def lines(self):
        return [json.loads(line) for line in (self.folder / "tests.jsonl").read_bytes().splitlines()]

    @property
    def tests(self):
        """By the last part of their id, for runs of one environment."""
        by_name = {line["id"].rpartition("::")[2]: line for line in self.lines}
        assert len(by_name) == len(self.lines), "a test was reported twice"
        return by_name

    @property
    def outcomes(self):
        return {name: line["outcome"] for name, line in self.tests.items()}

    @property
    def cells(self):
        return {(cell["api"], cell["env"]): cell for cell in self.report["cells"]}

    @property
    def statuses(self):
        return {place: cell["status"] for place, cell in self.cells.items()}

    def column(self, field="status", env="one"):
        return {api: cell[field] for (api, own), cell in self.cells.items() if own == env}


class Project:
    def __init__(self, root, variables):
        self.root = root
        self.variables = variables
        self.defaults = {"python": PYTHON, "device": "cpu", "packages": ["pytest==8.3.2"]}
        # Outside every source, for tests to leave word in.
        self.notes = root.parent / "notes"
        self.notes.mkdir(exist_ok=True)
        root.mkdir(exist_ok=True)

    def write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).replace("NOTES", str(self.notes)))
        return file

    def matrix(self, text, **defaults):
        settings = "".join(f"{key} = {toml(value)}\n" for key, value in (self.defaults | defaults).items())
        self.write("matrix.toml", f"[defaults]\n{settings}{textwrap.dedent(text)}")

    def suite(self, files, *, envs=("one",), defaults=None, extra="", **keys):
        """One suite, "main", over these files."""
        for name, text in files.items():
            self.write(f"src/{name}", text)
        suite = "".join(f"{key} = {toml(value)}\n" for key, value in ({"tests": ["."]} | keys).items())
        columns = "".join(f'[env."{env}"]\n' for env in envs)
        text = f'{columns}[source.src]\npath = "src"\n[suite.main]\nsource = "src"\n{suite}{textwrap.dedent(extra)}'
        self.matrix(text, **(defaults or {}))

    def start(self, *arguments, cwd=None, **variables):
        return subprocess.Popen(
            [sys.executable, "-m", "npumatrix", *map(str, arguments)],
            cwd=cwd or self.root,
            env=self.variables | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process, expect=None):
        try:
            stdout, stderr = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
        return self._outcome(process.returncode, stdout, stderr, expect)

    def _outcome(self, status, stdout, stderr, expect):
        assert not (status == 1 and "Traceback (most recent call last)" in stderr), stderr
        assert expect in (None, status), stdout + stderr
        folder = stdout.rpartition("Reports: ")[2].strip() if "Reports: " in stdout else self.root / "results/latest"
        assert "\n" not in str(folder), f"something was printed after the table:\n{stdout}"
        return Outcome(status, stdout, stderr, Path(folder).resolve())

    def call(self, *arguments, expect=0, cwd=None, **variables):
        """Run a command to its end. Use `start` where Python's own start-up or exit matters."""
        ended = forked.npumatrix(list(map(str, arguments)), cwd or self.root, self.variables | variables, PATIENCE)
        return self._outcome(ended.returncode, ended.stdout, ended.stderr, expect)

    def run(self, *arguments, **options):
        return self.call("run", *arguments, **options)

    def sh(self, script, cwd=None, expect=0):
        path = f"{Path(sys.executable).parent}:{self.variables['PATH']}"
        process = subprocess.Popen(
            ["bash", "-ec", script],
            cwd=cwd or self.root,
            env=self.variables | {"PATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        return self.finish(process, expect)

    def journal_has(self, text):
        journal = self.root / "results/latest/journal.jsonl"
        return journal.exists() and text in journal.read_text()


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def git(folder, *arguments, **variables):
    identity = ["-c", "user.name=tests", "-c", "user.email=tests@example.invalid", "-c", "commit.gpgsign=false"]
    command = ["git", "-C", folder, *identity, *arguments]
    return subprocess.run(
        command, check=True, capture_output=True, text=True, env=os.environ | variables
    ).stdout.strip()


def commit(folder, branch=None, **variables):
    if not (folder / ".git").exists():
        git(folder, "init", "--quiet", f"--initial-branch={branch or 'main'}")
    elif branch:
        git(folder, "checkout", "--quiet", "-B", branch)
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message=change", **variables)
    return git(folder, "rev-parse", "HEAD")


def diff(path, before, after):
    return "".join(difflib.unified_diff(before.splitlines(True), after.splitlines(True), f"a/{path}", f"b/{path}"))


def wheel(folder, name, version, files, requires=()):
    folder.mkdir(parents=True, exist_ok=True)
    path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    contents = files | {
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {requirement}\n" for requirement in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    contents[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*contents, f"{info}/RECORD"])
    with zipfile.ZipFile(path, "w") as archive:
        for file, text in contents.items():
            archive.writestr(zipfile.ZipInfo(file), text)
    return path


def commands_in(page, heading):
    """The shell commands that a page gives below a heading."""
    section = (ROOT / page).read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return [line for block in re.findall(r"```sh\n(.*?)```", section, re.DOTALL) for line in block.strip().splitlines()]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def wait_to_read(pipe, text):
    """Uses up the pipe's output at least as far as this text."""
    seen = bytearray()

    def arrived():
        if select.select([pipe], [], [], 0)[0]:
            seen.extend(os.read(pipe.fileno(), 65536))
        return text.encode() in seen

    wait_for(arrived)


def processes_with(word):
    """Living processes that have this word among their arguments."""
    return [p for p in psutil.process_iter(["cmdline"]) if word in (p.info["cmdline"] or ())]
