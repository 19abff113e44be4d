"""Runs the command that builds a wheel, as a script: `building.py COMMAND`.

All that the command prints goes to standard output, and its status to standard error. When the runner hangs up, or
dies, the command is ended with everything that it started.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading


def main() -> None:
    build = subprocess.Popen(
        ["bash", "-ec", sys.argv[1]], stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT, start_new_session=True
    )

    def end_build() -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(build.pid, signal.SIGKILL)

    def end_build_on_hang_up() -> None:
        os.read(sys.stdin.fileno(), 1)
        end_build()

    threading.Thread(target=end_build_on_hang_up, daemon=True).start()
    status = build.wait()
    # What it left running would keep the output open.
    end_build()
    print(status, file=sys.stderr)


if __name__ == "__main__":
    main()
