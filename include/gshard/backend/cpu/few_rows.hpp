#pragma once

// A product with only a few rows, as in decoding, takes as long as reading its right operand. The libraries copy that
// operand before they multiply, and this reads it once, in order.

#include <algorithm>
#include <array>
#include <cstddef>

#include "gshard/backend/arithmetic.hpp"
#include "gshard/backend/cpu/simd.hpp"
#include "gshard/backend/matrix.hpp"
#include "gshard/backend/packs.hpp"
#include "gshard/base/impl/with_type.hpp"

namespace gshard::detail {

inline constexpr index_t most_few_rows = 8;

/// How many of b's rows or columns ahead to fetch: enough bytes that memory's delay is hidden.
inline index_t lines_ahead(index_t length, index_t band) { return length <= 128 ? 32 : 2 * band; }

/// c += a·b for `Band` rows of b, while later ones are fetched.
template <std::size_t Band, class T>
[[gnu::flatten]] void add_band(const matrix a, const matrix b, const matrix c, index_t first) {
  using A = accumulator_t<T>;
  constexpr auto band = static_cast<index_t>(Band);
  const T* rows = b.at<T>(first, 0);
  const T* ahead = b.at<T>(std::min(first + lines_ahead(b.columns, band), b.rows - band), 0);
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

/// c += a·b for `Band` columns of a b that is stored by columns, as attention's keys and a tied head are.
template <std::size_t Band, class T>
[[gnu::flatten]] void add_columns(const matrix a, const matrix b, const matrix c, index_t first) {
  using A = accumulator_t<T>;
  constexpr auto band = static_cast<index_t>(Band);
  const T* columns = b.at<T>(0, first);
  const T* ahead = b.at<T>(0, std::min(first + lines_ahead(b.rows, band), b.columns - band));
  const index_t per_column = b.column_stride == b.rows ? pack_length : b.column_stride;
  const index_t per_row = b.column_stride == b.rows ? band : 1;
  for (index_t i = 0; i < c.rows; ++i) {
    std::array<pack<A>, Band> sums{};
    for (index_t at = 0; at < b.rows; at += pack_length) {
      const pack<A> factors = load_pack(as<A>(a.data) + i * a.row_stride + at);
#pragma GCC unroll 4
      for (std::size_t j = 0; j < Band; ++j) {
        __builtin_prefetch(ahead + static_cast<index_t>(j) * per_column + at * per_row, 0, into_second_cache);
        sums[j] = apply_to_packs([](A sum, A factor, A weight) { return sum + factor * weight; }, sums[j], factors,
                                 load_pack(columns + static_cast<index_t>(j) * b.column_stride + at));
      }
    }
#pragma GCC unroll 4
    for (std::size_t j = 0; j < Band; ++j)
      *c.at<A>(i, first + static_cast<index_t>(j)) += fold_lanes(add_op{}, sums[j]);
  }
}

inline bool has_few_rows(const matrix_product& product) {
  constexpr auto few = static_cast<index_t>(vector_bytes / 8);  // beyond which arithmetic takes longer than reading
  static_assert(few <= most_few_rows);
  const auto& [a, b, c] = product;
  return is_floating(b.type) && c.rows <= few && c.row_major() &&
         (b.row_major() ? c.columns % pack_length == 0 : b.rows % pack_length == 0 && a.row_major());
}

/// c = a·b, or c += a·b, where a and c hold the accumulators of b.
inline void few_rows_gemm(const matrix_product& product, bool accumulate) {
  const matrix& a = product.a;
  const matrix& b = product.b;
  const matrix& c = product.c;
  for (index_t i = 0; i < c.rows && !accumulate; ++i)
    std::fill_n(c.moved(i * c.row_stride).data, c.columns * bytes_of(c.type), std::byte{0});
  with_floating(b.type, [&]<class T>(T /*type*/) {
    index_t first = 0;
    if (b.row_major()) {
      for (; first + 8 <= b.rows; first += 8) add_band<8, T>(a, b, c, first);
      for (; first < b.rows; ++first) add_band<1, T>(a, b, c, first);
    } else {
      for (; first + 4 <= b.columns; first += 4) add_columns<4, T>(a, b, c, first);
      for (; first < b.columns; ++first) add_columns<1, T>(a, b, c, first);
    }
  });
}

}  // namespace gshard::detail
