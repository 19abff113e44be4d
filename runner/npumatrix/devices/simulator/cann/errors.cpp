// Error messages, and the refusal of everything that is not simulated.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "../simulator.h"
#include "acl.h"

namespace {

// Shared by all threads, since torch_npu asks on another thread than the one of its task queue.
char recent_message[1024];

std::string refusal_of(const char* limit) {
    return std::string("the simulator cannot do this: ") + limit;
}

}  // namespace

AclError fail(AclError code, const std::string& message) {
    std::snprintf(recent_message, sizeof recent_message, "%s", message.c_str());
    return code;
}

AclError refuse(const char* limit) {
    simulator_note_limit(limit);
    return fail(NOT_SUPPORTED, refusal_of(limit));
}

void refuse_by_throwing(const char* limit) {
    simulator_note_limit(limit);
    throw std::runtime_error(refusal_of(limit));
}

extern "C" {

const char* aclGetRecentErrMsg() {
    return recent_message;
}

void aclAppLog() {}

// A file, so that the test's process also learns of what its child processes met.
void simulator_note_limit(const char* limit) {
    simulator_append_line("NPUMATRIX_SIM_LIMIT_LOG", limit);
}

void simulator_append_line(const char* variable, const char* line) {
    const char* path = std::getenv(variable);
    if (path == nullptr) {
        return;
    }
    int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    if (file >= 0) {
        dprintf(file, "%s\n", line);
        close(file);
    }
}

}  // extern "C"

// A refused profiler is stopped whenever it is collected, which may be during a later test.
SUCCEEDS(aclprofFinalize)
SUCCEEDS(aclrtGetLastError)
SUCCEEDS(aclrtPeekAtLastError)
