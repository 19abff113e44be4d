// Refuses the dtypes and ranks that a 910B refuses. The facts are in chip_limits.csv, which is read at start-up.
#include <ATen/native/TypeProperties.h>
#include <unistd.h>

#include <cctype>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <sstream>

#include "operators.h"

namespace simulator {
namespace {

// One row of the table. docs/simulator.md describes the columns.
struct ChipLimit {
    int line;
    std::string cann_operator;
    std::vector<std::string> arguments;
    // As CANN prints them: "DT_FLOAT,DT_FLOAT16,".
    std::string dtypes;
    // 0 if no limit is known.
    int most_dimensions;
};

// By operator, with or without an overload. Never destroyed, since torch may go on dispatching until the process ends.
auto& chip_limits = *new std::map<std::string, ChipLimit>;

std::vector<std::string> split(const std::string& text, char separator) {
    std::vector<std::string> parts;
    std::istringstream stream(text);
    for (std::string part; std::getline(stream, part, separator);) {
        parts.push_back(part);
    }
    return parts;
}

// The row of an overload comes before that of its operator, which also serves the in-place form.
const ChipLimit* limit_of(const OperatorHandle& op) {
    std::string name = name_of(op);
    auto found = chip_limits.find(name + "." + op.operator_name().overload_name);
    if (found == chip_limits.end()) {
        found = chip_limits.find(name);
    }
    if (found == chip_limits.end() && name.back() == '_') {
        found = chip_limits.find(name.substr(0, name.size() - 1));
    }
    return found == chip_limits.end() ? nullptr : &found->second;
}

std::string cann_name_of(at::ScalarType dtype) {
    switch (dtype) {
        case at::kHalf: return "DT_FLOAT16";
        case at::kChar: return "DT_INT8";
        case at::kShort: return "DT_INT16";
        case at::kInt: return "DT_INT32";
        case at::kLong: return "DT_INT64";
        case at::kByte: return "DT_UINT8";
        case at::kComplexHalf: return "DT_COMPLEX32";
        case at::kComplexFloat: return "DT_COMPLEX64";
        case at::kComplexDouble: return "DT_COMPLEX128";
        default: break;
    }
    std::string name = "DT_";
    for (const char* letter = c10::toString(dtype); *letter != 0; letter++) {
        name += std::toupper(*letter);
    }
    return name;
}

// One call, held against the row of its operator.
class CheckedCall {
public:
    CheckedCall(const OperatorHandle& op, c10::ArrayRef<IValue> arguments, const ChipLimit& limit)
        : op_(op), arguments_(arguments), limit_(limit) {}

    void check_dtypes() const {
        for (const std::string& name : limit_.arguments) {
            if (name.find('+') != std::string::npos) {
                require_listed("promoteType", promoted(split(name, '+')));
            } else if (name == "dtype" && argument(name).isInt()) {
                require_listed("out", argument(name).toScalarType());
            } else {
                // As in torch, a call that names no dtype keeps that of `self`.
                check_dtypes_of(name == "dtype" ? "self" : name);
            }
        }
    }

    void check_ranks() const {
        for (size_t index = 0; index < arguments_.size(); index++) {
            for (const Tensor& tensor : tensors_in(arguments_[index])) {
                require_rank(op_.schema().arguments()[index].name(), tensor.dim());
            }
        }
        // The tensor that a factory is to make.
        if (IValue size = argument("size"); size.isList()) {
            require_rank("self", size.toListRef().size());
        }
    }

private:
    // Returns None if this overload has no such argument.
    IValue argument(const std::string& name) const {
        std::optional<int> index = op_.schema().argumentIndexWithName(name);
        return index ? arguments_[*index] : IValue();
    }

    void check_dtypes_of(const std::string& name) const {
        for (const Tensor& tensor : tensors_in(argument(name))) {
            // torch_npu hands a number on the CPU to CANN as a scalar, and not as a tensor.
            if (!tensor.is_cpu()) {
                require_listed(name, tensor.scalar_type());
            }
        }
    }

    at::ScalarType promoted(const std::vector<std::string>& names) const {
        at::native::ResultTypeState state;
        for (const std::string& name : names) {
            IValue value = argument(name);
            state = value.isTensor() ? at::native::update_result_type_state(value.toTensor(), state)
                                     : at::native::update_result_type_state(value.toScalar(), state);
        }
        return at::native::result_type(state);
    }

    void require_listed(const std::string& name, at::ScalarType dtype) const {
        std::string cann_name = cann_name_of(dtype);
        if (limit_.dtypes.find(cann_name + ",") == std::string::npos) {
            refuse("Tensor " + name + " not implemented for " + cann_name + ", should be in dtype support list [" +
                   limit_.dtypes + "].");
        }
    }

    void require_rank(const std::string& name, int dimensions) const {
        if (dimensions > limit_.most_dimensions) {
            refuse("The " + name + " tensor cannot be larger than " + std::to_string(limit_.most_dimensions) +
                   " dimensions.");
        }
    }

    // The three lines that torch_npu and CANN write. Where they name torch_npu's source, this names the table's row.
    [[noreturn]] void refuse(const std::string& reason) const {
        std::time_t seconds = std::time(nullptr);
        std::tm local;
        char now[32];
        std::strftime(now, sizeof now, "%F-%T", localtime_r(&seconds, &local));
        char text[1024];
        std::snprintf(text, sizeof text,
                      "%s:simulator/chip_limits.csv:%d NPU function error: call %s failed, error code is 161002\n"
                      "[ERROR] %s (PID:%d, Device:0, RankID:-1) ERR00100 PTA call acl api failed.\n"
                      "[PID: %d] %s.000.000 AclNN_Parameter_Error(EZ1001): %s",
                      name_of(op_).c_str(), limit_.line, limit_.cann_operator.c_str(), now, getpid(), getpid(), now,
                      reason.c_str());
        C10_THROW_ERROR(Error, text);
    }

    const OperatorHandle& op_;
    c10::ArrayRef<IValue> arguments_;
    const ChipLimit& limit_;
};

}  // namespace

void read_chip_limits(const char* path) {
    std::ifstream table(path);
    std::string row;
    TORCH_CHECK(std::getline(table, row), "the simulator cannot read ", path);
    for (int line = 2; std::getline(table, row); line++) {
        std::vector<std::string> cells = split(row, ',');
        ChipLimit limit{line, cells.at(1), split(cells.at(2), ' '), "", std::atoi(cells.at(4).c_str())};
        for (const std::string& dtype : split(cells.at(3), ' ')) {
            limit.dtypes += "DT_" + dtype + ",";
        }
        for (const std::string& name : split(cells.at(0), ' ')) {
            chip_limits[name] = limit;
        }
    }
}

void check_chip_limits(const OperatorHandle& op, const Stack& stack) {
    const ChipLimit* limit = limit_of(op);
    c10::ArrayRef<IValue> arguments = top_of(stack, op.schema().arguments().size());
    if (limit == nullptr || !is_computed_on_npu(arguments)) {
        return;
    }
    // A copy to or from the host is no operator of CANN's.
    if (name_of(op) == "copy_" && (arguments[0].toTensor().is_cpu() || arguments[1].toTensor().is_cpu())) {
        return;
    }
    CheckedCall call(op, arguments, *limit);
    call.check_dtypes();
    if (limit->most_dimensions != 0) {
        call.check_ranks();
    }
}

}  // namespace simulator
