#pragma once

#include <cstdint>

#include "gshard/core/tensor.hpp"

namespace gshard {

namespace detail {

variable halo_variable(const variable& x, int dim, index_t before, index_t after);

}  // namespace detail

/// Widens each shard along `Dim` by the elements before and after it, by one collective-permute, so that a `local_map`
/// can read its neighbours. A rank's own i-th element is then at `before + i`. Every new shard is as long as the
/// longest, with zeros past the tensor's ends and after a short shard's halo. The halos may be wider than a shard.
template <int Dim, tensor X>
[[nodiscard]] X halo_exchange(const X& x, std::int64_t before, std::int64_t after) {
  using namespace detail;
  return access::make<X>(halo_variable(access::get("halo_exchange", x), dim_index<X, Dim>, before, after));
}

}  // namespace gshard
