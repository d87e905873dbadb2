#pragma once

#include <cstdint>
#include <gshard/gshard.hpp>
#include <optional>

namespace common {

namespace gs = gshard;
using gs::whole;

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
using optional_key = std::optional<gs::random::key>;

/// How one forward pass runs. Without a key there is no dropout, and routing is deterministic.
struct pass {
  optional_key key;
  double dropout = 0;
  double capacity_factor = gs::moe::dropless;
  bool remat = false;

  [[nodiscard]] optional_key key_for(std::uint64_t use) const {
    return key ? optional_key(gs::random::fold_in(*key, use)) : std::nullopt;
  }

  /// The same, with a key of its own.
  [[nodiscard]] pass part(std::uint64_t number) const { return {key_for(number), dropout, capacity_factor, remat}; }
};

}  // namespace common
