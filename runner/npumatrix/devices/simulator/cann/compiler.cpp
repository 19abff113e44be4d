// The operator compiler, of which only the start and the options are simulated.
#include <dlfcn.h>

#include <cstring>
#include <map>
#include <mutex>

#include "acl.h"

namespace {

const char* const COMPILED_OPERATOR = "an internal format, or an operator that CANN compiles";

std::mutex options_lock;
auto& options = *new std::map<int, std::string>;

std::string value_of(int option) {
    std::lock_guard guard(options_lock);
    return options.emplace(option, "disable").first->second;
}

// The real compiler imports tbe into the host's Python, and so fails where PYTHONPATH has lost CANN's folders.
bool import_tbe() {
    auto take_gil = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "PyGILState_Ensure"));
    auto release_gil = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "PyGILState_Release"));
    auto run_python = reinterpret_cast<int (*)(const char*)>(dlsym(RTLD_DEFAULT, "PyRun_SimpleString"));
    int gil_state = take_gil();
    int status = run_python("__import__('tbe')");
    release_gil(gil_state);
    return status == 0;
}

}  // namespace

extern "C" {

AclError aclSetCompileopt(int option, const char* value) {
    static bool has_started = false;
    if (!has_started && !import_tbe()) {
        return fail(COMPILER_DID_NOT_START, "EC0010: Failed to import Python module tbe");
    }
    has_started = true;
    std::lock_guard guard(options_lock);
    options[option] = value;
    return OK;
}

size_t aclGetCompileoptSize(int option) {
    return value_of(option).size() + 1;
}

AclError aclGetCompileopt(int option, char* value) {
    std::strcpy(value, value_of(option).c_str());
    return OK;
}

// A compiled operator describes its tensors before it enters torch_npu's task queue. To refuse it any later would
// stop that queue for the rest of the process.
void aclCreateTensorDesc() {
    refuse_by_throwing(COMPILED_OPERATOR);
}

void aclopCreateAttr() {
    refuse_by_throwing(COMPILED_OPERATOR);
}

}  // extern "C"
