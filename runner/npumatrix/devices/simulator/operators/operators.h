// What the files of the simulated operators share.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "../simulator.h"
#include "torch_npu.h"

namespace simulator {

using at::Tensor;
using c10::DispatchKey;
using c10::DispatchKeySet;
using c10::IValue;
using c10::OperatorHandle;
using torch::jit::Stack;

constexpr auto NPU = c10::DeviceType::PrivateUse1;

// Returns "add" for aten::add.Tensor.
inline std::string name_of(const OperatorHandle& op) {
    const std::string& qualified = op.operator_name().name;
    return qualified.substr(qualified.find("::") + 2);
}

inline bool is_written(const c10::Argument& argument) {
    return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

inline bool is_defined_tensor(const IValue& value) {
    return value.isTensor() && value.toTensor().defined();
}

// Returns the last `count` values of the stack: an operator's arguments before it runs, and its results after.
inline c10::ArrayRef<IValue> top_of(const Stack& stack, size_t count) {
    return torch::jit::last(stack, count);
}

// Returns `value` with each tensor, whether alone or in a list, replaced by what `change` makes of it.
template <class Change>
IValue map_tensors(const IValue& value, const Change& change) {
    if (is_defined_tensor(value)) {
        return change(value.toTensor());
    }
    if (!value.isList() || value.isIntList()) {
        return value;
    }
    c10::impl::GenericList changed(value.toList().elementType());
    for (const IValue& item : value.toListRef()) {
        changed.push_back(map_tensors(item, change));
    }
    return changed;
}

// Returns the tensors of `values`, with those in lists.
inline std::vector<Tensor> tensors_in(c10::ArrayRef<IValue> values) {
    std::vector<Tensor> tensors;
    for (const IValue& value : values) {
        map_tensors(value, [&](const Tensor& tensor) { return tensors.emplace_back(tensor); });
    }
    return tensors;
}

// Fake tensors and other subclasses may say that they are on the NPU, but they hold no data themselves.
inline bool is_computed_on_npu(c10::ArrayRef<IValue> arguments) {
    bool is_on_npu = false;
    for (const Tensor& tensor : tensors_in(arguments)) {
        if (tensor.key_set().has(DispatchKey::Python) || tensor.key_set().has(DispatchKey::Functionalize)) {
            return false;
        }
        is_on_npu |= tensor.device().type() == NPU;
    }
    for (const IValue& argument : arguments) {
        is_on_npu |= argument.isDevice() && argument.toDevice().type() == NPU;
    }
    return is_on_npu;
}

// While one lives, no autograd, autocast, mode or subclass sees the operators of this thread.
class Unobserved {
    c10::impl::ExcludeDispatchKeyGuard guard_{
        c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset | c10::python_ks};
};

// host_call.cpp

// Returns a CPU tensor over the memory of an NPU tensor.
Tensor host_view(const Tensor& on_device);

// Waits for the copies that torch_npu has queued, so that the device's memory is up to date.
void drain_task_queue(c10::Device device);

// Carries one operator's arguments to the CPU, and its results back.
class HostCall {
public:
    struct Written {
        Tensor original;
        Tensor on_host;
    };

    IValue argument_to_host(const IValue& argument, bool is_written);
    // Carries back the results on the stack, and whatever the CPU's kernel did to the written arguments.
    void finish(Stack* stack, size_t result_count) const;

    // That of the first argument that is on an NPU, or that names one.
    std::optional<c10::Device> device;
    // Whether an argument other than a scalar was on the CPU to begin with.
    bool has_cpu_argument = false;
    std::vector<Written> written;

private:
    Tensor view_of(const Tensor& on_device);
    IValue result_to_device(const IValue& result) const;
    // Gives each written argument the shape and the values of its view, if the CPU's kernel laid that out anew.
    void follow_resizes() const;

    std::map<c10::StorageImpl*, c10::Storage> host_storages_;
    std::map<c10::TensorImpl*, Tensor> host_views_;
};

// random.cpp

using RandomState = std::optional<at_npu::PhiloxNpuState>;

// Advances an NPU generator, by default the device's own, and returns where it was.
at_npu::PhiloxNpuState draw_random_state(const std::optional<at::Generator>& generator, c10::Device device);

// Runs the CPU's kernel. Its random numbers, if it needs any, follow from `random`.
void run_on_cpu(const OperatorHandle& op, Stack* stack, const RandomState& random);

// capture.cpp

// Adds the call to the graph that is being captured, and leaves its results on the stack.
void capture(const OperatorHandle& op, Stack* stack, const HostCall& call, const RandomState& random);

// chip_limits.cpp

void read_chip_limits(const char* path);

// Throws CANN's error if a 910B refuses the call whose arguments are on the stack.
void check_chip_limits(const OperatorHandle& op, const Stack& stack);

// kernels.cpp

void compute(const OperatorHandle& op, Stack* stack);
void decompose(const OperatorHandle& op, Stack* stack);
void cast_dtype(const OperatorHandle& op, Stack* stack);
void refuse_operator(const OperatorHandle& op, Stack* stack);

// install.cpp

// Whether torch defines the operator only in terms of others.
bool is_composite(const OperatorHandle& op);

// Kernels that stay registered for as long as this object lives.
class Registrations {
public:
    void add(const OperatorHandle& op, DispatchKey key, torch::CppFunction kernel);

private:
    std::map<std::pair<std::string, DispatchKey>, torch::Library> libraries_;
};

// faults.cpp

// While one lives, planted faults do nothing on this thread.
class FaultsSuspended {
public:
    FaultsSuspended() { simulator_suspend_faults(true); }
    ~FaultsSuspended() { simulator_suspend_faults(false); }
};

// Replaces the planted faults by those of `text`. Throws if it cannot.
void plant_faults(const std::string& text);

// conditions.cpp

// Whether a call is in this dtype, or has this kind of input.
bool meets_condition(const OperatorHandle& op, c10::ArrayRef<IValue> arguments, const std::string& condition);

// corruption.cpp

// Makes everything wrong that an operator produced: the results on the stack, and the arguments that it wrote to.
void corrupt(const OperatorHandle& op, Stack* stack, const std::vector<Tensor>& written);

}  // namespace simulator
