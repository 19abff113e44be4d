// Device memory is host memory.
#include <malloc.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "acl.h"

namespace {

// Far less than a real chip has, so that a test which fills the device cannot exhaust the host.
constexpr size_t DEVICE_BYTES = size_t{4} << 30;
constexpr size_t ALIGNMENT = 512;

std::atomic<size_t> bytes_in_use{0};

size_t free_bytes() {
    size_t used = bytes_in_use;
    return used < DEVICE_BYTES ? DEVICE_BYTES - used : 0;
}

}  // namespace

extern "C" {

AclError aclrtMallocHost(void** block, size_t size) {
    if (size > DEVICE_BYTES || posix_memalign(block, ALIGNMENT, size) != 0) {
        return OUT_OF_MEMORY;
    }
    return OK;
}

AclError aclrtFreeHost(void* block) {
    std::free(block);
    return OK;
}

AclError aclrtMalloc(void** block, size_t size) {
    if (AclError error = require_context()) {
        return error;
    }
    if (size > free_bytes() || aclrtMallocHost(block, size) != OK) {
        return OUT_OF_MEMORY;
    }
    bytes_in_use += malloc_usable_size(*block);
    return OK;
}

AclError aclrtMallocAlign32(void** block, size_t size) {
    return aclrtMalloc(block, size);
}

AclError aclrtFree(void* block) {
    bytes_in_use -= malloc_usable_size(block);
    return aclrtFreeHost(block);
}

AclError aclrtGetMemInfo(int /*kind*/, size_t* free, size_t* total) {
    *free = free_bytes();
    *total = DEVICE_BYTES;
    return OK;
}

AclError aclrtMemcpy(void* target, size_t /*room*/, const void* source, size_t size) {
    std::memmove(target, source, size);
    return OK;
}

AclError aclrtMemcpyAsync(void* target, size_t room, const void* source, size_t size) {
    return aclrtMemcpy(target, room, source, size);
}

AclError aclrtMemset(void* target, size_t /*room*/, int value, size_t size) {
    std::memset(target, value, size);
    return OK;
}

}  // extern "C"
