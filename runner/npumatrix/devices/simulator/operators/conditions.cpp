// The conditions of planted faults: a dtype, or a kind of input as inside/input_kinds.py names it.
#include <algorithm>

#include "operators.h"

namespace simulator {
namespace {

constexpr int64_t ELEMENTS_OF_LARGE_INPUT = 10000;

// One call's arguments, as the conditions see them.
struct Operands {
    // Without `out=`, and without the numbers that torch has wrapped in tensors.
    std::vector<Tensor> inputs;
    std::vector<Tensor> outs;
    bool has_number_for_tensor = false;
    bool asks_for_channels_last = false;

    template <class Test>
    bool any_input(const Test& test) const {
        return std::any_of(inputs.begin(), inputs.end(), test);
    }

    template <class Test>
    bool any_tensor(const Test& test) const {
        return any_input(test) || std::any_of(outs.begin(), outs.end(), test);
    }
};

Operands operands_of(const OperatorHandle& op, c10::ArrayRef<IValue> arguments) {
    Operands operands;
    for (size_t index = 0; index < arguments.size(); index++) {
        const c10::Argument& declared = op.schema().arguments()[index];
        if (declared.name() == "memory_format" && arguments[index].isInt()) {
            auto format = arguments[index].toMemoryFormat();
            operands.asks_for_channels_last =
                format == at::MemoryFormat::ChannelsLast || format == at::MemoryFormat::ChannelsLast3d;
        }
        if (arguments[index].isScalar() && (declared.name() == "self" || declared.name() == "other")) {
            operands.has_number_for_tensor = true;
        }
        for (const Tensor& tensor : tensors_in(arguments[index])) {
            if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
                operands.has_number_for_tensor = true;
            } else if (tensor.layout() == at::kStrided && !tensor.is_nested()) {
                (declared.is_out() ? operands.outs : operands.inputs).push_back(tensor);
            }
        }
    }
    return operands;
}

// The dtype of a call is that of its data: its first tensor that is no condition or number, or else what it creates.
at::ScalarType dtype_of_call(const OperatorHandle& op, c10::ArrayRef<IValue> arguments) {
    const auto& declared = op.schema().arguments();
    for (size_t index = 0; index < arguments.size(); index++) {
        if (declared[index].name() == "dtype" && arguments[index].isInt()) {
            return arguments[index].toScalarType();
        }
        for (const Tensor& tensor : tensors_in(arguments[index])) {
            if (declared[index].name() != "condition" && !tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
                return tensor.scalar_type();
            }
        }
    }
    return c10::get_default_dtype_as_scalartype();
}

bool holds_any(const Tensor& tensor, Tensor (Tensor::*is_special)() const) {
    if (tensor.device().type() != NPU) {
        return false;
    }
    drain_task_queue(tensor.device());
    Unobserved unobserved;
    return (host_view(tensor).*is_special)().any().item().toBool();
}

bool has_size_of_one(const Tensor& tensor) {
    return std::count(tensor.sizes().begin(), tensor.sizes().end(), 1) > 0;
}

bool has_stride_of_zero(const Tensor& tensor) {
    for (int64_t dim = 0; dim < tensor.dim(); dim++) {
        if (tensor.stride(dim) == 0 && tensor.size(dim) > 1) {
            return true;
        }
    }
    return false;
}

bool has_channels_last_strides(const Tensor& tensor) {
    return !tensor.is_contiguous() && (tensor.is_contiguous(at::MemoryFormat::ChannelsLast) ||
                                       tensor.is_contiguous(at::MemoryFormat::ChannelsLast3d));
}

bool is_of_kind(const Operands& call, const std::string& kind) {
    using T = const Tensor&;
    if (kind == "out") return !call.outs.empty();
    if (kind == "non-contiguous") return call.any_tensor([](T x) { return !x.is_contiguous(); });
    if (kind == "offset") return call.any_tensor([](T x) { return x.storage_offset() > 0; });
    if (kind == "expanded") return call.any_tensor(has_stride_of_zero);
    if (kind == "channels_last") return call.asks_for_channels_last || call.any_tensor(has_channels_last_strides);
    if (kind == "empty") return call.any_input([](T x) { return x.numel() == 0; });
    if (kind == "0-d") return call.any_input([](T x) { return x.dim() == 0; });
    if (kind == "size-1") return call.any_input(has_size_of_one);
    if (kind == "over-8-dims") return call.any_tensor([](T x) { return x.dim() > 8; });
    if (kind == "large") return call.any_input([](T x) { return x.numel() >= ELEMENTS_OF_LARGE_INPUT; });
    if (kind == "broadcast") return call.any_input([&](T x) { return x.sizes() != call.inputs[0].sizes(); });
    if (kind == "mixed-dtypes") return call.any_input([&](T x) { return x.dtype() != call.inputs[0].dtype(); });
    if (kind == "scalar") return call.has_number_for_tensor;
    if (kind == "cpu-scalar") return call.any_input([](T x) { return x.is_cpu() && x.dim() == 0; });
    if (kind == "nan") return call.any_input([](T x) { return holds_any(x, &Tensor::isnan); });
    if (kind == "inf") return call.any_input([](T x) { return holds_any(x, &Tensor::isinf); });
    return false;
}

}  // namespace

bool meets_condition(const OperatorHandle& op, c10::ArrayRef<IValue> arguments, const std::string& condition) {
    auto [dtype, other_name] = c10::getDtypeNames(dtype_of_call(op, arguments));
    return condition == dtype || condition == other_name || is_of_kind(operands_of(op, arguments), condition);
}

}  // namespace simulator
