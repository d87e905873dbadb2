#pragma once

// A product with only a few rows, as in decoding, takes as long as reading its right operand. The libraries copy that
// operand before they multiply, and this reads it once, in order.

#include <algorithm>
#include <array>
#include <cstddef>

#include "gshard/backend/matrix.hpp"
#include "gshard/backend/packs.hpp"

namespace gshard::detail {

/// c += a·b for `Band` rows of b, while the next ones are fetched.
template <std::size_t Band, class T, class A>
[[gnu::flatten]] void add_band(const matrix<const T> a, const matrix<const T> b, const matrix<A> c, index_t first) {
  constexpr auto band = static_cast<index_t>(Band);
  const T* rows = &b(first, 0);
  const T* ahead = first + 2 * band <= b.rows ? &b(first + band, 0) : rows;
  for (index_t at = 0; at + pack_length <= c.columns; at += pack_length) {
    std::array<pack<A>, Band> weights;
#pragma GCC unroll 8
    for (std::size_t j = 0; j < Band; ++j) {
      const index_t offset = static_cast<index_t>(j) * b.row_stride + at;
      __builtin_prefetch(ahead + offset);
      weights[j] = load(rows + offset, pack_length);
    }
    for (index_t i = 0; i < c.rows; ++i) {
      pack<A> sums = load(c.data + i * c.row_stride + at, pack_length);
#pragma GCC unroll 8
      for (std::size_t j = 0; j < Band; ++j) {
        const A factor = widened(a(i, first + static_cast<index_t>(j)));
        sums = apply_to_packs([factor](A sum, A weight) { return sum + factor * weight; }, sums, weights[j]);
      }
      store(sums, c.data + i * c.row_stride + at, pack_length);
    }
  }
}

template <class T, class A>
bool has_few_rows(const matrix<const T>& b, const matrix<A>& c) {
  constexpr index_t most = vector_bytes / 8;  // beyond which arithmetic takes longer than reading
  return c.rows <= most && c.columns % pack_length == 0 && b.row_major() && c.row_major();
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
