import pytest

from npumatrix.base.errors import SetupError
from npumatrix.devices.ascend import smi
from support.project import SHARED

SAMPLES = SHARED / "ascend/npu-smi"
with_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the public npu-smi samples are not here")
TWO_CHIPS_A_CARD = """
| NPU   Name       | Health  | Power(W)                 |
| Chip  Phy-ID     | Bus-Id  | AICore(%)  HBM-Usage(MB) |
| 3     Ascend910  | OK      | 160                      |
| 0     6          | 0:9C    | 0          3100 / 65536  |
| 3     Ascend910  | Warning | -                        |
| 1     7          | 0:9E    | 0          3100/ 65536   |
| NPU   Chip       | Process id | Process name |
| 3     1          | 77         |              |
"""


def test_the_three_numberings_are_kept_apart():
    chips = smi.parse_info(TWO_CHIPS_A_CARD)
    assert [(c.card, c.physical, c.runtime, c.pids) for c in chips] == [(3, 6, 0, ()), (3, 7, 1, (77,))]
    assert [chip.runtime for chip in smi.with_logic_ids(chips, {(3, 0): 1, (3, 1): 0})] == [1, 0]
    assert smi.with_logic_ids(chips, {(3, 0): 6, (3, 1): 7}) == chips


@pytest.mark.parametrize("text", ["", "ret is -8020", TWO_CHIPS_A_CARD.replace("OK", "??"), TWO_CHIPS_A_CARD[:170]])
def test_what_cannot_be_read_is_never_no_chips(text):
    with pytest.raises(SetupError, match="cannot read"):
        smi.parse_info(text)


@with_samples
@pytest.mark.parametrize(
    ("name", "cards", "physical", "busy", "unhealthy"),
    [
        ("910b3-23.0-8-idle", range(8), range(8), [], []),
        ("910b1-24.1-container-5-7-busy", [5, 7], [5, 7], [0], []),
        ("310p3-25.0-duo-card-8", [8, 8], [0, 1], [], []),
        ("910b4-26.0-wide-idle", [0], [0], [], []),
        ("910b4-wide-warning-hidden-user", range(3), range(3), [0, 1], [2]),
        ("910b2c-23.0-busy-trailing-space", [0, 1], [0, 1], [0, 1], []),
        ("a3-25.2-one-chip-busy", [0, 0, 1, 1], range(4), [3], []),
        ("310b4-23.0-alarm", [0], [0], [], [0]),
        ("910a-24.1-warning-vendor-doc", range(8), range(8), range(8), [3, 7]),
        ("950-vendor-doc", [0], [0], [], []),
    ],
)
def test_public_tables(name, cards, physical, busy, unhealthy):
    chips = smi.parse_info((SAMPLES / f"{name}.txt").read_text())
    assert [(chip.card, chip.physical) for chip in chips] == list(zip(cards, physical, strict=True))
    assert [chip.runtime for chip in chips if chip.is_busy(6000)] == list(busy)
    assert [chip.runtime for chip in chips if chip.health != "OK"] == unhealthy


@with_samples
def test_public_maps():
    assert smi.parse_map((SAMPLES / "map-910a.txt").read_text()) == {(card, 0): card for card in range(8)}
    assert smi.parse_map((SAMPLES / "map-310-mcu-vendor-doc.txt").read_text()) == {(6, chip): chip for chip in range(4)}
