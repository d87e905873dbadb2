#pragma once

#include <filesystem>

#include "causal_lm/architecture.hpp"

namespace causal_lm {

/// From a folder's config.json, with Transformers' defaults for its family. Fields that only training reads are refused
/// only if the model `is_trained`.
architecture read_architecture(const std::filesystem::path& folder, bool is_trained);

}  // namespace causal_lm
