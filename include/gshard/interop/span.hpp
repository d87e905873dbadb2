#pragma once

#include <span>

#include "gshard/core/local_view.hpp"

namespace gshard {

/// The shard's elements in row-major order.
template <class T, std::size_t N>
[[nodiscard]] std::span<T> as_span(const local_view<T, N, host_space>& shard) {
  return {shard.data(), static_cast<std::size_t>(shard.size())};
}

}  // namespace gshard
