#pragma once

// A copy between views whose adjacent elements are along different dimensions. It goes by tiles, each of which is read
// in long runs into a buffer and written from there in long runs.

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "gshard/backend/cpu/move_block.hpp"
#include "gshard/backend/loops.hpp"

namespace gshard::detail {

/// Whole cache lines go straight to memory if the processor can do that, so that they need not be read first.
inline void write_past_cache(std::byte* to, const std::byte* from, index_t bytes) {
#ifdef __x86_64__
  if ((reinterpret_cast<std::uintptr_t>(to) | static_cast<std::uintptr_t>(bytes)) % 64 == 0) {
    for (index_t at = 0; at < bytes; at += 16)
      _mm_stream_si128(as<__m128i>(to + at), _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(from + at)));
    return;
  }
#endif
  std::memcpy(to, from, static_cast<std::size_t>(bytes));
}

template <class Word>
struct transpose_kernel {
  using loop = strided_loops<2>::loop;
  static constexpr index_t width = sizeof(Word);
  static constexpr index_t most_rows = std::min<index_t>(2048 / width, 512);
  static constexpr index_t most_columns = 256 / width;

  strided_loops<2> outer;
  loop rows;     // adjacent in `from`
  loop columns;  // adjacent in `to`
  std::byte* from;
  std::byte* to;
  bool outgrows_cache;

  [[nodiscard]] index_t down() const { return ceil_div(rows.extent, most_rows); }
  [[nodiscard]] index_t across() const { return ceil_div(columns.extent, most_columns); }

  void operator()(index_t item) const {
    const auto start = outer.at(item / down() / across());
    const index_t row = item % down() * most_rows;
    const index_t column = item / down() % across() * most_columns;
    const index_t height = std::min(most_rows, rows.extent - row);
    const index_t length = std::min(most_columns, columns.extent - column);
    // Rows a power of two apart would compete for one set of the cache.
    constexpr index_t spacing = most_columns + 64 / width;
    alignas(64) std::array<std::byte, most_rows * spacing * width> tile;
    using mover = block_mover<Word, Word, Word>;
    constexpr index_t strip = std::max<index_t>(16 / width, 4);
    const auto source = [&](index_t j) { return from + (start[0] + row + (column + j) * columns.strides[0]) * width; };
    for (index_t j = 0; j < length; j += strip) {
      // The runs end before the processor has learnt to fetch them itself.
      for (index_t next = j + strip; outgrows_cache && next < std::min(j + 2 * strip, columns.extent - column);
           ++next) {
        for (index_t at = 0; at < height * width; at += 64) __builtin_prefetch(source(next) + at, 0, into_second_cache);
      }
      mover::move({tile.data() + j * width, spacing, 1}, {source(j), 1, columns.strides[0]}, height,
                  std::min(strip, length - j));
    }
    std::byte* const target = to + (start[1] + row * rows.strides[1] + column) * width;
    if (!outgrows_cache) return mover::move({target, rows.strides[1], 1}, {tile.data(), spacing, 1}, height, length);
    for (index_t i = 0; i < height; ++i)
      write_past_cache(target + i * rows.strides[1] * width, tile.data() + i * spacing * width, length * width);
#ifdef __x86_64__
    _mm_sfence();
#endif
  }
};

/// False, with nothing done, if the views are not like that.
inline bool copy_transposing(executor& space, const view& to, const view& from, index_t bytes) {
  const strided_loops<2> all(to.shape, {from.strides, to.strides});
  strided_loops<2> outer;
  std::array<strided_loops<2>::loop, 2> adjacent;
  for (const auto& part : all.loops()) {
    const std::size_t which = part.strides[0] == 1 ? 0 : 1;
    if (part.strides[which] == 1 && part.strides[1 - which] != 1 && adjacent[which].extent == 1) {
      adjacent[which] = part;
    } else {
      outer.nest(part);
    }
  }
  constexpr index_t worth_a_tile = 8;
  if (std::min(adjacent[0].extent, adjacent[1].extent) < worth_a_tile) return false;
  with_word(to.type, [&]<class Word>(Word /*type*/) {
    const transpose_kernel<Word> kernel{outer,     adjacent[0], adjacent[1],
                                        from.data, to.data,     to.bytes() >= index_t{16} << 20};
    const index_t tiles = outer.size() * kernel.down() * kernel.across();
    space.for_each(tiles, to.size() / std::max<index_t>(tiles, 1), kernel, bytes);
  });
  return true;
}

}  // namespace gshard::detail
