#pragma once

// Copies a small strided matrix on the calling thread, converting and transposing it in vectors where it can.

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "gshard/backend/cpu/simd.hpp"
#include "gshard/backend/map.hpp"
#include "gshard/backend/matrix.hpp"

namespace gshard::detail {

/// Strides count elements.
struct strided_block {
  std::byte* data;
  index_t row_stride;
  index_t column_stride;
};

/// `Lane` is the type in which the elements cross registers: their accumulator, or a word if they stay as they are.
template <class To, class From, class Lane>
class block_mover {
 public:
  [[gnu::flatten]] static void move(const strided_block& to, const strided_block& from, index_t rows, index_t columns) {
    if (to.column_stride != 1 && (to.row_stride == 1 || from.row_stride == 1)) {
      block_mover(to.data, from.data, {to.column_stride, from.column_stride}, {to.row_stride, from.row_stride})
          .run(columns, rows);
    } else {
      block_mover(to.data, from.data, {to.row_stride, from.row_stride}, {to.column_stride, from.column_stride})
          .run(rows, columns);
    }
  }

 private:
  using vector = simd<Lane, 16>;
  static constexpr std::size_t side = sizeof(vector) / sizeof(Lane);
  static constexpr auto length = static_cast<index_t>(side);

  struct strides {
    index_t to;
    index_t from;
  };

  block_mover(std::byte* to, std::byte* from, strides row, strides column)
      : to_(as<To>(to)), from_(as<From>(from)), row_(row), column_(column) {}

  [[nodiscard]] To* target(index_t i, index_t j) const { return to_ + i * row_.to + j * column_.to; }
  [[nodiscard]] const From* source(index_t i, index_t j) const { return from_ + i * row_.from + j * column_.from; }

  static vector read(const From* from) {
    vector values{};
    if constexpr (std::same_as<From, Lane>) {
      std::memcpy(&values, from, sizeof(values));
    } else if constexpr (std::same_as<From, bfloat16>) {
      const simd<std::uint64_t, 16> low{scalar_at<std::uint64_t>(reinterpret_cast<const std::byte*>(from)), 0};
      using halves = simd<std::uint16_t, 16>;
      values = reinterpret_cast<vector>(
          __builtin_shufflevector(halves{}, reinterpret_cast<halves>(low), 0, 8, 1, 9, 2, 10, 3, 11));
    } else {
      for (std::size_t i = 0; i < side; ++i) values[i] = from[i];
    }
    return values;
  }

  static void write(const vector& values, To* to) {
    if constexpr (std::same_as<To, Lane>) {
      std::memcpy(to, &values, sizeof(values));
    } else {
      for (std::size_t i = 0; i < side; ++i) to[i] = static_cast<To>(values[i]);
    }
  }

  static void move_one(To* to, const From* from) {
    if constexpr (std::same_as<To, From>) {
      std::memcpy(to, from, sizeof(To));
    } else {
      *to = convert<To>(*from);
    }
  }

  template <std::size_t First, std::size_t... I>
  static vector interleaved(const vector& a, const vector& b, std::index_sequence<I...> /*lanes*/) {
    return __builtin_shufflevector(a, b, (First + I / 2 + I % 2 * side)...);
  }

  /// Interleaving the first half of the rows with the second, log2(side) times, transposes them.
  void transpose_square(index_t i, index_t j) const {
    std::array<vector, side> square;
    GSHARD_DETAIL_UNROLLED
    for (std::size_t k = 0; k < side; ++k) square[k] = read(from_ + i + (j + static_cast<index_t>(k)) * column_.from);
    GSHARD_DETAIL_UNROLLED
    for (std::size_t done = 1; done < side; done *= 2) {
      std::array<vector, side> next;
      GSHARD_DETAIL_UNROLLED
      for (std::size_t k = 0; k < side / 2; ++k) {
        next[2 * k] = interleaved<0>(square[k], square[k + side / 2], std::make_index_sequence<side>{});
        next[2 * k + 1] = interleaved<side / 2>(square[k], square[k + side / 2], std::make_index_sequence<side>{});
      }
      GSHARD_DETAIL_UNROLLED
      for (std::size_t k = 0; k < side; ++k) square[k] = next[k];
    }
    GSHARD_DETAIL_UNROLLED
    for (std::size_t k = 0; k < side; ++k) write(square[k], to_ + (i + static_cast<index_t>(k)) * row_.to + j);
  }

  static void move_run(To* to, const From* from, index_t count) {
    index_t j = 0;
    if constexpr (std::same_as<To, From>) {
      using wide = simd<Lane, vector_bytes>;
      for (constexpr index_t step = sizeof(wide) / sizeof(Lane); j + step <= count; j += step) {
        wide values;
        std::memcpy(&values, from + j, sizeof(values));
        asm("" ::: "memory");  // or the loop becomes a call, which costs more than these short runs do
        std::memcpy(to + j, &values, sizeof(values));
      }
    } else {
      for (; j + pack_length <= count; j += pack_length) copy_lanes(to + j, from + j);
    }
    for (; j < count; ++j) move_one(to + j, from + j);
  }

  void move_singly(index_t first_row, index_t rows, index_t first_column, index_t columns) const {
    for (index_t i = first_row; i < rows; ++i) {
      for (index_t j = first_column; j < columns; ++j) move_one(target(i, j), source(i, j));
    }
  }

  void run(index_t outer, index_t inner) const {
    if (column_.to == 1 && column_.from == 1) {
      for (index_t i = 0; i < outer; ++i) move_run(target(i, 0), source(i, 0), inner);
    } else if (column_.to == 1 && row_.from == 1) {
      const index_t whole_outer = outer - outer % length;
      const index_t whole_inner = inner - inner % length;
      for (index_t i = 0; i < whole_outer; i += length) {
        for (index_t j = 0; j < whole_inner; j += length) transpose_square(i, j);
      }
      if (whole_inner < inner) move_singly(0, whole_outer, whole_inner, inner);
      move_singly(whole_outer, outer, 0, inner);
    } else {
      move_singly(0, outer, 0, inner);
    }
  }

  To* to_;
  const From* from_;
  strides row_;
  strides column_;
};

/// Between any two types that `copy_converting` takes.
class any_block_mover {
 public:
  any_block_mover(dtype to, dtype from) : to_(to), from_(from) {
    if (to == from) with_word(to, [&]<class Word>(Word /*type*/) { fast_ = block_mover<Word, Word, Word>::move; });
    if (to == dtype::f32 && from == dtype::bf16) fast_ = block_mover<float, bfloat16, float>::move;
    if (to == dtype::f32 && from == dtype::f16) fast_ = block_mover<float, float16, float>::move;
    if (to == dtype::bf16 && from == dtype::f32) fast_ = block_mover<bfloat16, float, float>::move;
    if (to == dtype::f16 && from == dtype::f32) fast_ = block_mover<float16, float, float>::move;
  }

  void operator()(const strided_block& to, const strided_block& from, index_t rows, index_t columns) const {
    if (fast_ != nullptr) return fast_(to, from, rows, columns);
    const auto viewed = [&](const strided_block& x, dtype type) {
      return view{x.data, type, {rows, columns}, {x.row_stride, x.column_stride}};
    };
    map_here(conversion_routine(to_, from_), nullptr, std::array{viewed(from, from_), viewed(to, to_)});
  }

 private:
  dtype to_;
  dtype from_;
  void (*fast_)(const strided_block&, const strided_block&, index_t, index_t) = nullptr;
};

inline void move_matrix(const matrix& to, const matrix& from) {
  any_block_mover(to.type, from.type)({to.data, to.row_stride, to.column_stride},
                                      {from.data, from.row_stride, from.column_stride}, to.rows, to.columns);
}

}  // namespace gshard::detail
