#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ostream>
#include <utility>

#include "gshard/base/error.hpp"
#include "gshard/base/fixed_vector.hpp"

namespace gshard {

/// One 64-bit size or offset per dimension. It is a std::array that checks its length and prints.
template <std::size_t N>
struct shape : std::array<std::int64_t, N> {
  constexpr shape() : std::array<std::int64_t, N>{} {}

  template <std::integral... Sizes>
  constexpr shape(Sizes... sizes) : shape() {
    static_assert(sizeof...(Sizes) == N,
                  "shape: the number of sizes differs from the number of dimensions; give one size per entry of the "
                  "spec");
    if constexpr (sizeof...(Sizes) == N) *this = std::array{static_cast<std::int64_t>(sizes)...};
  }

  constexpr shape(const std::array<std::int64_t, N>& sizes) : std::array<std::int64_t, N>(sizes) {}

  friend std::ostream& operator<<(std::ostream& out, const shape& sizes) {
    return out << '[' << detail::joined(sizes) << ']';
  }
};

namespace detail {

using index_t = std::int64_t;

inline constexpr int max_dims = 8;

/// The untyped core's shape, strides or offsets.
using dims = fixed_vector<index_t, max_dims>;

std::ostream& operator<<(std::ostream& out, const dims& sizes);

constexpr index_t ceil_div(index_t n, index_t d) { return n / d + (n % d == 0 ? 0 : 1); }

constexpr index_t product(const dims& sizes, int first = 0, int last = max_dims) {
  index_t result = 1;
  for (int d = first; d < last && d < sizes.size(); ++d) result *= sizes[d];
  return result;
}

constexpr dims row_major_strides(const dims& sizes) {
  dims strides = sizes;
  index_t stride = 1;
  for (int d = sizes.size() - 1; d >= 0; --d) {
    strides[d] = stride;
    stride *= sizes[d];
  }
  return strides;
}

constexpr dims with_size(dims sizes, int dim, index_t size) {
  sizes[dim] = size;
  return sizes;
}

/// The coordinates of a row-major index.
constexpr dims unravelled(index_t index, dims sizes) {
  for (int d = sizes.size() - 1; d >= 0; --d) sizes[d] = std::exchange(index, index / sizes[d]) % sizes[d];
  return sizes;
}

/// Refuses negative sizes, and shapes whose byte offsets would overflow 64 bits.
void check_shape(const char* operation, const dims& sizes);

/// For what is added before and after a dimension.
void check_margins(const char* operation, index_t before, index_t after);

template <std::size_t N>
constexpr shape<N> to_shape(const dims& sizes) {
  shape<N> result;
  std::copy_n(sizes.begin(), N, result.begin());
  return result;
}

}  // namespace detail

}  // namespace gshard

// NOLINTBEGIN(bugprone-std-namespace-modification): structured bindings need these
template <std::size_t N>
struct std::tuple_size<gshard::shape<N>> : std::integral_constant<std::size_t, N> {};

template <std::size_t I, std::size_t N>
struct std::tuple_element<I, gshard::shape<N>> {
  using type = std::int64_t;
};
// NOLINTEND(bugprone-std-namespace-modification)
