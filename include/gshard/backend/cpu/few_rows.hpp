#pragma once

// A product with only a few rows, as in decoding, takes as long as reading its right operand. The libraries copy that
// operand before they multiply, and this reads it once, in order.

#include <algorithm>
#include <array>
#include <cstddef>

#include "gshard/backend/matrix.hpp"
#include "gshard/backend/packs.hpp"
#include "gshard/base/impl/with_type.hpp"

namespace gshard::detail {

inline constexpr index_t most_few_rows = 8;

/// c += a·b for `Band` rows of b, while later ones are fetched.
template <std::size_t Band, class T>
[[gnu::flatten]] void add_band(const matrix a, const matrix b, const matrix c, index_t first) {
  using A = accumulator_t<T>;
  constexpr auto band = static_cast<index_t>(Band);
  const T* rows = b.at<T>(first, 0);
  const T* ahead = first + 3 * band <= b.rows ? b.at<T>(first + 2 * band, 0) : rows;
  // Memory is half as fast again when it is fetched in the order of its addresses, which rows without gaps allow.
  const index_t per_row = b.row_stride == b.columns ? pack_length : b.row_stride;
  const index_t per_column = b.row_stride == b.columns ? band : 1;
  std::array<std::array<A, Band>, most_few_rows> factors;
  for (index_t i = 0; i < c.rows; ++i) {
    for (std::size_t j = 0; j < Band; ++j)
      factors[static_cast<std::size_t>(i)][j] = *a.at<A>(i, first + static_cast<index_t>(j));
  }
  for (index_t at = 0; at + pack_length <= c.columns; at += pack_length) {
    std::array<pack<A>, Band> weights;
#pragma GCC unroll 8
    for (std::size_t j = 0; j < Band; ++j) {
      constexpr int into_second_cache = 2;
      __builtin_prefetch(ahead + static_cast<index_t>(j) * per_row + at * per_column, 0, into_second_cache);
      weights[j] = load_pack(rows + static_cast<index_t>(j) * b.row_stride + at);
    }
    for (index_t i = 0; i < c.rows; ++i) {
      pack<A> sums = load_pack(as<A>(c.data) + i * c.row_stride + at);
#pragma GCC unroll 8
      for (std::size_t j = 0; j < Band; ++j) {
        const A factor = factors[static_cast<std::size_t>(i)][j];
        sums = apply_to_packs([factor](A sum, A weight) { return sum + factor * weight; }, sums, weights[j]);
      }
      store(sums, as<A>(c.data) + i * c.row_stride + at, pack_length);
    }
  }
}

inline bool has_few_rows(const matrix& b, const matrix& c) {
  constexpr auto few = static_cast<index_t>(vector_bytes / 8);  // beyond which arithmetic takes longer than reading
  static_assert(few <= most_few_rows);
  return is_floating(b.type) && c.rows <= few && c.columns % pack_length == 0 && b.row_major() && c.row_major();
}

/// c = a·b, or c += a·b, where a and c hold the accumulators of b.
inline void few_rows_gemm(const matrix_product& product, bool accumulate) {
  constexpr index_t band = 8;
  const auto& [a, b, c] = product;
  for (index_t i = 0; i < c.rows && !accumulate; ++i)
    std::fill_n(c.moved(i * c.row_stride).data, c.columns * bytes_of(c.type), std::byte{0});
  with_floating(b.type, [&]<class T>(T /*type*/) {
    index_t first = 0;
    for (; first + band <= product.b.rows; first += band) add_band<band, T>(product.a, product.b, product.c, first);
    for (; first < product.b.rows; ++first) add_band<1, T>(product.a, product.b, product.c, first);
  });
}

}  // namespace gshard::detail
