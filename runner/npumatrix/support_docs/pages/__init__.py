"""Reads and edits torch_npu's support docs, which say which PyTorch APIs work on which Ascend hardware.

The docs have a folder of Markdown pages for each torch version. Newer pages give each API a section with a table of
hardware. Older ones give each API a row of one table.
"""

from pathlib import Path

from npumatrix.store.events import Claim
from npumatrix.support_docs.pages.folders import version_folder
from npumatrix.support_docs.pages.hardware import A2
from npumatrix.support_docs.pages.reading import read_docs


def claims(docs_folder: Path, torch_version: str) -> dict[str, Claim]:
    """Return what the docs say of each API on the 910B. A version that has no folder has no claims.

    APIs have the names by which a test on the NPU calls them: `torch.npu.Stream`, not `torch.cuda.Stream`.
    """
    folder = version_folder(docs_folder, torch_version)
    if folder is None:
        return {}
    docs = read_docs(folder)
    return {api: docs.claim(api, A2) for api in docs.apis}
