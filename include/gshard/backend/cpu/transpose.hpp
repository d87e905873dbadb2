#pragma once

// A copy between views whose adjacent elements are along different dimensions. It goes by tiles, each of which is read
// in long runs into a buffer and written from there in long runs.

#include <algorithm>
#include <array>
#include <cstddef>

#include "gshard/backend/cpu/move_block.hpp"
#include "gshard/backend/loops.hpp"

namespace gshard::detail {

template <class Word>
struct transpose_kernel {
  using loop = strided_loops<2>::loop;
  static constexpr index_t width = sizeof(Word);
  static constexpr index_t side = width <= 2 ? 256 : 128;

  strided_loops<2> outer;
  loop rows;     // adjacent in `from`
  loop columns;  // adjacent in `to`
  std::byte* from;
  std::byte* to;

  [[nodiscard]] index_t tiles() const {
    return outer.size() * ceil_div(rows.extent, side) * ceil_div(columns.extent, side);
  }
  [[nodiscard]] index_t cost() const { return std::min(rows.extent, side) * std::min(columns.extent, side); }

  void operator()(index_t item) const {
    const index_t down = ceil_div(rows.extent, side);
    const index_t across = ceil_div(columns.extent, side);
    const auto start = outer.at(item / down / across);
    const index_t row = item % down * side;
    const index_t column = item / down % across * side;
    const index_t height = std::min(side, rows.extent - row);
    const index_t length = std::min(side, columns.extent - column);
    // Rows a power of two apart would compete for one set of the cache.
    constexpr index_t spacing = side + 64 / width;
    alignas(64) std::array<std::byte, side * spacing * width> tile;
    std::byte* const source = from + (start[0] + row + column * columns.strides[0]) * width;
    using mover = block_mover<Word, Word, Word>;
    mover::move({tile.data(), spacing, 1}, {source, columns.strides[0], 1}, length, height);
    mover::move({to + (start[1] + row * rows.strides[1] + column) * width, rows.strides[1], 1},
                {tile.data(), 1, spacing}, height, length);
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
    const transpose_kernel<Word> kernel{outer, adjacent[0], adjacent[1], from.data, to.data};
    space.for_each(kernel.tiles(), kernel.cost(), kernel, bytes);
  });
  return true;
}

}  // namespace gshard::detail
