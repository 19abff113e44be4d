"""A script that prints, as a line of JSON, each dotted name given to it that does not exist, with the nearest one."""

import importlib
import json
import os
import sys
import types


def main() -> None:
    # As in boot.py, this folder is imported under a name of its own.
    package = sys.modules["npumatrix_inside"] = types.ModuleType("npumatrix_inside")
    package.__path__ = [os.path.dirname(os.path.realpath(__file__))]
    apis = sys.argv[1:]
    del sys.argv[1:]  # torch's test utilities parse these at import
    importlib.import_module("torch")
    missing = importlib.import_module("npumatrix_inside.observing.names").missing(apis, {})
    print("\n" + json.dumps(missing))


if __name__ == "__main__":
    main()
