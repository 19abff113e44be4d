# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "nox>=2025.5.1",
#     "babel>=2.16",
#     "click>=8.2",
#     "docker>=7.1",
#     "jinja2>=3.1",
#     "lxml>=5",
#     "msgspec>=0.19",
#     "packaging>=24",
#     "platformdirs>=4",
#     "psutil>=6",
#     "pydantic>=2.10",
#     "pyyaml>=6",
#     "requests>=2.32",
#     "rich>=13",
#     "tomli>=2.4.1",
#     "tomlkit>=0.13",
#     "uv>=0.10",
#     "watchfiles>=1.0",
#     "wcmatch>=10",
#     "zstandard>=0.23",
# ]
# ///
"""The front door. nox installs the dependencies above by itself; the runner does the scheduling."""

import json
import sys
from pathlib import Path

import nox

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT / "runner"))

from npumatrix import cli  # noqa: E402
from npumatrix.base.errors import UsageError  # noqa: E402
from npumatrix.config.load import load  # noqa: E402
from npumatrix.config.models import Config  # noqa: E402

HEAVY = "real or docker or ray or browser"
PYTEST = ("pytest", "--numprocesses=3", "--dist=loadgroup")
# Tracing makes a whole run 60% slower, so of those that make runs, only the tests of what decides results are measured.
MEASURED = [
    "tests/unit",
    "tests/planning",
    *(f"tests/integration/test_{name}.py" for name in ("faults", "late_failures", "nightly", "proof", "running")),
]

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"


def npumatrix(session: nox.Session, *arguments: str) -> None:
    """Run a command of npumatrix, which parses the session's arguments and calls the Python API."""
    # In this process, so that Ctrl-C and SIGTERM reach the runner and it can write its report.
    if status := cli.main([*arguments, *session.posargs]):
        session.error(f"npumatrix exited with status {status}")


def install(session: nox.Session, group: str) -> None:
    session.install("--editable", ".", "--group", group)


@nox.session(python=False)
def matrix(session: nox.Session) -> None:
    """Run every pair and print the version × API table."""
    npumatrix(session, "run")


@nox.session(python=False, default=False)
def nightly(session: nox.Session) -> None:
    """Run the branches' recent and patched tests, and the conformance suite, over every documented API."""
    npumatrix(session, "run", "--config", str(ROOT / "nightly.toml"), "--triage")


def add_pair(env: str) -> None:
    def pair(session: nox.Session) -> None:
        npumatrix(session, "run", "--env", env)

    pair.__doc__ = f"Run only {env}."
    # nox reads 2.1 and 2.10 as the same name, unless a word comes first.
    nox.session(name=f"torch{env}" if env[0].isdigit() else f"env-{env}", python=False, default=False)(pair)


try:
    for name in load(ROOT / "matrix.toml").env:
        add_pair(name)
except UsageError as error:
    print(f"no sessions for single pairs: {error}", file=sys.stderr)


@nox.session(python=False, default=False)
def report(session: nox.Session) -> None:
    """Print the latest run again."""
    npumatrix(session, "report")


@nox.session(default=False)
def quick(session: nox.Session) -> None:
    """Run the unit tests that stay in one process."""
    install(session, "test")
    session.run(*PYTEST, "tests/unit", "-m", f"not (slow or {HEAVY})", *session.posargs)


@nox.session(default=False)
def tests(session: nox.Session) -> None:
    """Run the project's own tests, except the heavy ones. With no arguments, print the coverage too."""
    install(session, "test")
    pytest = (*PYTEST, "-m", f"not ({HEAVY})")
    if session.posargs:
        session.run(*pytest, *session.posargs)
        return
    session.run(*pytest, *(f"--ignore={path}" for path in MEASURED))
    session.env["COVERAGE_FILE"] = str(session.cache_dir.absolute() / "coverage")
    session.run("coverage", "erase")
    session.run("coverage", "run", "-m", *pytest, *MEASURED)
    session.run("coverage", "combine", "--quiet")
    session.run("coverage", "report")


@nox.session(default=False)
def heavy_tests(session: nox.Session) -> None:
    """Run the tests that need real torch wheels, Docker, Ray or Chromium."""
    install(session, "test")
    session.run(*PYTEST, "-m", HEAVY, *session.posargs)


@nox.session(default=False)
def lint(session: nox.Session) -> None:
    """Check style, types and the direction of imports."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports", "--no-cache")


@nox.session(default=False)
def benchmark(session: nox.Session) -> None:
    """Run one script of benchmarks/, as in `nox -s benchmark -- execution`."""
    name, *arguments = session.posargs or ["execution"]
    install(session, "benchmark")
    session.run("python", f"benchmarks/{name}.py", *arguments)


@nox.session(default=False)
def translations(session: nox.Session) -> None:
    """Bring the Chinese catalogue's entries into line with the source. New ones are left for you to translate."""
    install(session, "test")
    session.run("python", "tests/support/catalogue.py")


@nox.session(python=False, default=False)
def schema(session: nox.Session) -> None:
    """Write matrix.schema.json anew."""
    (ROOT / "matrix.schema.json").write_text(json.dumps(Config.model_json_schema(), indent=2) + "\n")
