#pragma once

#include <cstdint>
#include <functional>
#include <nlohmann/json.hpp>

#include "causal_lm/generate.hpp"

namespace causal_lm {

/// The rates of reading a batch of random prompts and of decoding after them, and the memory that this took.
nlohmann::ordered_json time_generation(const Mesh& mesh, const options& o, const answerer& answer);

/// Tokens per second, for a step that takes rows of random tokens.
double time_training(const Mesh& mesh, const options& o, const std::function<void(const token_ids&)>& step);

}  // namespace causal_lm
