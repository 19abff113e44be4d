// Lets the newer wheels load beside torch's CUDA build, which is all that the ordinary index has.
//
// As it loads, each backend adds the names of its allocator's options to one set in libc10, and a name that is there
// already aborts the process. CUDA and torch_npu have two names in common. torch_npu links against this library, which
// so starts just before it, and takes CUDA's names out. The set is then as it is in the CPU build.
#include <dlfcn.h>

#include <string>
#include <unordered_set>

namespace {

using Names = std::unordered_set<std::string>;

// The static variables of AcceleratorAllocatorConfig::getMutableKeys() and of CUDAAllocatorConfig::getKeys().
const char* const ALL_OPTIONS = "_ZZN3c1016CachingAllocator26AcceleratorAllocatorConfig14getMutableKeysB5cxx11EvE4keys";
const char* const CUDA_OPTIONS = "_ZZN3c104cuda20CUDACachingAllocator19CUDAAllocatorConfig7getKeysB5cxx11EvE4keys";

// The first of those functions itself. Where libc10 exports it, as 2.14's does, its variable is hidden.
const char* const GET_ALL_OPTIONS = "_ZN3c1016CachingAllocator26AcceleratorAllocatorConfig14getMutableKeysB5cxx11Ev";

Names* find_all_options(void* library) {
    if (auto get = reinterpret_cast<Names& (*)()>(dlsym(library, GET_ALL_OPTIONS))) {
        return &get();
    }
    return static_cast<Names*>(dlsym(library, ALL_OPTIONS));
}

__attribute__((constructor)) void forget_cuda_allocator_options() {
    void* cuda = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    if (cuda == nullptr) {
        return;
    }
    Names* all = find_all_options(cuda);
    auto* of_cuda = static_cast<const Names*>(dlsym(cuda, CUDA_OPTIONS));
    if (all == nullptr || of_cuda == nullptr) {
        return;
    }
    for (const std::string& name : *of_cuda) {
        all->erase(name);
    }
}

}  // namespace
