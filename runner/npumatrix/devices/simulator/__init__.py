"""A simulated CANN, on which the real torch_npu wheels compute with no chip. simulator.h says how its parts fit."""

from pathlib import Path

# What the simulator says that it is.
CHIPS = 8
CHIP_NAME = "910B3"
CANN_VERSION = "9.0.0"
DRIVER_VERSION = "25.5.0"

# Its set_env.sh sets this variable to the folder that it was built in.
HOME_VARIABLE = "NPUMATRIX_SIMULATOR"

# The dtypes and ranks that a 910B takes. Processes read the file that the variable names, so an edit needs no build.
CHIP_LIMITS = Path(__file__).with_name("chip_limits.csv")
CHIP_LIMITS_VARIABLE = "NPUMATRIX_SIM_CHIP_LIMITS"
