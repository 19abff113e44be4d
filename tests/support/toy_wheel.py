"""A small package of our own that stands for torch_npu's source."""

from support.ascend import TORCH_VERSION

PACK = f"""
    import os, pathlib, subprocess, torch, zipfile
    print("packing under CANN", os.environ.get("ASCEND_HOME_PATH"))
    info = "torch_npu-{TORCH_VERSION}.dist-info"
    os.makedirs("dist", exist_ok=True)
    with zipfile.ZipFile("dist/torch_npu-{TORCH_VERSION}-py3-none-any.whl", "w") as wheel:
        for module in pathlib.Path("torch_npu").rglob("*.py"): wheel.write(module)
        wheel.writestr(info + "/METADATA", "Metadata-Version: 2.1\\nName: torch_npu\\nVersion: {TORCH_VERSION}\\n")
        wheel.writestr(info + "/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(info + "/RECORD", "")
"""
# On the CPU, a test that imported torch_npu would be skipped.
TEST_OF_WHEEL = """
    import pathlib, sysconfig
    def test_answer(): assert "42" in pathlib.Path(sysconfig.get_path("purelib"), "torch_npu/__init__.py").read_text()
"""
