// What the simulator's two libraries, and inside/device/simulator.py, call in each other.
//
// cann/ becomes libascendcl.so, which torch_npu links against. It is built without torch.
// operators/ becomes libsimulated_operators.so, which aclInit loads. It computes aten's operators.
#pragma once

extern "C" {

// Defined in cann/.

// Notes that something was asked for which the simulator cannot do. The test then reads as a skip.
void simulator_note_limit(const char* limit);

// Appends a line to the file that an environment variable names, if it is set.
void simulator_append_line(const char* variable, const char* line);

// A faulted device fails every synchronise, as a real one does after a kernel has crashed.
void simulator_set_device_faulted(bool faulted);
bool simulator_is_device_faulted();

// While a graph is being captured, operators add themselves to it as steps. The graph owns each `step`.
bool simulator_is_capturing();
void simulator_add_graph_step(void* step, void (*run)(void*), void (*destroy)(void*));

// Defined in operators/. The first two return an error's text, or null.

// Takes over torch_npu's computing kernels, reads the chip's limits, and plants the faults of NPUMATRIX_SIM_FAULTS.
const char* simulator_install_operators();

// Replaces the planted faults by those of `text`, which is written as NPUMATRIX_SIM_FAULTS is.
const char* simulator_plant_faults(const char* text);

// While they are suspended, planted faults do nothing on this thread.
void simulator_suspend_faults(bool suspended);

}
