"""Finds the texts to translate in the source. Run as a script, it updates the Chinese catalogue with them."""

from pathlib import Path

from babel.messages import Catalog
from babel.messages.extract import extract_from_dir
from babel.messages.pofile import read_po, write_po

import npumatrix

PACKAGE = Path(npumatrix.__file__).parent
CHINESE = PACKAGE / "messages/zh.po"
# The functions that take a wording, and which of their arguments hold it.
KEYWORDS = {"tr": (1,), "tr_later": (1,), "Template": (2,), "Several": (2,), "Count": (2, 3)}


def extract():
    found = Catalog()
    for file, _, wording, _, _ in extract_from_dir(
        PACKAGE, [("**.py", "python"), ("**.html", "jinja2")], keywords=KEYWORDS
    ):
        found.add(wording, locations=[(file, None)])
    return found


def read():
    with CHINESE.open("rb") as file:
        return read_po(file, abort_invalid=True)


if __name__ == "__main__":
    chinese = read()
    chinese.update(extract(), no_fuzzy_matching=True)
    # Babel's own header would name a translator and a date.
    header = CHINESE.read_bytes().partition(b"\n\n")[0]
    with CHINESE.open("wb") as target:
        target.write(header + b"\n\n")
        write_po(target, chinese, width=120, omit_header=True, ignore_obsolete=True, include_lineno=False)
