// Operators inside a graph capture, which must change nothing until the graph is replayed.
#include "operators.h"

namespace simulator {
namespace {

// One captured call. Its views keep no device memory alive, as the graph's own memory pool does that.
struct GraphStep {
    OperatorHandle op;
    Stack arguments;
    RandomState random;
    std::vector<Tensor> results;
};

void replay_step(void* opaque) {
    const auto& step = *static_cast<GraphStep*>(opaque);
    Unobserved unobserved;
    Stack stack = step.arguments;
    run_on_cpu(step.op, &stack, step.random);
    std::vector<Tensor> computed = tensors_in(stack);
    for (size_t index = 0; index < step.results.size(); index++) {
        step.results[index].copy_(computed[index]);
    }
}

void destroy_step(void* opaque) {
    delete static_cast<GraphStep*>(opaque);
}

}  // namespace

void capture(const OperatorHandle& op, Stack* stack, const HostCall& call, const RandomState& random) {
    GraphStep step{op, top_of(*stack, op.schema().arguments().size()).vec(), random, {}};

    // Compute once to learn the shapes of the results, and then undo the writes.
    std::vector<Tensor> before;
    for (const auto& argument : call.written) {
        before.push_back(argument.on_host.clone());
    }
    run_on_cpu(op, stack, random);
    for (size_t index = 0; index < before.size(); index++) {
        const Tensor& written = call.written[index].on_host;
        if (written.sizes() == before[index].sizes()) {
            written.copy_(before[index]);
        }
    }

    size_t result_count = op.schema().returns().size();
    call.finish(stack, result_count);
    for (const Tensor& result : tensors_in(top_of(*stack, result_count))) {
        step.results.push_back(host_view(result));
    }
    simulator_add_graph_step(new GraphStep(std::move(step)), replay_step, destroy_step);
}

}  // namespace simulator
