"""The entry point, run as a script: `boot.py serve`, or `boot.py task REQUEST EVENTS_FD STACKS_FD`."""

import importlib
import importlib.util
import os
import sys


def main() -> None:
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    spec = importlib.util.spec_from_file_location("npumatrix_inside", os.path.join(here, "__init__.py"))
    assert spec is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)

    role, *arguments = sys.argv[1:]
    del sys.argv[1:]  # torch's test utilities parse these at import
    # Where triton is installed, torch 2.7 would start inductor's workers at import. That costs a second import of
    # torch, and rules out forking. They still start when a test compiles.
    os.environ.setdefault("TORCH_WARM_POOL", "0")
    importlib.import_module("npumatrix_inside.testing.imports").install()
    importlib.import_module("npumatrix_inside.device.simulator").install()
    if role == "serve":
        importlib.import_module("npumatrix_inside.process.server").serve()
        return
    line, events, stacks = arguments
    request = importlib.import_module("npumatrix_inside.wire").decode_request(line.encode())
    tasks = importlib.import_module("npumatrix_inside.process.tasks")
    tasks.perform(request, int(events), int(stacks))


if __name__ == "__main__":
    main()
