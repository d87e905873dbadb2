#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include "gshard/backend/platform.hpp"
#include "gshard/base/config.hpp"
#include "gshard/sharding/grid.hpp"

namespace gshard {

/// The part of a tensor that one rank holds.
template <std::size_t N>
struct shard_range {
  gshard::shape<N> offsets;  ///< The global index of the first element.
  gshard::shape<N> shape;

  [[nodiscard]] constexpr std::int64_t size() const { return detail::product(detail::dims::from(shape)); }
};

/// One rank's shard, in row-major order. It owns nothing: keep the tensor alive, and do not move from it.
template <class T, std::size_t N, class Space = memory_space>
class local_view {
 public:
  using element_type = T;
  using memory_space = Space;

  local_view(T* data, const shard_range<N>& range) : data_(data), range_(range), size_(range.size()) {}

  [[nodiscard]] GSHARD_FUNCTION T* data() const { return data_; }
  [[nodiscard]] GSHARD_FUNCTION std::int64_t size() const { return size_; }
  [[nodiscard]] GSHARD_FUNCTION gshard::shape<N> shape() const { return range_.shape; }
  [[nodiscard]] GSHARD_FUNCTION gshard::shape<N> offsets() const { return range_.offsets; }

  GSHARD_FUNCTION T& operator[](std::int64_t position) const { return data_[position]; }

  /// Takes local indices.
  template <std::integral... Indices>
    requires(sizeof...(Indices) == N)
  GSHARD_FUNCTION T& operator()(Indices... indices) const {
    const std::array<std::int64_t, N> at{static_cast<std::int64_t>(indices)...};
    std::int64_t position = 0;
    for (std::size_t d = 0; d != N; ++d) position = position * range_.shape[d] + at[d];
    return data_[position];
  }

 private:
  T* data_;
  shard_range<N> range_;
  std::int64_t size_;
};

namespace detail {

template <std::size_t N>
shard_range<N> to_range(const box& part) {
  return {to_shape<N>(part.offset), to_shape<N>(part.shape)};
}

}  // namespace detail

}  // namespace gshard
