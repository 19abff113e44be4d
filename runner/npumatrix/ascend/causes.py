"""Plain causes for the ways in which an Ascend host is known to fail."""

_KNOWN = {
    "libhccl.so": "CANN's libraries were not found. Check that set_env names an install with toolkit and ops.",
    "libascend_hal.so": "The driver's libraries were not found. Install it, or add its lib64 to LD_LIBRARY_PATH.",
    "undefined symbol": "torch_npu was built for another torch or a newer CANN. Choose versions that go together.",
    "500001": "CANN's operator compiler did not start, usually for want of tbe or of a package that tbe needs.",
    "-8020": "The device is occupied, usually by another container. Stop that one, or use other chips.",
    "-8005": "The driver reported an internal error. Ask the host's administrator to check it.",
    "507033": "The device would not start. Check that this user may open /dev/davinci* (group HwHiAiUser).",
    "507008": "The chip's type could not be read. Check the driver, and in a container the mounted devices.",
    "no chip computes": "torch_npu loads, but no chip computes. Check the driver, and access to /dev/davinci*.",
}


def explained(failure: str) -> str:
    """The failure, after its cause if that is known."""
    return "\n".join([*[cause for sign, cause in _KNOWN.items() if sign in failure][:1], failure])
