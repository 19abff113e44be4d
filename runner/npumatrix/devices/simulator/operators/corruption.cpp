// The planted fault `wrong`.
#include <ATen/ScalarOps.h>

#include <algorithm>

#include "operators.h"

namespace simulator {
namespace {

// Returns values that each differ by at least 1, and by at least their own size.
Tensor wrong_values(const Tensor& right) {
    if (at::isIntegralType(right.scalar_type(), /*includeBool=*/true)) {
        // Zeros and ones, because a wrong index must still be in range.
        return right.to(at::kDouble).eq(0);
    }
    Tensor wide = right.to(right.is_complex() ? at::kComplexDouble : at::kDouble);
    Tensor away_from_zero = wide.sgn().add(wide.eq(0));
    Tensor moved = wide.mul(2).add(away_from_zero);
    return moved.masked_fill(wide.isfinite().logical_not(), 1);
}

// Changes the memory behind autograd's back, as a wrong kernel would.
void corrupt_in_place(const Tensor& tensor) {
    if (tensor.layout() != at::kStrided || !tensor.has_storage() || tensor.is_quantized() || tensor.is_nested()) {
        return;
    }
    Unobserved unobserved;
    Tensor on_host = host_view(tensor);
    on_host.copy_(wrong_values(on_host));
}

IValue wrong_result(const IValue& right, const std::vector<Tensor>& written) {
    if (right.isBool()) {
        return !right.toBool();
    }
    if (right.isInt()) {
        return int64_t{right.toInt() == 0};
    }
    if (right.isScalar()) {
        Unobserved unobserved;
        return wrong_values(c10::scalar_to_tensor(right.toScalar())).item();
    }
    return map_tensors(right, [&](const Tensor& result) {
        auto is_result = [&](const Tensor& argument) { return argument.is_same(result); };
        if (std::any_of(written.begin(), written.end(), is_result)) {
            return result;
        }
        // It may be a view of an input, which must stay right.
        Tensor copy = result.clone();
        corrupt_in_place(copy);
        return copy;
    });
}

}  // namespace

void corrupt(const OperatorHandle& op, Stack* stack, const std::vector<Tensor>& written) {
    FaultsSuspended no_faults;
    for (const Tensor& argument : written) {
        corrupt_in_place(argument);
    }
    for (auto result = stack->end() - op.schema().returns().size(); result != stack->end(); ++result) {
        *result = wrong_result(*result, written);
    }
}

}  // namespace simulator
