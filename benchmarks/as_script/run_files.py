"""Runs `python FILE` in test/ for each file, as torch_npu's CI does. Usage: run_files.py OUTPUT_FOLDER FILE..."""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

output, *files = sys.argv[1:]
variables = {name: value for name, value in os.environ.items() if name != "PYTHONSAFEPATH"}
variables["PYTHONPATH"] = f"{Path(__file__).parent}:{variables.get('PYTHONPATH', '')}".rstrip(":")
started = time.monotonic()
for file in files:
    stem = Path(output, file.replace("/", "."))
    with open(f"{stem}.log", "w") as log:
        command = ["timeout", "--signal=KILL", "300", sys.executable, file.removeprefix("test/")]
        subprocess.run(command, cwd="test", env=variables | {"OUTCOMES": f"{stem}.txt"}, stdout=log, stderr=log)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
cost = {"cpu": usage.ru_utime + usage.ru_stime, "wall": time.monotonic() - started}
Path(output, "cost.json").write_text(json.dumps(cost))
