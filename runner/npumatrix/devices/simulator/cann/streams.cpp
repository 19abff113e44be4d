// Streams and events. All work is done at once, so every stream is always idle and every event complete.
#include <atomic>
#include <chrono>
#include <thread>

#include "../simulator.h"
#include "acl.h"

namespace {

using Clock = std::chrono::steady_clock;

struct Stream {
    int id;
};

struct Event {
    Clock::time_point recorded_at;
};

std::atomic<int> streams_created{0};
std::atomic<bool> device_is_faulted{false};

AclError create_stream(Stream** stream) {
    if (AclError error = require_context()) {
        return error;
    }
    *stream = new Stream{streams_created++};
    return OK;
}

AclError create_event(Event** event) {
    if (AclError error = require_context()) {
        return error;
    }
    *event = new Event;
    return OK;
}

AclError synchronise() {
    if (device_is_faulted) {
        return fail(AI_CORE_FAULT, "EZ9999: an aicore exception, planted by NPUMATRIX_SIM_FAULTS");
    }
    return OK;
}

}  // namespace

extern "C" {

void simulator_set_device_faulted(bool faulted) {
    device_is_faulted = faulted;
}

bool simulator_is_device_faulted() {
    return device_is_faulted;
}

AclError aclrtCreateStream(Stream** stream) {
    return create_stream(stream);
}

AclError aclrtCreateStreamWithConfig(Stream** stream) {
    return create_stream(stream);
}

AclError aclrtStreamGetId(const Stream* stream, int* id) {
    *id = stream->id;
    return OK;
}

AclError aclrtStreamQuery(const Stream*, int* status) {
    constexpr int COMPLETE = 0;
    *status = COMPLETE;
    return OK;
}

AclError aclrtLaunchHostFunc(const Stream*, void (*function)(void*), void* argument) {
    if (simulator_is_capturing()) {
        simulator_add_graph_step(argument, function, [](void*) {});
    } else {
        function(argument);
    }
    return OK;
}

// A thread of torch_npu's calls this in a loop. To refuse it would mark every later test as having met a limit.
AclError aclrtProcessReport(int timeout_ms) {
    std::this_thread::sleep_for(std::chrono::milliseconds(timeout_ms));
    return OK;
}

AclError aclrtSynchronizeStream(const Stream* stream) {
    if (is_captured(stream)) {
        return fail(STREAM_IS_CAPTURED, "a stream cannot be synchronised while it is captured");
    }
    return synchronise();
}

AclError aclrtSynchronizeStreamWithTimeout(const Stream* stream) {
    return aclrtSynchronizeStream(stream);
}

AclError aclrtSynchronizeDevice() {
    return synchronise();
}

AclError aclrtSynchronizeDeviceWithTimeout() {
    return synchronise();
}

AclError aclrtSynchronizeEvent() {
    return synchronise();
}

AclError aclrtCreateEventWithFlag(Event** event) {
    return create_event(event);
}

AclError aclrtCreateEventExWithFlag(Event** event) {
    return create_event(event);
}

AclError aclrtDestroyEvent(Event* event) {
    delete event;
    return OK;
}

AclError aclrtRecordEvent(Event* event) {
    event->recorded_at = Clock::now();
    return OK;
}

AclError aclrtEventElapsedTime(float* milliseconds, const Event* start, const Event* end) {
    *milliseconds = std::chrono::duration<float, std::milli>(end->recorded_at - start->recorded_at).count();
    return OK;
}

AclError aclrtQueryEventStatus(const Event*, int* status) {
    constexpr int RECORDED = 1;
    *status = RECORDED;
    return OK;
}

AclError aclrtQueryEventWaitStatus(const Event*, int* status) {
    constexpr int NOBODY_WAITS = 0;
    *status = NOBODY_WAITS;
    return OK;
}

}  // extern "C"

// torch_npu keeps its streams until the process ends.
SUCCEEDS(aclrtDestroyStream)
SUCCEEDS(aclrtDestroyStreamForce)
SUCCEEDS(aclrtResetEvent)
SUCCEEDS(aclrtSetStreamAttribute)
SUCCEEDS(aclrtSetStreamFailureMode)
SUCCEEDS(aclrtSetStreamOverflowSwitch)
SUCCEEDS(aclrtStreamWaitEvent)
