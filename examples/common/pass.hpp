#pragma once

#include <cstdint>
#include <gshard/gshard.hpp>
#include <optional>
#include <utility>
#include <vector>

namespace common {

namespace gs = gshard;
namespace nn = gs::nn;
using gs::whole;

using optional_key = std::optional<gs::random::key>;

/// How one forward pass runs. Without a key there is no dropout, and routing is deterministic.
struct pass {
  optional_key key;
  double dropout = 0;
  double capacity_factor = gs::moe::dropless;
  bool remat = false;
  double expert_dropout = 0;
  /// An expert's slots in a group. Unless it is 0, it takes the place of the factor.
  std::int64_t capacity = 0;

  [[nodiscard]] optional_key key_for(std::uint64_t use) const {
    return key ? optional_key(gs::random::fold_in(*key, use)) : std::nullopt;
  }

  /// The same, with a key of its own.
  [[nodiscard]] pass part(std::uint64_t number) const {
    return {key_for(number), dropout, capacity_factor, remat, expert_dropout, capacity};
  }
};

/// What a loss function gives beside the loss that is differentiated.
template <class W, class Mesh>
struct measures {
  gs::sharded_tensor<W, Mesh, gs::spec<>> cross_entropy;
  std::vector<gs::sharded_tensor<std::int64_t, Mesh, gs::spec<whole>>> loads;  // of each layer's experts
};

template <class W, class Mesh>
using measured_loss = std::pair<gs::sharded_tensor<W, Mesh, gs::spec<>>, measures<W, Mesh>>;

}  // namespace common
