// The boxed kernels that stand in for torch_npu's.
#include <set>

#include "operators.h"

namespace simulator {
namespace {

// These take CPU tensors beside NPU ones.
const std::set<std::string> MAY_MIX_DEVICES = {
    "_ctc_loss", "_ctc_loss_backward", "_foreach_copy_", "_index_put_impl_", "_pack_padded_sequence",
    "copy_",     "index",              "index_put",      "index_put_",
};

[[noreturn]] void refuse(const std::string& limit) {
    simulator_note_limit(limit.c_str());
    C10_THROW_ERROR(NotImplementedError, "the simulator cannot do this: " + limit);
}

void require_one_device(const OperatorHandle& op, const HostCall& call) {
    if (call.has_cpu_argument && MAY_MIX_DEVICES.count(name_of(op)) == 0) {
        TORCH_CHECK(false, "Expected all tensors to be on the same device, but found at least two devices, ",
                    *call.device, " and cpu! (in ", op.operator_name().name, ")");
    }
}

bool is_about_dtypes(const std::string& error) {
    for (const char* sign : {"not implemented for", "expected scalar type", "LongTensor"}) {
        if (error.find(sign) != std::string::npos) {
            return true;
        }
    }
    return false;
}

// Brings the device's memory up to date. Like a real chip, reports an earlier fault when data leaves for the host.
void wait_for_device(const HostCall& call) {
    drain_task_queue(*call.device);
    if (!simulator_is_device_faulted()) {
        return;
    }
    for (const auto& argument : call.written) {
        if (argument.original.is_cpu()) {
            c10_npu::getCurrentNPUStream(call.device->index()).synchronize();
        }
    }
}

}  // namespace

// Runs the CPU's kernel on the same memory.
void compute(const OperatorHandle& op, Stack* stack) {
    check_chip_limits(op, *stack);
    const c10::FunctionSchema& schema = op.schema();
    HostCall call;
    std::optional<at::Generator> generator;
    auto argument = stack->end() - schema.arguments().size();
    for (const c10::Argument& declared : schema.arguments()) {
        if (argument->isGenerator()) {
            generator = std::exchange(*argument, IValue()).toGenerator();
        }
        *argument = call.argument_to_host(*argument, is_written(declared));
        ++argument;
    }
    if (!call.device) {
        refuse(schema.name() + " with no argument on the NPU");
    }
    require_one_device(op, call);
    wait_for_device(call);

    RandomState random;
    if (op.hasTag(at::Tag::nondeterministic_seeded)) {
        random = draw_random_state(generator, *call.device);
    }
    Unobserved unobserved;
    FaultsSuspended no_faults;
    if (simulator_is_capturing()) {
        capture(op, stack, call, random);
        return;
    }
    try {
        run_on_cpu(op, stack, random);
    } catch (c10::Error& error) {
        // take_limits() looks for these words: what the CPU lacks, a chip may have.
        if (is_about_dtypes(error.msg())) {
            error.add_context("(in the simulator, which computes " + schema.name() + " with the CPU's kernel)");
        }
        throw;
    }
    call.finish(stack, schema.returns().size());
}

// Runs torch's own definition of a composite operator.
void decompose(const OperatorHandle& op, Stack* stack) {
    check_chip_limits(op, *stack);
    op.callBoxedForDispatchKey(DispatchKey::CompositeImplicitAutograd, *stack);
}

// npu_dtype_cast, through which torch_npu's `to` changes a dtype.
void cast_dtype(const OperatorHandle& op, Stack* stack) {
    std::vector<IValue> arguments = torch::jit::pop(*stack, op.schema().arguments().size());
    const Tensor& self = arguments[0].toTensor();
    Tensor result = self.new_empty(self.sizes(), arguments[1].toScalarType());
    stack->emplace_back(result.copy_(self));
}

// For an operator that only CANN can compute. It stops short of the task queue, which so stays usable.
void refuse_operator(const OperatorHandle& op, Stack*) {
    refuse("the operator " + op.operator_name().name);
}

}  // namespace simulator
