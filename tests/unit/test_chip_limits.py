"""The simulator's table of what a 910B takes. Its C++ reads the file by splitting at commas, and trusts it."""

import csv
import shutil
from collections import Counter

import pytest

from npumatrix.devices import simulator
from npumatrix.devices.simulator import build
from npumatrix.inside.device.chip import is_device_error

LINES = simulator.CHIP_LIMITS.read_text().splitlines()
ROWS = list(csv.DictReader(LINES))
DTYPES = {"FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE", "BOOL", "COMPLEX64", "COMPLEX128"}
DTYPES |= {f"{kind}{bits}" for kind in ("INT", "UINT") for bits in (8, 16, 32, 64)}


def test_each_row_is_a_limit_with_its_source():
    assert {line.count(",") for line in LINES} == {6}
    for row in ROWS:
        assert row["cann_operator"].startswith("aclnn"), row
        assert set(row["dtypes"].split()) <= DTYPES, row
        assert bool(row["arguments"]) == bool(row["dtypes"]), row
        assert row["most_dimensions"] in (("", "8") if row["dtypes"] else ("8",)), row
        assert row["source"], row
        assert row["cann"] == (simulator.CANN_VERSION if row["source"].startswith("ops-") else "not logged"), row


def test_no_operator_has_two_rows():
    counts = Counter(name for row in ROWS for name in row["operators"].split())
    assert [name for name, count in counts.items() if count > 1] == []


def test_an_edit_of_the_table_needs_no_build(tmp_path, monkeypatch):
    sources = shutil.copytree(build._SOURCES, tmp_path / "simulator")
    monkeypatch.setattr(build, "_SOURCES", sources)
    before = build._fingerprint()
    (sources / simulator.CHIP_LIMITS.name).write_text(LINES[0])
    assert build._fingerprint() == before
    (sources / "simulator.h").write_text("")
    assert build._fingerprint() != before


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("call aclnnMm failed, error code is 161002\n[ERROR] ERR00100 PTA call acl api failed.", False),
        ("call aclnnMm failed, error code is 507015\n[ERROR] ERR00100 PTA call acl api failed.", True),
        ("The Inner error is reported as above. call aclnnMm failed, error code is 161002", True),
    ],
)
def test_a_refusal_does_not_excuse_a_later_error_of_the_device(message, expected):
    assert is_device_error(message) == expected
