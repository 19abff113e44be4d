// What the files of the simulated CANN share.
//
// Each acl function declares only as many of its real parameters as it reads, which the C calling convention allows.
// The build defines SIMULATED_CHIPS, SIMULATED_CHIP_NAME, SIMULATED_CANN and SIMULATED_DRIVER.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

// CANN's own error codes.
enum AclError : int {
    OK = 0,
    ALREADY_INITIALISED = 100002,
    INVALID_DEVICE = 107001,
    NO_CONTEXT = 107002,
    STREAM_IS_CAPTURED = 107027,
    NOT_SUPPORTED = 207000,
    OUT_OF_MEMORY = 207001,
    INTERNAL_ERROR = 500000,
    COMPILER_DID_NOT_START = 500001,
    AI_CORE_FAULT = 507015,
    DEVICE_DID_NOT_START = 507033,
};

// Returns `code`, and keeps `message` for aclGetRecentErrMsg.
AclError fail(AclError code, const std::string& message);

// Makes sure that this thread has a current device.
AclError require_context();

// Whether a graph is being captured that was begun on this stream.
bool is_captured(const void* stream);

// For the stand-ins that the build generates for every function that is not simulated.
AclError refuse(const char* limit);
[[noreturn]] void refuse_by_throwing(const char* limit);

// Defines a function that has nothing to do here, such as one that sets a time limit.
#define SUCCEEDS(name) \
    extern "C" AclError name() { return OK; }
