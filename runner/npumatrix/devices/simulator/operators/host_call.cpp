// Device memory is host memory, so a CPU kernel can work on an NPU tensor through a view, with no copy.
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>

#include "operators.h"

namespace simulator {
namespace {

// A kernel may grow the storage. It then moves to the CPU's allocator, and `follow_resizes` copies it back.
c10::Storage host_storage_over(const c10::Storage& storage) {
    c10::DataPtr borrowed(storage.data_ptr().get(), c10::kCPU);
    return c10::Storage({}, storage.nbytes(), std::move(borrowed), c10::GetCPUAllocator(), /*resizable=*/true);
}

Tensor view_in(c10::Storage storage, const Tensor& on_device) {
    auto view = at::detail::make_tensor<c10::TensorImpl>(
        std::move(storage), DispatchKeySet(DispatchKey::CPU), on_device.dtype());
    c10::TensorImpl* impl = view.unsafeGetTensorImpl();
    impl->set_sizes_and_strides(on_device.sizes(), on_device.strides(), on_device.storage_offset());
    impl->_set_conj(on_device.is_conj());
    impl->_set_neg(on_device.is_neg());
    return view;
}

Tensor copy_to_device(const Tensor& on_host, c10::Device device) {
    Tensor on_device = on_host.new_empty(on_host.sizes(), on_host.options().device(device));
    // The dtypes differ where torch_npu has turned float64 into float32.
    host_view(on_device).copy_(on_host);
    return on_device;
}

bool has_same_layout(const Tensor& one, const Tensor& other) {
    return one.sizes() == other.sizes() && one.strides() == other.strides() &&
           one.const_data_ptr() == other.const_data_ptr();
}

}  // namespace

Tensor host_view(const Tensor& on_device) {
    return view_in(host_storage_over(on_device.storage()), on_device);
}

void drain_task_queue(c10::Device device) {
    c10_npu::getCurrentNPUStream(device.index()).stream();
}

// The CPU's kernels ask whether `out` is also an input, and whether arguments overlap. So arguments that are one
// tensor, or that share a storage, must stay so.
Tensor HostCall::view_of(const Tensor& on_device) {
    c10::Storage& storage = host_storages_[on_device.storage().unsafeGetStorageImpl()];
    if (!storage) {
        storage = host_storage_over(on_device.storage());
    }
    Tensor& view = host_views_[on_device.unsafeGetTensorImpl()];
    if (!view.defined()) {
        view = view_in(storage, on_device);
    }
    return view;
}

IValue HostCall::argument_to_host(const IValue& argument, bool is_written) {
    if (argument.isDevice() && argument.toDevice().type() == NPU) {
        device = argument.toDevice();
        return c10::Device(c10::kCPU);
    }
    return map_tensors(argument, [&](const Tensor& tensor) {
        Tensor on_host = tensor;
        if (tensor.device().type() == NPU) {
            on_host = view_of(tensor);
            device = device.value_or(tensor.device());
            if (tensor.device() != *device) {
                drain_task_queue(tensor.device());
            }
        } else if (tensor.dim() > 0) {
            has_cpu_argument = true;
        }
        if (is_written) {
            written.push_back({tensor, on_host});
        }
        return on_host;
    });
}

void HostCall::finish(Stack* stack, size_t result_count) const {
    // The results go first, since they may lie in memory that a resize frees.
    for (auto result = stack->end() - result_count; result != stack->end(); ++result) {
        *result = result_to_device(*result);
    }
    follow_resizes();
}

IValue HostCall::result_to_device(const IValue& result) const {
    return map_tensors(result, [&](const Tensor& on_host) {
        for (const Written& argument : written) {
            if (argument.on_host.is_same(on_host)) {
                return argument.original;
            }
        }
        return copy_to_device(on_host, *device);
    });
}

void HostCall::follow_resizes() const {
    // Every value is saved first, since any view may borrow the memory that one resize frees.
    std::vector<Written> saved;
    for (const auto& [original, on_host] : written) {
        if (!has_same_layout(original, on_host)) {
            saved.push_back({original, on_host.clone()});
        }
    }
    for (const auto& [original, values] : saved) {
        if (original.sizes() != values.sizes()) {
            // torch_npu's resize_ allocates and copies on the current device, whichever the tensor is on.
            c10::DeviceGuard on_its_device(original.device());
            original.resize_(values.sizes());
            // To grow a storage, torch_npu queues a copy of the old values. It must not land on top of the new ones.
            drain_task_queue(original.device());
        }
        host_view(original).copy_(values);
    }
}

}  // namespace simulator
