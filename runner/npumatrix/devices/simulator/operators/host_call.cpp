// Device memory is host memory, so a CPU kernel can work on an NPU tensor through a view, with no copy.
#include <c10/core/CPUAllocator.h>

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

}  // namespace

Tensor host_view(const Tensor& on_device) {
    return view_in(host_storage_over(on_device.storage()), on_device);
}

// The CPU's checks for overlapping arguments compare storages, so those that share one must go on sharing one.
Tensor HostCall::view_sharing_storage(const Tensor& on_device) {
    c10::Storage& storage = host_storages_[on_device.storage().unsafeGetStorageImpl()];
    if (!storage) {
        storage = host_storage_over(on_device.storage());
    }
    return view_in(storage, on_device);
}

IValue HostCall::argument_to_host(const IValue& argument, bool is_written) {
    if (argument.isDevice() && argument.toDevice().type() == NPU) {
        device = argument.toDevice();
        return c10::Device(c10::kCPU);
    }
    return map_tensors(argument, [&](const Tensor& tensor) {
        Tensor on_host = tensor;
        if (tensor.device().type() == NPU) {
            on_host = view_sharing_storage(tensor);
            device = device.value_or(tensor.device());
        } else if (tensor.dim() > 0) {
            has_cpu_argument = true;
        }
        if (is_written) {
            written.push_back({tensor, on_host});
        }
        return on_host;
    });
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
    for (const auto& [original, on_host] : written) {
        bool has_new_shape = original.sizes() != on_host.sizes();
        bool has_moved = original.const_data_ptr() != on_host.const_data_ptr();
        if (has_new_shape || has_moved) {
            // The view may still borrow the memory that resizing frees.
            Tensor values = on_host.clone();
            original.resize_(values.sizes());
            host_view(original).copy_(values);
        }
    }
}

}  // namespace simulator
