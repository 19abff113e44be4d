"""A real Ray cluster on loopback: a head, and workers that each have their own cache and stand-in chips."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from support.ascend import StandInHost
from support.project import wait_for

# Ray replaces 127.0.0.1 by an outward address, but keeps the other loopback addresses.
HEAD = "127.0.0.2"
LOOPBACK = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "disabled"}
QUICK_TO_NOTICE = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "1000"}


class Cluster:
    def __init__(self, folder, variables):
        self.folder = folder
        self.variables = variables | LOOPBACK | QUICK_TO_NOTICE
        self.nodes = {}
        with socket.socket() as probe:
            probe.bind((HEAD, 0))
            self.port = probe.getsockname()[1]
        self.address = f"{HEAD}:{self.port}"

    def start(self, name, arguments, variables):
        address = f"127.0.0.{2 + len(self.nodes)}"
        log = self.folder / f"{name}.log"
        command = [Path(sys.executable).with_name("ray"), "start", "--block", f"--node-ip-address={address}"]
        command += ["--object-store-memory=200000000", "--disable-usage-stats", *arguments]
        with log.open("w") as stream:
            self.nodes[name] = subprocess.Popen(command, env=self.variables | variables, stdout=stream, stderr=stream)
        wait_for(lambda: "Ray runtime started" in log.read_text() or self.nodes[name].poll() is not None)
        assert self.nodes[name].poll() is None, log.read_text()

    def add_worker(self, name, chips):
        host = StandInHost(self.folder / name, chips)
        own = {f"NPUMATRIX_{part}": str(host.root / part.lower()) for part in ("CACHE", "LEASES")}
        arguments = [f"--address={self.address}", "--num-cpus=1", f'--resources={{"NPU": {chips}}}']
        self.start(name, arguments, host.variables | own | {"NPUMATRIX_HOST_NAME": name})

    def kill(self, name):
        started = self.nodes.pop(name)
        if started.poll() is None:
            node = psutil.Process(started.pid)
            for process in [node, *node.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        started.wait()


@contextmanager
def two_nodes(folder, chips, variables=None):
    folder.mkdir(exist_ok=True)
    cluster = Cluster(folder, variables or dict(os.environ))
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as short:
        try:
            head = [
                "--head",
                f"--port={cluster.port}",
                "--num-cpus=0",
                "--include-dashboard=false",
                f"--temp-dir={short}",
            ]
            # Without this file the head asks cloud metadata addresses where it runs, even with statistics off.
            (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
            cluster.start("head", head, {"HOME": str(folder)})
            for name in ("node-a", "node-b"):
                cluster.add_worker(name, chips)
            yield cluster
        finally:
            for name in reversed(list(cluster.nodes)):
                cluster.kill(name)
