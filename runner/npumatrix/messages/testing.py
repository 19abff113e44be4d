"""What is recorded about a test or a file, beyond what the test itself said."""

from npumatrix.messages import Template

DISABLED = Template("disabled", "disabled by {list}{reason}")
DESELECTED = Template("deselected", "deselected by the source's conftest.py, settings or plug-ins")
SWITCHED_OFF = Template("switched-off", 'switched off: its `if __name__ == "__main__"` block does not run the tests')
SIMULATOR_LIMIT = Template("simulator-limit", "the simulator cannot do this: {limit}")
IMPORTS_TORCH_NPU = Template("imports-torch-npu", "imports torch_npu, and this is a CPU run")
