"""Plain causes for the ways in which an Ascend host, a torch_npu wheel or PyTorch's tests are known to fail."""

import re

from npumatrix.messages.translation import tr_later

# A pattern that the failure's text matches -> its cause and remedy. The first match wins.
_KNOWN = {
    r"_apply_patches\(\) takes 0 positional arguments": tr_later(
        "torch_npu 2.12.0rc1's wheel cannot import transfer_to_npu. "
        'Give the environment repairs = ["transfer-to-npu"], or use torch_npu 2.12.0 or later.'
    ),
    r"(?s)torchair.*No module named 'pkg_resources'": tr_later(
        "torchair needs pkg_resources, which new releases of setuptools no longer include. "
        'Put "setuptools<82" in packages.'
    ),
    r"declared in the hookimpl but can not be found in the hookspec": tr_later(
        "A conftest.py or a plug-in was written for another version of pytest. "
        'PyTorch 2.7\'s tests need "pytest==8.3.2" in packages.'
    ),
    r"Duplicated key .* configuration parser hook": tr_later(
        "This torch_npu cannot be loaded beside torch's CUDA build. "
        "Use torch's CPU build: point NPUMATRIX_TORCH_INDEX at an index that has it."
    ),
    r"Two accelerators cannot be used": tr_later(
        "torch's CUDA build has made CUDA the accelerator. "
        "Use torch's CPU build: point NPUMATRIX_TORCH_INDEX at an index that has it."
    ),
    r"(?s)torch_npu/_inductor/.*(?:\d active drivers|(?:Import|ModuleNotFound)Error[^\n]*triton)": tr_later(
        "torch_npu's inductor needs triton-ascend, and not NVIDIA's triton. Put only triton-ascend in packages."
    ),
    r"(?s)torch/utils/_triton\.py.*TypeError: '>=' not supported between instances of 'NoneType'": tr_later(
        "dynamo took the NPU for a CUDA GPU, because triton is installed. Remove it from packages."
    ),
    r'(?s)(?:SIGABRT|Aborted).*torch_npu/__init__\.py", line \d+ in <module>': tr_later(
        "The process aborted while it loaded torch_npu, as some wheels do beside torch's CUDA build. "
        "Use torch's CPU build: point NPUMATRIX_TORCH_INDEX at an index that has it."
    ),
    r"the simulator's operators do not load|simulators/\S+: version `\w+_[\d.]+' not found": tr_later(
        "The simulator was built on this host, whose C++ libraries are newer than those that the tests load. "
        "Use a newer image or Python, or name an older compiler in CXX."
    ),
    r"libatb\.so: cannot open": tr_later(
        "NNAL was not found. Install it beside CANN, or add its nnal/atb/set_env.sh to the key set_env."
    ),
    r"libhccl\.so: cannot open": tr_later(
        "CANN's libraries were not found. "
        "Check that set_env names an installation that has both the toolkit and the ops package."
    ),
    r"lib(?:ascend_hal|c_sec|drvdsmi_host|dcmi)\.so: cannot open": tr_later(
        "The driver's libraries were not found. Install the driver, or add its lib64 folder to LD_LIBRARY_PATH."
    ),
    r"torch_npu\S*\.so: undefined symbol": tr_later(
        "torch_npu was built for another torch or a newer CANN. Choose versions that go together."
    ),
    r"(?:code|error)\D{0,12}500001\b": tr_later(
        "CANN's operator compiler did not start, usually because the Python package tbe, or a package that tbe "
        "needs, is missing."
    ),
    r"(?:ret|code)\D{0,12}-8020\b": tr_later(
        "The device is occupied, usually by another container. Stop that one, or use other chips."
    ),
    r"(?:ret|code)\D{0,12}-8005\b": tr_later(
        "The driver reported an internal error. Ask the host's administrator to check it."
    ),
    r"(?:code|error)\D{0,12}507033\b": tr_later(
        "The device would not start. Check that this user may open /dev/davinci* (group HwHiAiUser)."
    ),
    r"(?:code|error)\D{0,12}507008\b": tr_later(
        "The chip's type could not be read. Check the driver. In a container, also check the mounted devices."
    ),
    r"no chip computes": tr_later(
        "torch_npu loads, but no chip computes. Check the driver, and that this user may open /dev/davinci*."
    ),
}


def explained(failure: str) -> str:
    """Return the text of a failure, after its cause if that is known."""
    for pattern, cause in _KNOWN.items():
        if re.search(pattern, failure):
            return failure if cause in failure else f"{cause}\n{failure}"
    return failure
