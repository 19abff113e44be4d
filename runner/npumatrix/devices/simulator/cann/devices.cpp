// Starting the runtime, choosing a device, and describing it.
#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <vector>

#include "../simulator.h"
#include "acl.h"

namespace {

constexpr int NO_DEVICE = -1;
constexpr int AI_CORES = 20;
constexpr int VECTOR_CORES = 40;
constexpr int64_t L2_CACHE_BYTES = 192 << 20;

// A context is the address of its device's entry.
bool context_is_active[SIMULATED_CHIPS];
thread_local int current_device = NO_DEVICE;
// The device of threads that have chosen none.
int default_device = NO_DEVICE;
pid_t initialised_by = 0;
// Whether operators must be deterministic, and the like. Nothing here depends on them, but torch_npu reads them back.
constexpr int SYSTEM_OPTIONS = 16;
std::atomic<int64_t> system_options[SYSTEM_OPTIONS];

// As in CANN, the list ends at its first id that is invalid or not ascending.
std::vector<int> read_visible_chips() {
    std::vector<int> chips;
    const char* variable = std::getenv("ASCEND_RT_VISIBLE_DEVICES");
    if (variable == nullptr) {
        for (int chip = 0; chip < SIMULATED_CHIPS; chip++) {
            chips.push_back(chip);
        }
        return chips;
    }
    std::istringstream list(variable);
    int previous = -1;
    int chip;
    while (list >> chip && chip > previous && chip < SIMULATED_CHIPS) {
        chips.push_back(chip);
        previous = chip;
        list.ignore(1, ',');
    }
    return chips;
}

// CANN reads the variable once, at the first question. A forked process keeps its parent's answer.
const std::vector<int>& visible_chips() {
    static const auto* chips = new std::vector<int>(read_visible_chips());
    return *chips;
}

AclError load_operators() {
    void* library = dlopen("libsimulated_operators.so", RTLD_NOW);
    if (library == nullptr) {
        return fail(INTERNAL_ERROR, std::string("the simulator's operators do not load: ") + dlerror());
    }
    auto install = reinterpret_cast<const char* (*)()>(dlsym(library, "simulator_install_operators"));
    if (const char* error = install()) {
        return fail(INTERNAL_ERROR, error);
    }
    return OK;
}

}  // namespace

extern "C" {

AclError aclInit(const char* config_file) {
    if (initialised_by != 0) {
        return ALREADY_INITIALISED;
    }
    initialised_by = getpid();
    visible_chips();
    // From CANN 8.3, torch_npu sets the device lazily, and passes this file, which names device 0 as the default.
    if (config_file != nullptr && std::strstr(config_file, "acl_default.json") != nullptr) {
        default_device = 0;
    }
    return load_operators();
}

AclError aclrtGetDeviceCount(uint32_t* count) {
    *count = visible_chips().size();
    if (*count == 0) {
        return fail(INVALID_DEVICE, "no simulated device is visible");
    }
    return OK;
}

// The driver's count, which takes no notice of the variable.
AclError drvGetDevNum(uint32_t* count) {
    *count = SIMULATED_CHIPS;
    return OK;
}

AclError aclrtSetDevice(int device) {
    if (device < 0 || device >= static_cast<int>(visible_chips().size())) {
        return fail(INVALID_DEVICE, "invalid device id " + std::to_string(device));
    }
    if (initialised_by != 0 && initialised_by != getpid()) {
        return fail(DEVICE_DID_NOT_START, "the runtime was initialised before this process was forked");
    }
    current_device = device;
    context_is_active[device] = true;
    return OK;
}

AclError aclrtGetDevice(int* device) {
    if (current_device != NO_DEVICE) {
        *device = current_device;
        return OK;
    }
    if (default_device != NO_DEVICE) {
        *device = default_device;
        return OK;
    }
    return NO_CONTEXT;
}

AclError aclrtResetDevice(int device) {
    context_is_active[device] = false;
    return OK;
}

AclError aclrtGetCurrentContext(bool** context) {
    if (AclError error = require_context()) {
        return error;
    }
    *context = &context_is_active[current_device];
    return OK;
}

AclError aclrtSetCurrentContext(bool* context) {
    if (context == nullptr) {
        return NO_CONTEXT;
    }
    current_device = context - context_is_active;
    return OK;
}

AclError aclrtGetPrimaryCtxState(int device, uint32_t* /*flags*/, int* active) {
    *active = context_is_active[device];
    return OK;
}

AclError aclrtDeviceCanAccessPeer(int* can_access) {
    *can_access = 1;
    return OK;
}

const char* aclrtGetSocName() {
    return SIMULATED_CHIP_NAME;
}

AclError aclsysGetCANNVersion(int package, char* version) {
    constexpr int DRIVER_PACKAGE = 7;
    std::strcpy(version, package == DRIVER_PACKAGE ? SIMULATED_DRIVER : SIMULATED_CANN);
    return OK;
}

AclError aclsysGetVersionStr(const char* package, char* version) {
    std::strcpy(version, std::strcmp(package, "driver") == 0 ? SIMULATED_DRIVER : SIMULATED_CANN);
    return OK;
}

AclError aclGetDeviceCapability(int /*device*/, int capability, int64_t* value) {
    constexpr int64_t VALUES[] = {AI_CORES, VECTOR_CORES, L2_CACHE_BYTES};
    if (capability < 0 || capability > 2) {
        return NOT_SUPPORTED;
    }
    *value = VALUES[capability];
    return OK;
}

AclError aclrtGetDeviceInfo(int /*device*/, int /*attribute*/, int64_t* value) {
    *value = AI_CORES;
    return OK;
}

AclError aclrtGetDeviceResLimit(int /*device*/, int core_kind, uint32_t* cores) {
    *cores = core_kind == 0 ? AI_CORES : VECTOR_CORES;
    return OK;
}

AclError aclrtDeviceGetUuid(int device, char* uuid) {
    constexpr size_t UUID_BYTES = 16;
    std::memset(uuid, visible_chips()[device] + 1, UUID_BYTES);
    return OK;
}

// The attributes say whether the chip has infinities and NaN, bfloat16, and just-in-time compiling.
AclError aclGetCannAttributeList(const int** attributes, size_t* count) {
    static const int ALL[] = {0, 1, 2};
    *attributes = ALL;
    *count = 3;
    return OK;
}

AclError aclGetCannAttribute(int /*attribute*/, int* is_supported) {
    *is_supported = 1;
    return OK;
}

AclError aclrtSetSysParamOpt(unsigned option, int64_t value) {
    if (option >= SYSTEM_OPTIONS) {
        return NOT_SUPPORTED;
    }
    system_options[option] = value;
    return OK;
}

AclError aclrtGetSysParamOpt(unsigned option, int64_t* value) {
    if (option >= SYSTEM_OPTIONS) {
        return NOT_SUPPORTED;
    }
    *value = system_options[option];
    return OK;
}

}  // extern "C"

AclError require_context() {
    if (current_device != NO_DEVICE) {
        return OK;
    }
    if (default_device == NO_DEVICE) {
        return NO_CONTEXT;
    }
    return aclrtSetDevice(default_device);
}

SUCCEEDS(aclFinalize)
SUCCEEDS(aclrtCtxSetSysParamOpt)
SUCCEEDS(aclrtDeviceEnablePeerAccess)
SUCCEEDS(aclrtSetDeviceSatMode)
SUCCEEDS(aclrtSetOpExecuteTimeOut)
SUCCEEDS(aclrtSetOpWaitTimeout)
// torch_npu tells HCCL whether to be deterministic, even in a process that never uses it.
SUCCEEDS(HcclSetConfig)
