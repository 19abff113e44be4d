"""Finding CANN, sourcing it, and what it needs from Python."""

import logging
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
_NNAL = "nnal/atb/set_env.sh"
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
for npumatrix_package in toolkit ops; do
    cat "$ASCEND_HOME_PATH/$(uname -m)-linux/ascend_${npumatrix_package}_install.info" 2>/dev/null
    printf '\0'
done
env -0
"""

Run = Callable[[list[str]], tools.Output]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cann:
    """An install of CANN that has been sourced."""

    scripts: tuple[str, ...]
    version: str
    # The whole environment after sourcing.
    variables: dict[str, str]
    # The ops package holds the kernels, and is upgraded apart from the toolkit.
    ops_version: str = ""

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
    """Source these scripts or, if there are none, the usual ones. `run` starts a command where the tests will run."""
    if scripts:
        return _source(scripts, run)
    candidates = usual_scripts(in_container=in_container)
    toolkit = _first_file(candidates, run)
    if not toolkit:
        raise SetupError(messages.NO_CANN(places=", ".join(candidates)))
    cann = _source([toolkit], run)
    # An NNAL that the user has sourced already stays.
    if not cann.variables.get("ATB_HOME_PATH") and (nnal := _first_file(_nnal_scripts(toolkit), run)):
        try:
            return _source([toolkit, nnal], run)
        except SetupError as error:
            log.debug("going on without NNAL, which only some operators need: %s", error)
    return cann


def _nnal_scripts(toolkit: str) -> list[str]:
    """Return where NNAL lies if it has the toolkit's prefix, which is one or two folders above the script's."""
    return [str(prefix / _NNAL) for prefix in Path(os.path.normpath(toolkit)).parents[1:3]]


def _source(scripts: Sequence[str], run: Run) -> Cann:
    named = " and ".join(scripts)
    output = run(["bash", "-c", _SOURCE, "bash", *scripts])
    if _shows_windows_line_ends(output):
        raise SetupError(messages.SCRIPT_HAS_CRLF(scripts=named))
    if output.status:
        failure = messages.SOURCING_FAILED(scripts=named, status=output.status, output=last_lines(output.stderr))
        raise SetupError(failure)
    toolkit_info, ops_info, *assignments = output.stdout.split("\0")
    variables = _read_assignments(assignments)
    if not variables.get("ASCEND_HOME_PATH"):
        raise SetupError(messages.NOT_A_CANN(scripts=named))
    return Cann(tuple(scripts), _version_in(toolkit_info) or "unknown", variables, _version_in(ops_info))


def _version_in(install_info: str) -> str:
    found = re.search(r"^version=(\S+)", install_info, re.MULTILINE)
    return found[1] if found else ""


def _shows_windows_line_ends(output: tools.Output) -> bool:
    """Return whether a script had CRLF. bash keeps the CR, in a command that it then cannot find or in a value."""
    if output.status and re.search(r"\$'.*\\r'", output.stderr):
        return True
    return bool(re.search(r"\0ASCEND_HOME_PATH=[^\0]*\r", output.stdout))


def _first_file(candidates: Sequence[str], run: Run) -> str:
    return run(["bash", "-c", _FIND, "bash", *candidates]).checked("looking for CANN")


def _read_assignments(assignments: Sequence[str]) -> dict[str, str]:
    variables = {}
    for assignment in filter(None, assignments):
        name, _, value = assignment.partition("=")
        if name in _SEARCH_PATHS:
            # An empty entry would mean the current folder.
            value = ":".join(dict.fromkeys(filter(None, value.split(":"))))
        variables[name] = value
    return variables
