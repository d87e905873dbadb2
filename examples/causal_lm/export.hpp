#pragma once

#include <filesystem>
#include <functional>

#include "causal_lm/options.hpp"

namespace causal_lm {

/// Throws unless --export names a new or empty folder that can be made, so that no work is spent first.
void check_export(const options& o);

/// A collective. `save_weights` writes the file that it is given. The folder appears only once it is whole.
void export_folder(const Mesh& mesh, const options& o, bool is_tied,
                   const std::function<void(const std::filesystem::path&)>& save_weights);

}  // namespace causal_lm
