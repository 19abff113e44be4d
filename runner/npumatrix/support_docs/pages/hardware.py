"""The families of Ascend hardware, as the docs and as npu-smi name them."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Hardware:
    # Its name in the docs.
    title: str
    # Patterns that find it in a text of the docs, and in a chip's name.
    in_docs: str
    in_chip_name: str

    def is_named_in(self, text: str) -> bool:
        return re.search(self.in_docs, text) is not None


A2 = Hardware("Atlas A2 训练系列产品", r"A2", r"910B")
A3 = Hardware("Atlas A3 训练系列产品", r"A3", r"Ascend910\b|910C")
FAMILIES = (
    A2,
    A3,
    Hardware("Ascend 950DT", r"950", r"950"),
    Hardware("Atlas 训练系列产品", r"Atlas 训练", r"910A"),
)


def hardware_of(chips: str) -> Hardware | None:
    """Return the family of chips described as, for example, "8 × 910B3". None if unknown, or of several families."""
    families = [family for family in FAMILIES if re.search(family.in_chip_name, chips)]
    return families[0] if len(families) == 1 else None
