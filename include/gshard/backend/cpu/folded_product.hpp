#pragma once

// Takes the loops of a GEMM problem into its product. A loop that moves only a and c gives it more rows, one that moves
// only b and c more columns, and one that is summed more depth. Their order is free, and is chosen so that memory is
// read and written in long runs.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdlib>
#include <utility>

#include "gshard/backend/cpu/looped_matrix.hpp"
#include "gshard/backend/gemm.hpp"

namespace gshard::detail {

/// c = a·b. A packed b is a part of `packed`.
struct looped_product {
  looped_matrix a;
  looped_matrix b;
  looped_matrix c;
  const matrix* packed = nullptr;

  [[nodiscard]] index_t depth() const { return a.columns.count; }
  [[nodiscard]] index_t flops() const { return 2 * c.rows.count * c.columns.count * depth(); }
  [[nodiscard]] bool is_plain() const { return packed == nullptr && a.is_plain() && b.is_plain() && c.is_plain(); }
  [[nodiscard]] matrix_product plain() const { return {a.plain(), b.plain(), c.plain()}; }

  [[nodiscard]] looped_product row_block(index_t first, index_t count) const {
    return {a.row_block(first, count), b, c.row_block(first, count), packed};
  }
  [[nodiscard]] looped_product column_block(index_t first, index_t count) const {
    return {a, b.column_block(first, count), c.column_block(first, count), packed};
  }
  [[nodiscard]] looped_product depth_block(index_t first, index_t count) const {
    return {a.column_block(first, count), b.row_block(first, count), c, packed};
  }
};

class folded_product {
 public:
  /// Unless it `folds`, the batch loops all stay outside.
  folded_product(const gemm_problem& problem, const matrix_product& product, bool folds) : given_(&product) {
    const auto& [a, b, c] = product;
    std::array<loop_list, 3> roles;
    const auto add = [&](std::size_t role, const loop& part) {
      if (part.extent > 1) roles[role].push_back(part);
    };
    add(rows, {c.rows, {a.row_stride, 0, c.row_stride}});
    add(columns, {c.columns, {0, b.column_stride, c.column_stride}});
    add(depth, {a.columns, {a.column_stride, b.row_stride, 0}});
    for (const auto& part : problem.depth.loops()) add(depth, {part.extent, {part.strides[0], part.strides[1], 0}});
    for (const loop& part : problem.batch.loops()) {
      if (folds && part.strides[1] == 0) {
        add(rows, part);
      } else if (folds && part.strides[0] == 0 && !b.packed) {
        add(columns, part);
      } else {
        batch_.nest(part);
      }
    }
    const std::array<index_t, 3> sizes{size_of(roles[rows]), size_of(roles[columns]), size_of(roles[depth])};
    const std::array elements{sizes[rows] * sizes[depth], sizes[depth] * sizes[columns], sizes[rows] * sizes[columns]};
    // The kernels write along the columns.
    is_transposed_ = !b.packed && least_stride(roles[rows], 2) < least_stride(roles[columns], 2);
    place(roles[rows], {0, 2}, elements, 0, 0);
    place(roles[columns], {1, 2}, elements, 1, 1);
    place(roles[depth], {0, 1}, elements, 1, 0);
  }

  [[nodiscard]] index_t repeats() const { return batch_.size(); }

  /// It refers to this object, and to the product that this was made from.
  [[nodiscard]] looped_product at(index_t repeat) const {
    const matrix_product moved = with_addresses_unmarked(given_->moved(batch_.at(repeat)));
    const auto looped = [&](const matrix& x, std::size_t i) {
      const looped_side& first = sides_[i][is_transposed_ ? 1 : 0];
      const looped_side& second = sides_[i][is_transposed_ ? 0 : 1];
      return looped_matrix{x.data, x.type, {&first, 0, first.size()}, {&second, 0, second.size()}};
    };
    if (is_transposed_) return {looped(moved.b, 1), looped(moved.a, 0), looped(moved.c, 2)};
    return {looped(moved.a, 0), looped(moved.b, 1), looped(moved.c, 2), given_->b.packed ? &given_->b : nullptr};
  }

 private:
  using loop = strided_loops<3>::loop;
  using loop_list = fixed_vector<loop, max_dims + 2>;

  static constexpr std::size_t rows = 0;
  static constexpr std::size_t columns = 1;
  static constexpr std::size_t depth = 2;

  static index_t size_of(const loop_list& loops) {
    index_t size = 1;
    for (const loop& part : loops) size *= part.extent;
    return size;
  }

  static index_t least_stride(const loop_list& loops, std::size_t operand) {
    index_t least = index_t{1} << 62;
    for (const loop& part : loops) least = std::min(least, std::abs(part.strides[operand]));
    return least;
  }

  /// The loops follow the memory of the larger of the two matrices that have them. If the other's adjacent elements are
  /// among them too, their loop comes next, so that its cache lines are used whole. For matrices of like sizes, that is
  /// after a short run.
  static void order(loop_list& loops, std::size_t larger, std::size_t smaller, bool are_alike) {
    sort(loops, larger);
    if (least_stride(loops, smaller) != 1 || std::abs(loops.back().strides[smaller]) == 1) return;
    if (least_stride(loops, larger) != 1) return move_to(loops, smaller, loops.size() - 1);
    loop run{32, loops.back().strides};
    while (loops.back().extent % run.extent != 0) --run.extent;
    if (are_alike && run.extent >= 8 && run.extent < loops.back().extent) {
      loops.back().extent /= run.extent;
      for (index_t& stride : loops.back().strides) stride *= run.extent;
      loops.push_back(run);
    }
    move_to(loops, smaller, loops.size() - 2);
  }

  static void sort(loop_list& loops, std::size_t operand) {
    for (int i = 1; i < loops.size(); ++i) {
      for (int j = i; j > 0 && std::abs(loops[j - 1].strides[operand]) < std::abs(loops[j].strides[operand]); --j)
        std::swap(loops[j - 1], loops[j]);
    }
  }

  /// Moves the loop over an operand's adjacent elements.
  static void move_to(loop_list& loops, std::size_t operand, int position) {
    int at = 0;
    while (std::abs(loops[at].strides[operand]) != 1) ++at;
    const loop moved = loops[at];
    loops.erase(at);
    loops.insert(position, moved);
  }

  /// Makes the loops a side of each of two matrices.
  void place(loop_list& loops, const std::array<std::size_t, 2>& holders, const std::array<index_t, 3>& elements,
             std::size_t side_of_first, std::size_t side_of_second) {
    const auto [first, second] = holders;
    const auto [larger, smaller] = elements[first] > elements[second] ? holders : std::array{second, first};
    if (loops.size() > 1) order(loops, larger, smaller, elements[larger] < 8 * elements[smaller]);
    for (const loop& part : loops) {
      sides_[first][side_of_first].nest(part.extent, part.strides[first]);
      sides_[second][side_of_second].nest(part.extent, part.strides[second]);
    }
  }

  const matrix_product* given_;
  std::array<std::array<looped_side, 2>, 3> sides_;  // the rows and the columns of a, b and c
  strided_loops<3> batch_;
  bool is_transposed_;
};

}  // namespace gshard::detail
