#pragma once

#include <cstdint>
#include <functional>
#include <nlohmann/json.hpp>

#include "causal_lm/options.hpp"

namespace causal_lm {

/// `rehearse` loads the model and does one batch of the task, and gives the number of weights. The result says whether
/// that fits on the flags' mesh, and which is the smallest mesh that it fits on. `alone` is one rank of this machine.
nlohmann::ordered_json predict_memory(const Mesh& alone, const options& o,
                                      const std::function<std::int64_t(const Mesh&)>& rehearse);

}  // namespace causal_lm
