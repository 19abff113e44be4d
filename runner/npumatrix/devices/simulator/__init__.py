"""A simulated CANN, on which the real torch_npu wheels compute with no chip. simulator.h says how its parts fit."""

# What the simulator says that it is.
CHIPS = 8
CHIP_NAME = "910B3"
CANN_VERSION = "9.0.0"
DRIVER_VERSION = "25.5.0"

# Its set_env.sh sets this variable to the folder that it was built in.
HOME_VARIABLE = "NPUMATRIX_SIMULATOR"
