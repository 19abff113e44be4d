"""Runs `python FILE` in test/ for each file, as torch_npu's CI does. Usage: run_files.py JOBS OUTPUT_FOLDER FILE..."""

import json
import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

jobs, output, *files = sys.argv[1:]
variables = {name: value for name, value in os.environ.items() if name != "PYTHONSAFEPATH"}
# npumatrix spares itself the compile workers that only a CUDA build of torch starts, so its peer is spared them too.
variables["TORCH_WARM_POOL"] = "0"
variables["PYTHONPATH"] = f"{Path(__file__).parent}:{variables.get('PYTHONPATH', '')}".rstrip(":")


def run(file: str) -> None:
    stem = Path(output, file.replace("/", "."))
    command = ["timeout", "--signal=KILL", "900", sys.executable, file.removeprefix("test/")]
    own_variables = variables | {"OUTCOMES": f"{stem}.txt"}
    with open(f"{stem}.log", "w") as log:
        subprocess.run(command, cwd="test", env=own_variables, stdout=log, stderr=log, start_new_session=True)


started = time.monotonic()
with ThreadPoolExecutor(int(jobs)) as pool:
    list(pool.map(run, files))
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
cost = {"cpu": usage.ru_utime + usage.ru_stime, "wall": time.monotonic() - started}
Path(output, "cost.json").write_text(json.dumps(cost))
