// Planted faults. Each wraps every overload of its operator, so that operators without a fault pay nothing.
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <set>
#include <sstream>

#include "operators.h"

namespace simulator {
namespace {

struct Fault {
    // The entry of NPUMATRIX_SIM_FAULTS, such as "cosh:float16=wrong".
    std::string entry;
    std::string name;
    // Dtypes and kinds of input. A call must meet them all.
    std::vector<std::string> conditions;
    std::string kind;
};

// The simulator itself allocates and moves tensors with these. faults.py has the same list.
const std::set<std::string> UNDER_EVERY_OPERATOR = {"empty", "empty_strided", "_to_copy", "_pin_memory", "is_pinned"};

// How a wrapper goes on to the operator itself.
using Proceed = void (*)(const OperatorHandle&, DispatchKeySet, Stack*);

// Never destroyed, since torch may go on dispatching until the process ends.
auto& wrappers = *new std::unique_ptr<Registrations>;

thread_local int suspensions = 0;
// One overload often calls another, and a result must not be made wrong twice.
thread_local std::set<std::string> entries_in_progress;

// The runner has checked the text, and has refused a bad one in plainer words.
std::vector<Fault> parse_faults(const std::string& text) {
    static const std::set<std::string> KINDS = {"wrong", "raises", "crash", "hang", "late"};
    std::vector<Fault> faults;
    std::istringstream entries(text);
    for (std::string written; std::getline(entries, written, ',');) {
        Fault fault;
        if (!(std::istringstream(written) >> fault.entry)) {
            continue;
        }
        size_t equals = fault.entry.find('=');
        std::istringstream target(fault.entry.substr(0, equals));
        std::getline(target, fault.name, ':');
        for (std::string condition; std::getline(target, condition, '+');) {
            fault.conditions.push_back(condition);
        }
        fault.kind = fault.entry.substr(equals + 1);
        TORCH_CHECK(equals != std::string::npos && KINDS.count(fault.kind) != 0,
                    "NPUMATRIX_SIM_FAULTS: \"", written, "\" is not OPERATOR=KIND or OPERATOR:INPUT=KIND");
        faults.push_back(fault);
    }
    return faults;
}

// Whether `fault` names this operator, or the one whose in-place form it is: add_ of add, and __iand__ of __and__.
bool is_planted_in(const Fault& fault, const std::string& name) {
    bool is_special_method = fault.name.rfind("__", 0) == 0;
    std::string in_place = is_special_method ? "__i" + fault.name.substr(2) : fault.name + "_";
    return name == fault.name || name == in_place;
}

void note_reached(const Fault& fault) {
    const char* test = std::getenv("PYTEST_CURRENT_TEST");
    simulator_append_line("NPUMATRIX_SIM_FAULT_LOG", (fault.entry + "\t" + (test ? test : "")).c_str());
}

std::vector<Tensor> written_arguments(const OperatorHandle& op, c10::ArrayRef<IValue> arguments) {
    std::vector<IValue> written;
    for (size_t index = 0; index < arguments.size(); index++) {
        if (is_written(op.schema().arguments()[index])) {
            written.push_back(arguments[index]);
        }
    }
    return tensors_in(written);
}

[[noreturn]] void crash() {
    rlimit no_core_file{0, 0};
    setrlimit(RLIMIT_CORE, &no_core_file);
    std::raise(SIGSEGV);
    std::abort();
}

[[noreturn]] void hang() {
    while (true) {
        pause();
    }
}

class InProgress {
public:
    explicit InProgress(const Fault& fault) : entry_(fault.entry) { entries_in_progress.insert(entry_); }
    ~InProgress() { entries_in_progress.erase(entry_); }

private:
    std::string entry_;
};

// The kernel of one overload in which faults are planted.
class FaultyKernel : public c10::OperatorKernel {
public:
    FaultyKernel(std::vector<Fault> faults, Proceed proceed) : faults_(std::move(faults)), proceed_(proceed) {}

    void operator()(const OperatorHandle& op, DispatchKeySet keys, Stack* stack) {
        c10::ArrayRef<IValue> arguments = top_of(*stack, op.schema().arguments().size());
        const Fault* fault = fault_for(op, arguments);
        if (fault == nullptr) {
            proceed_(op, keys, stack);
            return;
        }
        note_reached(*fault);
        TORCH_CHECK(fault->kind != "raises", op.operator_name().name, " failed, as NPUMATRIX_SIM_FAULTS asks");
        if (fault->kind == "crash") {
            crash();
        }
        if (fault->kind == "hang") {
            hang();
        }
        std::vector<Tensor> written = written_arguments(op, arguments);
        InProgress in_progress(*fault);
        proceed_(op, keys, stack);
        if (fault->kind == "late") {
            simulator_set_device_faulted(true);
        } else {
            corrupt(op, stack, written);
        }
    }

private:
    const Fault* fault_for(const OperatorHandle& op, c10::ArrayRef<IValue> arguments) const {
        if (suspensions > 0 || !is_computed_on_npu(arguments)) {
            return nullptr;
        }
        auto is_met = [&](const std::string& condition) { return meets_condition(op, arguments, condition); };
        for (const Fault& fault : faults_) {
            if (entries_in_progress.count(fault.entry) != 0) {
                return nullptr;
            }
            if (std::all_of(fault.conditions.begin(), fault.conditions.end(), is_met)) {
                return &fault;
            }
        }
        return nullptr;
    }

    std::vector<Fault> faults_;
    Proceed proceed_;
};

void proceed_by_decomposing(const OperatorHandle& op, DispatchKeySet, Stack* stack) {
    decompose(op, stack);
}

void proceed_by_computing(const OperatorHandle& op, DispatchKeySet, Stack* stack) {
    compute(op, stack);
}

void proceed_to_backend(const OperatorHandle& op, DispatchKeySet keys, Stack* stack) {
    op.redispatchBoxed(keys & DispatchKeySet(DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect), stack);
}

void wrap(const OperatorHandle& op, const std::vector<Fault>& faults) {
    auto wrap_at = [&](DispatchKey key, Proceed proceed) {
        auto kernel = std::make_unique<FaultyKernel>(faults, proceed);
        wrappers->add(op, key, torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
    };
    if (is_composite(op)) {
        // It is taken apart at the level of autograd, and reaches the backend only under inference_mode.
        wrap_at(DispatchKey::AutogradPrivateUse1, proceed_by_decomposing);
        wrap_at(DispatchKey::PrivateUse1, proceed_by_decomposing);
    } else if (op.hasKernelForDispatchKey(DispatchKey::BackendSelect)) {
        // A factory, which needs that key for itself.
        TORCH_CHECK(UNDER_EVERY_OPERATOR.count(name_of(op)) == 0,
                    "NPUMATRIX_SIM_FAULTS: no fault can be planted in ", name_of(op));
        wrap_at(DispatchKey::PrivateUse1, proceed_by_computing);
    } else {
        // The last key before the backend, and so before our kernel, a kept one or the fallback to the CPU alike.
        wrap_at(DispatchKey::BackendSelect, proceed_to_backend);
    }
}

void wrap_overloads(const std::vector<Fault>& faults) {
    auto& dispatcher = c10::Dispatcher::singleton();
    for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
        std::optional<OperatorHandle> op = dispatcher.findSchema(name);
        if (!op || name.getNamespace() != "aten") {
            continue;
        }
        std::vector<Fault> its_faults;
        for (const Fault& fault : faults) {
            if (is_planted_in(fault, name_of(*op))) {
                its_faults.push_back(fault);
            }
        }
        if (!its_faults.empty()) {
            wrap(*op, its_faults);
        }
    }
}

}  // namespace

void plant_faults(const std::string& text) {
    std::vector<Fault> faults = parse_faults(text);
    wrappers = std::make_unique<Registrations>();
    simulator_set_device_faulted(false);
    if (!faults.empty()) {
        wrap_overloads(faults);
    }
}

extern "C" void simulator_suspend_faults(bool suspended) {
    suspensions += suspended ? 1 : -1;
}

}  // namespace simulator
