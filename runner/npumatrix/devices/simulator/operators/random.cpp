// Random operators. torch_npu's real generator keeps the state, and seeds the CPU's for each call.
#include <ATen/CPUGeneratorImpl.h>

#include "operators.h"

namespace simulator {
namespace {

// What torch_npu's own kernels advance the generator by.
constexpr uint64_t OFFSET_PER_CALL = 10;

uint64_t read_field(const at_npu::PhiloxNpuState& state, uint64_t field) {
    if (!state.captured) {
        return field;
    }
    const Tensor& holder = *reinterpret_cast<const Tensor*>(field);
    return *static_cast<const uint64_t*>(holder.const_data_ptr());
}

// The CPU's generator reads only the low 32 bits of its seed, so every bit of the state is mixed into those.
uint64_t seed_from(const at_npu::PhiloxNpuState& state) {
    constexpr uint64_t GOLDEN_RATIO = 0x9E3779B97F4A7C15;
    uint64_t offset = read_field(state, state.offset) + state.offset_in_graph;
    uint64_t mixed = ((read_field(state, state.seed) + 1) * GOLDEN_RATIO + offset) * GOLDEN_RATIO;
    return mixed ^ (mixed >> 32);
}

// Seeds the CPU's default generator, and later gives it back the state that the test left it in.
class SeededCpuGenerator {
public:
    explicit SeededCpuGenerator(uint64_t seed) { generator_.set_current_seed(seed); }
    ~SeededCpuGenerator() { generator_.set_state(saved_state_); }

private:
    at::Generator generator_ = at::detail::getDefaultCPUGenerator();
    Tensor saved_state_ = generator_.get_state();
};

}  // namespace

at_npu::PhiloxNpuState draw_random_state(const std::optional<at::Generator>& generator, c10::Device device) {
    at::Generator source = generator ? *generator : at_npu::detail::getDefaultNPUGenerator(device.index());
    TORCH_CHECK(source.device().type() == NPU,
                "Expected a 'npu' device type for generator but found '", source.device().type(), "'");
    auto* impl = reinterpret_cast<at_npu::NPUGeneratorImpl*>(source.unsafeGetGeneratorImpl());
    return impl->philox_npu_state(OFFSET_PER_CALL);
}

void run_on_cpu(const OperatorHandle& op, Stack* stack, const RandomState& random) {
    std::optional<SeededCpuGenerator> seeded;
    if (random) {
        seeded.emplace(seed_from(*random));
    }
    op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), stack);
}

}  // namespace simulator
