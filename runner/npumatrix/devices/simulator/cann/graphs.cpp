// Graph capture. A graph is the list of the operators that were called while it was open, on any stream.
#include <memory>
#include <utility>
#include <vector>

#include "../simulator.h"
#include "acl.h"

namespace {

struct Step {
    std::shared_ptr<void> data;
    void (*run)(void*);
};

using Graph = std::vector<Step>;

Graph* open_graph = nullptr;
const void* captured_stream = nullptr;

}  // namespace

bool is_captured(const void* stream) {
    return open_graph != nullptr && stream == captured_stream;
}

extern "C" {

bool simulator_is_capturing() {
    return open_graph != nullptr;
}

void simulator_add_graph_step(void* step, void (*run)(void*), void (*destroy)(void*)) {
    open_graph->push_back({std::shared_ptr<void>(step, destroy), run});
}

AclError aclmdlRICaptureBegin(const void* stream) {
    captured_stream = stream;
    open_graph = new Graph;
    return OK;
}

AclError aclmdlRICaptureGetInfo(void* /*stream*/, int* is_capturing, Graph** graph) {
    *is_capturing = simulator_is_capturing();
    if (graph != nullptr) {
        *graph = open_graph;
    }
    return OK;
}

AclError aclmdlRICaptureEnd(void* /*stream*/, Graph** graph) {
    *graph = std::exchange(open_graph, nullptr);
    return OK;
}

AclError aclmdlRIExecuteAsync(const Graph* graph) {
    for (const Step& step : *graph) {
        step.run(step.data.get());
    }
    return OK;
}

AclError aclmdlRIDestroy(Graph* graph) {
    delete graph;
    return OK;
}

}  // extern "C"

SUCCEEDS(aclmdlRICaptureThreadExchangeMode)
