"""From saving a small test of a torch_npu checkout to its result under `--watch`, against `python FILE`.

Both run on the simulator. The file is edited in each round, and is put back afterwards.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from measure import NPUMATRIX, ROOT, show

# One shell serves all rounds, so that its own start is not counted.
PEER = 'unset PYTHONSAFEPATH; cd test; while read; do python "../$0" >/dev/null 2>&1; echo "status $?"; done'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options, such as --source, go to npumatrix.")
    parser.add_argument("checkout", type=Path)
    parser.add_argument("file", help="a test file that passes, as its path in the checkout")
    parser.add_argument("--env", default="2.7.1")
    parser.add_argument("--rounds", type=int, default=5)
    options, others = parser.parse_known_args()
    common = ["-c", str(ROOT / "release.toml"), "--device", "sim", *others]
    file = options.checkout / options.file
    original = file.read_bytes()
    with tempfile.TemporaryDirectory() as results:
        run = ["run", options.file, "--watch", "--env", options.env, "--results", results, *common]
        shell = ["shell", options.env, *common, "--", "bash", "-c", PEER, options.file]
        with started(run, options.checkout) as watch, started(shell, options.checkout) as peer:
            read_until(watch, "Waiting")
            time_peer(peer)
            try:
                rounds = []
                for number in range(options.rounds):
                    rounds.append((time_save(watch, file, original + b"\nEDIT = %d\n" % number), time_peer(peer)))
            finally:
                file.write_bytes(original)
    rows = [[number, ours, theirs, ours / theirs] for number, (ours, theirs) in enumerate(rounds, 1)]
    rows.append(["median", *map(median, list(zip(*rows, strict=True))[1:])])
    show(rows, ["Round", "--watch, s", "python FILE, s", "Ratio"])


@contextmanager
def started(arguments: list[str], folder: Path) -> Iterator["subprocess.Popen[str]"]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*NPUMATRIX, *arguments], cwd=folder, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


def read_until(process: "subprocess.Popen[str]", start: str) -> str:
    text = ""
    for line in process.stdout:
        text += line
        if line.startswith(start):
            return text
    raise SystemExit(text)


def time_save(watch: "subprocess.Popen[str]", file: Path, content: bytes) -> float:
    """The time includes the value check and every report."""
    began = time.monotonic()
    file.write_bytes(content)
    shown = read_until(watch, "Waiting")
    seconds = time.monotonic() - began
    if " passed" not in shown or "FAILED" in shown:
        raise SystemExit(shown)
    return seconds


def time_peer(peer: "subprocess.Popen[str]") -> float:
    began = time.monotonic()
    print(file=peer.stdin, flush=True)
    if not (shown := read_until(peer, "status")).endswith("status 0\n"):
        raise SystemExit(shown)
    return time.monotonic() - began


if __name__ == "__main__":
    main()
