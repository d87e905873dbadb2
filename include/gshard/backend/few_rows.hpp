#pragma once

// A product with only a few rows, as in decoding, takes as long as reading its right operand. The libraries copy that
// operand before they multiply, and this reads it once, in order.

#include <algorithm>
#include <array>
#include <cstddef>

#include "gshard/backend/matrix.hpp"
#include "gshard/backend/packs.hpp"

namespace gshard::detail {

inline constexpr index_t few_rows = vector_bytes / 8;  // beyond which arithmetic takes longer than reading

/// c += a·b for `Band` rows of b, while later ones are fetched.
template <std::size_t Band, class T, class A>
[[gnu::flatten]] void add_band(const matrix<const T> a, const matrix<const T> b, const matrix<A> c, index_t first) {
  constexpr auto band = static_cast<index_t>(Band);
  const T* rows = &b(first, 0);
  const T* ahead = first + 3 * band <= b.rows ? &b(first + 2 * band, 0) : rows;
  // Memory is half as fast again when it is fetched in the order of its addresses, which rows without gaps allow.
  const index_t per_row = b.row_stride == b.columns ? pack_length : b.row_stride;
  const index_t per_column = b.row_stride == b.columns ? band : 1;
  std::array<std::array<A, Band>, few_rows> factors;
  for (index_t i = 0; i < c.rows; ++i) {
    for (std::size_t j = 0; j < Band; ++j)
      factors[static_cast<std::size_t>(i)][j] = widened(a(i, first + static_cast<index_t>(j)));
  }
  for (index_t at = 0; at + pack_length <= c.columns; at += pack_length) {
    std::array<pack<A>, Band> weights;
#pragma GCC unroll 8
    for (std::size_t j = 0; j < Band; ++j) {
      constexpr int into_second_cache = 2;
      __builtin_prefetch(ahead + static_cast<index_t>(j) * per_row + at * per_column, 0, into_second_cache);
      weights[j] = load(rows + static_cast<index_t>(j) * b.row_stride + at, pack_length);
    }
    for (index_t i = 0; i < c.rows; ++i) {
      pack<A> sums = load(c.data + i * c.row_stride + at, pack_length);
#pragma GCC unroll 8
      for (std::size_t j = 0; j < Band; ++j) {
        const A factor = factors[static_cast<std::size_t>(i)][j];
        sums = apply_to_packs([factor](A sum, A weight) { return sum + factor * weight; }, sums, weights[j]);
      }
      store(sums, c.data + i * c.row_stride + at, pack_length);
    }
  }
}

template <class T, class A>
bool has_few_rows(const matrix<const T>& b, const matrix<A>& c) {
  return c.rows <= few_rows && c.columns % pack_length == 0 && b.row_major() && c.row_major();
}

/// c = a·b, or c += a·b.
template <class T, class A>
void few_rows_gemm(const matrix<const T>& a, const matrix<const T>& b, const matrix<A>& c, bool accumulate) {
  constexpr index_t band = 8;
  for (index_t i = 0; i < c.rows && !accumulate; ++i) std::fill_n(&c(i, 0), c.columns, A{0});
  index_t first = 0;
  for (; first + band <= b.rows; first += band) add_band<band>(a, b, c, first);
  for (; first < b.rows; ++first) add_band<1>(a, b, c, first);
}

}  // namespace gshard::detail
