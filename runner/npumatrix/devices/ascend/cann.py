"""Finding CANN, sourcing it, and what it needs from Python."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from npumatrix.base import tools
from npumatrix.base.errors import SetupError
from npumatrix.base.text import last_lines
from npumatrix.devices.ascend.paths import host_path
from npumatrix.messages import devices as messages

# What the official images install, except pathlib2 (a Python 2 backport) and their pin on protobuf.
_PYTHON_NEEDS = (
    *("absl-py", "attrs", "cffi", "cython", "decorator", "numpy"),
    *("protobuf", "psutil", "pyyaml", "requests", "scipy", "sympy"),
)
_FIRST_MAJOR_FOR_NUMPY_2 = 9
_LAYOUTS = ("cann/set_env.sh", "ascend-toolkit/set_env.sh")
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "CMAKE_PREFIX_PATH")
_LONGEST_SOURCING = 120

_FIND = 'for script; do if [ -f "$script" ]; then printf %s "$script"; break; fi; done'
# bash without -u, as the scripts read unset variables. They also read "$@", and may change any shell variable.
_SOURCE = r"""
set +eu
unset PYTHONPATH ASCEND_HOME_PATH
npumatrix_scripts=("$@")
set --
for npumatrix_script in "${npumatrix_scripts[@]}"; do
    case $npumatrix_script in
        */atb/*) source "$npumatrix_script" --cxx_abi=1 ;;
        *) source "$npumatrix_script" ;;
    esac >&2 || exit
done
cat "$ASCEND_HOME_PATH/$(uname -m)-linux/ascend_toolkit_install.info" 2>/dev/null
printf '\0'
env -0
"""

Run = Callable[[list[str]], tools.Output]


@dataclass(frozen=True)
class Cann:
    """An install of CANN that has been sourced."""

    scripts: tuple[str, ...]
    version: str
    # The whole environment after sourcing.
    variables: dict[str, str]

    @property
    def python_limits(self) -> dict[str, str]:
        """Return the packages of which this CANN takes only some versions, each with its specifier."""
        major = re.match(r"\d+", self.version)
        if major and int(major[0]) >= _FIRST_MAJOR_FOR_NUMPY_2:
            return {}
        return {"numpy": "<2"}

    @property
    def python_needs(self) -> list[str]:
        """Return the requirements of CANN's operator compiler, which runs in the tests' Python."""
        return [package + self.python_limits.get(package, "") for package in _PYTHON_NEEDS]


def usual_scripts(*, in_container: bool) -> list[str]:
    """Return the places where set_env.sh is looked for, in order."""
    if in_container:
        return [f"/usr/local/Ascend/{layout}" for layout in _LAYOUTS]
    scripts = []
    if sourced := os.environ.get("ASCEND_HOME_PATH"):
        scripts += [f"{sourced}/set_env.sh", f"{sourced}/../set_env.sh"]
    prefixes = [Path.home() / "Ascend", host_path("/usr/local/Ascend")]
    if os.geteuid() == 0:
        prefixes.reverse()
    for prefix in prefixes:
        scripts += [str(prefix / layout) for layout in _LAYOUTS]
    return scripts


def run_on_host(command: list[str], variables: Mapping[str, str] = os.environ) -> tools.Output:
    """Run one of the commands of `source` on this host."""
    safe = dict(variables)
    # Either could switch bash's -u back on.
    safe.pop("SHELLOPTS", None)
    safe.pop("BASH_ENV", None)
    return tools.run(command, variables=safe, timeout=_LONGEST_SOURCING)


def source(scripts: Sequence[str], run: Run, *, in_container: bool = False) -> Cann:
    """Source these scripts or, if there are none, the usual one. `run` starts a command where the tests will run."""
    if not scripts:
        scripts = [_find_script(run, in_container)]
    named = " and ".join(scripts)
    output = run(["bash", "-c", _SOURCE, "bash", *scripts])
    if _shows_windows_line_ends(output):
        raise SetupError(messages.SCRIPT_HAS_CRLF(scripts=named))
    if output.status:
        failure = messages.SOURCING_FAILED(scripts=named, status=output.status, output=last_lines(output.stderr))
        raise SetupError(failure)
    install_info, *assignments = output.stdout.split("\0")
    variables = _read_assignments(assignments)
    if not variables.get("ASCEND_HOME_PATH"):
        raise SetupError(messages.NOT_A_CANN(scripts=named))
    version = re.search(r"^version=(\S+)", install_info, re.MULTILINE)
    return Cann(tuple(scripts), version[1] if version else "unknown", variables)


def _shows_windows_line_ends(output: tools.Output) -> bool:
    """Return whether a script had CRLF. bash keeps the CR, in a command that it then cannot find or in a value."""
    if output.status and re.search(r"\$'.*\\r'", output.stderr):
        return True
    return bool(re.search(r"\0ASCEND_HOME_PATH=[^\0]*\r", output.stdout))


def _find_script(run: Run, in_container: bool) -> str:
    candidates = usual_scripts(in_container=in_container)
    script = run(["bash", "-c", _FIND, "bash", *candidates]).checked("looking for CANN")
    if not script:
        raise SetupError(messages.NO_CANN(places=", ".join(candidates)))
    return script


def _read_assignments(assignments: Sequence[str]) -> dict[str, str]:
    variables = {}
    for assignment in filter(None, assignments):
        name, _, value = assignment.partition("=")
        if name in _SEARCH_PATHS:
            # An empty entry would mean the current folder.
            value = ":".join(dict.fromkeys(filter(None, value.split(":"))))
        variables[name] = value
    return variables
