#pragma once

// The mesh of the programs that have experts.

#include <cstdint>

#include "common/settings.hpp"

namespace common {

// The first three split the batch. `fsdp` also splits every matrix, which is gathered for use, and `expert` the
// experts. `model` splits the heads, the hidden width and the vocabulary.
struct data : gs::axis<"data"> {};
struct fsdp : gs::axis<"fsdp"> {};
struct expert : gs::axis<"expert"> {};
struct model : gs::axis<"model"> {};
using Mesh = gs::mesh<data, fsdp, expert, model>;
using batch = gs::axes<data, fsdp, expert>;

template <class T, class... Splits>
using tensor = gs::sharded_tensor<T, Mesh, gs::spec<Splits...>>;
using token_ids = tensor<std::int32_t, batch, whole>;

inline gs::mesh_sizes<Mesh> mesh_sizes(const run_flags& flags) {
  return {flags.split_weights ? 1 : flags.data, flags.split_weights ? flags.data : 1, flags.expert, flags.model};
}

}  // namespace common
