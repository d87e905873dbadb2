#pragma once

#include "causal_lm/options.hpp"

namespace causal_lm {

/// The folder's generation_config.json, or else its config.json, under the flags. It refuses other searches by name.
nn::generate_options generation_for(const options& o);

}  // namespace causal_lm
