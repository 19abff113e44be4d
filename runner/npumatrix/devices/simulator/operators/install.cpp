// Decides, for each operator that torch_npu has a kernel for, what takes its place.
//
// An operator without such a kernel is left alone, and so takes torch_npu's real fallback to the CPU.
#include <cstdlib>
#include <set>

#include "operators.h"

namespace simulator {
namespace {

using torch::CppFunction;

// These compute nothing, so torch_npu's own kernels stay.
const std::set<std::string> KEPT = {
    // Allocating.
    "aten::empty", "aten::empty_like", "aten::empty_strided", "aten::full", "aten::new_empty_strided",
    "aten::resize_", "aten::resize_as_", "aten::set_", "npu::empty_with_format", "npu::unsafe_empty_with_format",
    // Views.
    "aten::_reshape_alias", "aten::as_strided", "aten::as_strided_", "aten::squeeze", "aten::unfold",
    "aten::unsqueeze", "aten::view", "aten::view_as_complex", "aten::view_as_real",
    // Moving data.
    "aten::_copy_from_and_resize", "aten::_lazy_clone", "aten::_local_scalar_dense", "aten::_pin_memory",
    "aten::_to_copy", "aten::contiguous", "aten::to", "npu::copy_memory_", "npu::npu_change_data_ptr",
    // Formats. A cast to one of the chip's internal formats is refused further down.
    "npu::_npu_format_cast", "npu::get_npu_format", "npu::npu_format_cast", "npu::npu_format_cast_",
    // Questions.
    "aten::_has_compatible_shallow_copy_type", "aten::is_pinned", "aten::is_set_to", "aten::record_stream",
    "npu::get_storage_size",
};
const std::set<std::string> CASTS = {"npu::_npu_dtype_cast", "npu::npu_dtype_cast"};

// Overriding a kernel warns, and here every kernel is meant to be overridden.
class SilentWarnings : public c10::WarningHandler {
    void process(const c10::Warning&) override {}
};

std::string namespace_of(const OperatorHandle& op) {
    return std::string(*op.operator_name().getNamespace());
}

// Tells torch_npu's kernels from those that a test registered before it first used the device.
bool has_kernel_from_torch_npu(const OperatorHandle& op) {
    static const std::set<std::string> NAMESPACES = {"aten", "atb", "npu"};
    if (NAMESPACES.count(namespace_of(op)) == 0) {
        return false;
    }
    return op.hasKernelForDispatchKey(DispatchKey::PrivateUse1) ||
           op.hasKernelForDispatchKey(DispatchKey::AutogradPrivateUse1);
}

void replace_kernel(const OperatorHandle& op, Registrations& registrations) {
    if (CASTS.count(op.operator_name().name) != 0) {
        registrations.add(op, DispatchKey::PrivateUse1, CppFunction::makeFromBoxedFunction<cast_dtype>());
    } else if (namespace_of(op) != "aten") {
        registrations.add(op, DispatchKey::PrivateUse1, CppFunction::makeFromBoxedFunction<refuse_operator>());
    } else if (is_composite(op)) {
        // For autograd too, because torch_npu's own backward operators have no CPU kernel.
        registrations.add(op, DispatchKey::PrivateUse1, CppFunction::makeFromBoxedFunction<decompose>());
        registrations.add(op, DispatchKey::AutogradPrivateUse1, CppFunction::makeFromBoxedFunction<decompose>());
    } else {
        registrations.add(op, DispatchKey::PrivateUse1, CppFunction::makeFromBoxedFunction<compute>());
    }
}

void replace_kernels() {
    // Never destroyed, since torch may go on dispatching until the process ends.
    auto* registrations = new Registrations;
    auto& dispatcher = c10::Dispatcher::singleton();
    for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
        std::optional<OperatorHandle> op = dispatcher.findSchema(name);
        if (op && KEPT.count(name.name) == 0 && has_kernel_from_torch_npu(*op)) {
            replace_kernel(*op, *registrations);
        }
    }
}

// Returns the text of the error that `work` throws, or null.
template <class Work>
const char* error_of(const Work& work) {
    static std::string text;
    try {
        work();
        return nullptr;
    } catch (const c10::Error& error) {
        text = error.what_without_backtrace();
        return text.c_str();
    }
}

}  // namespace

bool is_composite(const OperatorHandle& op) {
    return op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd) &&
           !op.hasKernelForDispatchKey(DispatchKey::CPU);
}

void Registrations::add(const OperatorHandle& op, DispatchKey key, CppFunction kernel) {
    SilentWarnings silent;
    c10::WarningUtils::WarningHandlerGuard guard(&silent);
    std::string space = namespace_of(op);
    auto entry = libraries_.try_emplace({space, key}, torch::Library::IMPL, space, key, "npumatrix simulator", 0);
    torch::Library& library = entry.first->second;
    library.impl(c10::toString(op.operator_name()).c_str(), std::move(kernel));
}

extern "C" const char* simulator_install_operators() {
    return error_of([] {
        replace_kernels();
        if (const char* table = std::getenv("NPUMATRIX_SIM_CHIP_LIMITS")) {
            read_chip_limits(table);
        }
        if (const char* faults = std::getenv("NPUMATRIX_SIM_FAULTS")) {
            plant_faults(faults);
        }
    });
}

extern "C" const char* simulator_plant_faults(const char* text) {
    return error_of([&] { plant_faults(text); });
}

}  // namespace simulator
