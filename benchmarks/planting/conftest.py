"""Plants a fault in the simulator for each test on its own, as faults.json beside this file says."""

import json
from pathlib import Path

import pytest

FAULTS = json.loads(Path(__file__).with_name("faults.json").read_text())


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    from npumatrix_inside.device import simulator

    simulator.plant_faults(FAULTS.get(item.nodeid, ""))
