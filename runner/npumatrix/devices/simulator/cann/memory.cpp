// Device memory is host memory.
#include <malloc.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "acl.h"

namespace {

// A chip is as large as a 910B3, but only a small part is free, so that a test which fills it cannot exhaust the host.
constexpr size_t CHIP_BYTES = size_t{64} << 30;
constexpr size_t USABLE_BYTES = size_t{4} << 30;
constexpr size_t ALIGNMENT = 512;

std::atomic<size_t> bytes_in_use{0};

size_t free_bytes() {
    size_t used = bytes_in_use;
    return used < USABLE_BYTES ? USABLE_BYTES - used : 0;
}

// With expandable segments, torch_npu reserves a range of addresses and maps pieces of memory into it.
struct Piece {
    size_t size;
};

// The sizes of ranges by their start, since CANN is given only the start to end one.
class Ranges {
public:
    void add(void* start, size_t size) {
        std::lock_guard guard(lock_);
        sizes_[start] = size;
    }

    size_t remove(void* start) {
        std::lock_guard guard(lock_);
        auto entry = sizes_.extract(start);
        return entry ? entry.mapped() : 0;
    }

private:
    std::mutex lock_;
    std::map<void*, size_t> sizes_;
};

Ranges& reserved_ranges = *new Ranges;
Ranges& mapped_ranges = *new Ranges;

}  // namespace

extern "C" {

AclError aclrtMallocHost(void** block, size_t size) {
    if (size > USABLE_BYTES || posix_memalign(block, ALIGNMENT, size) != 0) {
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

AclError aclrtHostRegister(void* on_host, size_t /*size*/, int /*kind*/, void** on_device) {
    *on_device = on_host;
    return OK;
}

AclError aclrtReserveMemAddress(void** start, size_t size) {
    *start = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (*start == MAP_FAILED) {
        return OUT_OF_MEMORY;
    }
    reserved_ranges.add(*start, size);
    return OK;
}

AclError aclrtReleaseMemAddress(void* start) {
    munmap(start, reserved_ranges.remove(start));
    return OK;
}

AclError aclrtMallocPhysical(Piece** piece, size_t size) {
    if (size > free_bytes()) {
        return OUT_OF_MEMORY;
    }
    bytes_in_use += size;
    *piece = new Piece{size};
    return OK;
}

AclError aclrtFreePhysical(Piece* piece) {
    bytes_in_use -= piece->size;
    delete piece;
    return OK;
}

AclError aclrtMapMem(void* start, size_t size) {
    if (mprotect(start, size, PROT_READ | PROT_WRITE) != 0) {
        return OUT_OF_MEMORY;
    }
    mapped_ranges.add(start, size);
    return OK;
}

AclError aclrtUnmapMem(void* start) {
    size_t size = mapped_ranges.remove(start);
    madvise(start, size, MADV_DONTNEED);
    mprotect(start, size, PROT_NONE);
    return OK;
}

AclError aclrtGetMemInfo(int /*kind*/, size_t* free, size_t* total) {
    *free = free_bytes();
    *total = CHIP_BYTES;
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

SUCCEEDS(aclrtHostUnregister)
