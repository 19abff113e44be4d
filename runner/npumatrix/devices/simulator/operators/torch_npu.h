// What the simulator calls in libtorch_npu.so. It is declared here because torch_npu's headers need CANN's.
#pragma once

#include <ATen/core/Generator.h>
#include <c10/core/Stream.h>

namespace at_npu {

// During a graph capture, `seed` and `offset` are the addresses of tensors that each replay fills anew.
struct PhiloxNpuState {
    uint64_t seed;
    uint64_t offset;
    uint32_t offset_in_graph;
    bool captured;
    bool on_secondary_stream;
};

struct NPUGeneratorImpl {
    // Returns the state, and then advances it.
    PhiloxNpuState philox_npu_state(uint64_t increment);
};

namespace detail {
// torch's own hook for this is not overridden in 2.7.1.
const at::Generator& getDefaultNPUGenerator(c10::DeviceIndex device);
}  // namespace detail

}  // namespace at_npu

namespace c10_npu {

struct NPUStream {
    c10::Stream unwrapped;

    // The real class has a destructor too, which decides how it is returned.
    ~NPUStream() {}
    // Waits until torch_npu's task queue is empty, and returns CANN's handle.
    void* stream() const;
    // Throws if the device has faulted.
    void synchronize() const;
};

NPUStream getCurrentNPUStream(c10::DeviceIndex device);

}  // namespace c10_npu
