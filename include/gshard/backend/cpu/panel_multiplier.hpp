#pragma once

// gshard's own GEMM, on one thread. A block of b lies as panels in the second cache, and a few rows of a at a time
// pass over it. Both are read into that form straight from wherever their elements are, unless b was packed ahead.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "gshard/backend/cpu/folded_product.hpp"
#include "gshard/backend/cpu/kernel_set.hpp"
#include "gshard/backend/cpu/lookahead.hpp"
#include "gshard/backend/panel_layout.hpp"

namespace gshard::detail {

/// A thread's buffers, which the limits below keep to a few megabytes.
class panel_workspace {
 public:
  class room {
   public:
    std::byte* at_least(index_t bytes) {
      const auto needed = static_cast<std::size_t>(bytes) + line;
      if (memory_.size() < needed) memory_ = std::vector<std::byte>(needed + needed / 4);
      void* start = memory_.data();
      std::size_t space = memory_.size();
      return static_cast<std::byte*>(std::align(line, needed - line, start, space));
    }

   private:
    static constexpr std::size_t line = 64;
    std::vector<std::byte> memory_;
  };

  room a, floats, b, sums;
  looped_mover mover;
  lookahead for_group, for_block;

  static panel_workspace& of_this_thread() {
    thread_local panel_workspace own;
    return own;
  }
};

inline const kernel_family& family_for(const kernel_set& kernels, dtype factor_type, const matrix* packed) {
  if (packed == nullptr) {
    const dtype sums = accumulator_of(factor_type);
    if (is_floating(sums)) return sums == dtype::f32 ? kernels.f32 : kernels.f64;
    return sums == dtype::i32 ? kernels.i32 : kernels.i64;
  }
  if (packed->packed.is_quantised()) return packed->packed.format == packing::int8 ? kernels.int8 : kernels.int4;
  if (packed->type == dtype::bf16) return factor_type == dtype::bf16 ? kernels.both_bf16 : kernels.bf16;
  return packed->type == dtype::f16 ? kernels.f16 : kernels.f32;
}

class panel_multiplier {
 public:
  static constexpr index_t most_rows = 768;
  static constexpr index_t group_rows = 24;  // which every kernel's height divides

  panel_multiplier(const kernel_set& kernels, dtype factor_type, const gemm_epilogue& epilogue,
                   const looped_product& product)
      : family_(&family_for(kernels, factor_type, product.packed)),
        product_(product),
        epilogue_(epilogue),
        factor_type_(factor_type),
        sum_type_(accumulator_of(factor_type)),
        width_(bytes_of(sum_type_)),
        block_depth_(product.packed == nullptr ? 1 : block_depth_of(product.packed->packed.format, product.b.type)),
        column_bytes_(product.packed == nullptr ? width_
                                                : column_bytes_of(product.packed->packed.format, product.b.type)),
        work_(&panel_workspace::of_this_thread()) {
    const index_t blocks = ceil_div(product.depth(), block_depth_);
    const index_t row_bytes = product.packed == nullptr ? 2048 : 4608;  // of a, a few of which fill the first cache
    blocks_per_pass_ = ceil_div(blocks, ceil_div(blocks * family_->a_block_bytes, row_bytes));
    // The next block of b arrives beside this one, unless they are packed.
    const index_t second_cache_share = index_t{product.packed == nullptr ? 192 : 256} << 10;
    const index_t panels = second_cache_share / (blocks_per_pass_ * column_bytes_ * family_->panel_columns);
    block_columns_ = std::clamp<index_t>(panels, 1, 1024 / family_->panel_columns) * family_->panel_columns;
    const looped_matrix& c = product.c;
    writes_c_ = c.type == sum_type_ && c.is_plain() && c.columns.side->stride == 1 &&
                c.columns.count % family_->panel_columns == 0;
    // Rows that are a page or more apart would compete for the sets of the first cache.
    const looped_matrix& a = product.a;
    reads_a_in_place_ = family_->encode_row == nullptr && a.type == sum_type_ && factor_type == sum_type_ &&
                        a.is_plain() && a.columns.side->stride == 1 && a.columns.count % block_depth_ == 0 &&
                        a.rows.side->stride * width_ < 4096;
  }

  void run() {
    const index_t columns = product_.c.columns.count;
    const index_t most_columns = keeps_sums() ? ceil_div(1024, block_columns_) * block_columns_ : columns;
    for (index_t first = 0; first < columns; first += most_columns) {
      const looped_product part = product_.column_block(first, std::min(most_columns, columns - first));
      for (index_t at = 0; at < part.depth(); at += pass_depth()) {
        const index_t count = std::min(pass_depth(), part.depth() - at);
        run_pass(part.depth_block(at, count), at == 0,
                 part.depth_block(at + count, std::min(pass_depth(), part.depth() - at - count)));
      }
    }
  }

 private:
  /// Distances are in bytes.
  struct strips {
    std::byte* data;
    index_t distance;
  };

  [[nodiscard]] index_t pass_depth() const { return blocks_per_pass_ * block_depth_; }
  [[nodiscard]] bool keeps_sums() const { return !writes_c_ && product_.depth() > pass_depth(); }
  [[nodiscard]] index_t padded(index_t columns) const {
    return ceil_div(columns, family_->panel_columns) * family_->panel_columns;
  }

  [[nodiscard]] strips rows_of(const looped_matrix& x) const { return {x.plain().data, x.rows.side->stride * width_}; }

  /// An odd number of cache lines, so that rows do not compete for one set of a cache.
  static index_t spaced(index_t bytes) { return (ceil_div(bytes, 64) | 1) * 64; }

  /// After the last pass, the next has no depth.
  void run_pass(const looped_product& pass, bool is_first, const looped_product& next) {
    const index_t rows = pass.c.rows.count;
    const index_t columns = pass.c.columns.count;
    const index_t blocks = ceil_div(pass.depth(), block_depth_);
    const index_t a_row = spaced(blocks * family_->a_block_bytes);
    const bool keeps_a = columns > block_columns_;
    const bool is_last = next.depth() == 0;
    std::byte* const a = work_->a.at_least((keeps_a ? rows : group_rows) * a_row);
    for (index_t column = 0; column < columns; column += block_columns_) {
      const looped_product block = block_at(pass, column);
      const strips b = panels_of(block);
      const looped_matrix next_b =
          (column + block_columns_ < columns ? block_at(pass, column + block_columns_) : block_at(next, 0)).b;
      for (index_t row = 0; row < rows; row += group_rows) {
        const looped_product group = group_at(block, row);
        const strips left = reads_a_in_place_ ? rows_of(group.a) : strips{a + (keeps_a ? row : 0) * a_row, a_row};
        if (column == 0 && !reads_a_in_place_) read_rows(left, group.a, blocks);
        const strips sums = sums_for(pass, group, row, column);
        const dense_block dense{sums.data, sum_type_, sums.distance / width_};
        if (is_first && epilogue_.accumulate && !writes_c_) work_->mover.gather(dense, group.c);
        look_ahead(block, row, column == 0, is_last, next_b);
        multiply({left.data, left.distance, b.data, b.distance, sums.data, sums.distance,
                  ceil_div(group.c.columns.count, family_->panel_columns), blocks, epilogue_.accumulate || !is_first},
                 group.c.rows.count);
        if (is_last) finish(group.c, dense);
      }
    }
  }

  [[nodiscard]] looped_product block_at(const looped_product& pass, index_t column) const {
    return pass.column_block(column, std::min(block_columns_, pass.c.columns.count - column));
  }

  static looped_product group_at(const looped_product& block, index_t row) {
    return block.row_block(row, std::min(group_rows, block.c.rows.count - row));
  }

  /// While a group is multiplied, its place in c is fetched, and the next group's rows. The last few groups of a block
  /// fetch the next block of b. Packed panels are read in order, so the kernels fetch those themselves.
  void look_ahead(const looped_product& block, index_t row, bool reads_a, bool is_last,
                  const looped_matrix& next_b) const {
    constexpr index_t worth_it = index_t{1} << 21;
    work_->for_group.clear();
    if (row == 0) work_->for_block.clear();
    if (product_.packed != nullptr || product_.flops() < worth_it) return;
    const index_t rows = block.c.rows.count;
    const auto calls_for = [&](index_t count) {
      return ceil_div(count, 6) * ceil_div(block.c.columns.count, family_->panel_columns);
    };
    if (is_last && !writes_c_) work_->for_group.add(work_->mover, group_at(block, row).c);
    if (reads_a && row + group_rows < rows) work_->for_group.add(work_->mover, group_at(block, row + group_rows).a);
    work_->for_group.spread_over(calls_for(std::min(group_rows, rows - row)));
    if (next_b.rows.count == 0 || row != std::max<index_t>(ceil_div(rows, group_rows) - 4, 0) * group_rows) return;
    work_->for_block.add(work_->mover, next_b);
    work_->for_block.spread_over(calls_for(rows - row));
  }

  [[nodiscard]] strips sums_for(const looped_product& pass, const looped_product& group, index_t row,
                                index_t column) const {
    if (writes_c_) return rows_of(group.c);
    const index_t distance = spaced(padded(keeps_sums() ? pass.c.columns.count : group.c.columns.count) * width_);
    if (!keeps_sums()) return {work_->sums.at_least(group_rows * distance), distance};
    return {work_->sums.at_least(pass.c.rows.count * distance) + row * distance + column * width_, distance};
  }

  /// For accumulators that were read from a type with more digits than the factors have.
  void round(std::byte* values, index_t count, dtype stored) const {
    if (stored == factor_type_ || factor_type_ == sum_type_) return;
    constexpr index_t piece = 512;
    alignas(64) std::array<std::byte, 2 * piece> narrow;
    for (index_t at = 0; at < count; at += piece) {
      scatterer_of(factor_type_)(narrow.data(), values + at * width_, 1, std::min(piece, count - at));
      gatherer_of(factor_type_)(values + at * width_, narrow.data(), 1, std::min(piece, count - at));
    }
  }

  void read_rows(const strips& to, const looped_matrix& a, index_t blocks) const {
    const index_t depth = a.columns.count;
    const index_t spare_bytes = (blocks * block_depth_ - depth) * width_;
    const index_t distance = spaced(blocks * block_depth_ * width_);
    const strips read =
        family_->encode_row == nullptr ? to : strips{work_->floats.at_least(group_rows * distance), distance};
    work_->mover.gather({read.data, sum_type_, read.distance / width_}, a);
    for (index_t i = 0; i < a.rows.count; ++i) {
      std::byte* const row = read.data + i * read.distance;
      round(row, depth, a.type);
      std::fill_n(row + depth * width_, spare_bytes, std::byte{0});
      if (family_->encode_row != nullptr) family_->encode_row({as<float>(row), to.data + i * to.distance, blocks});
    }
  }

  [[nodiscard]] strips panels_of(const looped_product& block) const {
    const looped_matrix& b = block.b;
    if (block.packed != nullptr) {
      const panel_layout layout(*block.packed);
      return {b.data + layout.block_at(b.rows.first, b.columns.first), layout.panel_bytes};
    }
    const index_t columns = family_->panel_columns;
    const index_t panels = ceil_div(b.columns.count, columns);
    const index_t distance = spaced(b.rows.count * columns * width_);
    std::byte* const data = work_->b.at_least(panels * distance);
    // What was left there could be subnormal, and slow.
    if (b.columns.count % columns != 0) std::fill_n(data + (panels - 1) * distance, distance, std::byte{0});
    work_->mover.gather({data, sum_type_, columns, columns, distance / width_}, b);
    round(data, panels * distance / width_, b.type);
    return {data, distance};
  }

  void run_kernel(void (*kernel)(const panel_job&), panel_job job) const {
    if (work_->for_group.is_empty() && work_->for_block.is_empty()) return kernel(job);
    for (index_t left = std::exchange(job.panels, 1); left > 0; --left) {
      work_->for_group.fetch_some();
      work_->for_block.fetch_some();
      kernel(job);
      job.b += job.b_panel;
      job.c += family_->panel_columns * width_;
    }
  }

  void multiply(panel_job job, index_t rows) const {
    for (std::size_t i = 0; i < kernel_family::heights.size(); ++i) {
      const index_t height = kernel_family::heights[i];
      for (; family_->by_height[i] != nullptr && rows >= height; rows -= height) {
        run_kernel(family_->by_height[i], job);
        job.a += height * job.a_row;
        job.c += height * job.c_row;
      }
    }
  }

  void finish(const looped_matrix& c, const dense_block& sums) const {
    if (epilogue_.activation != nullptr) {
      const view all{sums.data, sum_type_, {c.rows.count, c.columns.count}, {sums.row_stride, 1}};
      map_here(epilogue_.activation, nullptr, std::array{all, all});
    }
    if (!writes_c_) work_->mover.scatter(c, sums);
  }

  const kernel_family* family_;
  looped_product product_;
  gemm_epilogue epilogue_;
  dtype factor_type_;
  dtype sum_type_;
  index_t width_;  // of a sum, in bytes
  index_t block_depth_;
  index_t column_bytes_;  // of a block of b
  index_t blocks_per_pass_;
  index_t block_columns_;
  bool writes_c_;  // and not a buffer
  bool reads_a_in_place_;
  panel_workspace* work_;
};

}  // namespace gshard::detail
