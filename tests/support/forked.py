"""The command line in a process of its own, forked from a server that has imported npumatrix.

Importing it takes as long as a small run, and the tests make hundreds of those.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from multiprocessing import forkserver
from pathlib import Path

_PRELOADED = ["npumatrix.cli.run", "npumatrix.api.running", "npumatrix.api.signing"]


def start_server():
    forkserver.set_forkserver_preload(_PRELOADED)
    forkserver.ensure_running()


def npumatrix(arguments, cwd, variables, timeout):
    """Do what `subprocess.run` does for `python -m npumatrix`."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, "stdout"), Path(folder, "stderr")]
        process = multiprocessing.get_context("forkserver").Process(
            target=_main, args=(arguments, cwd, variables, outputs)
        )
        process.start()
        process.join(timeout)
        process.kill()
        return subprocess.CompletedProcess(arguments, process.exitcode, *map(Path.read_text, outputs))


def _main(arguments, cwd, variables, outputs):
    from npumatrix import cli

    for stream, path in zip((sys.stdout, sys.stderr), outputs, strict=True):
        with path.open("a") as file:
            os.dup2(file.fileno(), stream.fileno())
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update({name: str(value) for name, value in variables.items()})
    sys.argv = ["npumatrix", *arguments]
    sys.exit(cli.main())
