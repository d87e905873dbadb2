#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <utility>

#include "gshard/backend/loops.hpp"
#include "gshard/backend/map.hpp"
#include "gshard/base/impl/with_type.hpp"

namespace gshard::detail {

template <class T>
[[gnu::flatten]] void gather_run(std::byte* to, std::byte* from, index_t stride, index_t count) {
  auto* const dense = as<accumulator_t<T>>(to);
  const T* const stored = as<T>(from);
  index_t i = 0;
  if (stride == 0) {
    const auto values = uniform_pack(widened(*stored));
    for (; i + pack_length <= count; i += pack_length) copy_lanes(dense + i, values.data());
  }
  for (; stride == 1 && i + pack_length <= count; i += pack_length) copy_lanes(dense + i, load_pack(stored + i).data());
  for (; i < count; ++i) dense[i] = widened(stored[i * stride]);
}

template <class T>
[[gnu::flatten]] void scatter_run(std::byte* to, std::byte* from, index_t stride, index_t count) {
  T* const stored = as<T>(to);
  const auto* const dense = as<accumulator_t<T>>(from);
  index_t i = 0;
  for (; stride == 1 && i + pack_length <= count; i += pack_length) copy_lanes(stored + i, load_pack(dense + i).data());
  for (; i < count; ++i) stored[i * stride] = convert<T>(dense[i]);
}

GSHARD_DETAIL_INLINE run_mover gatherer_of(dtype type) {
  run_mover mover = nullptr;
  with_element(type, [&]<class T>(T /*type*/) { mover = gather_run<T>; });
  return mover;
}

GSHARD_DETAIL_INLINE run_mover scatterer_of(dtype type) {
  run_mover mover = nullptr;
  with_element(type, [&]<class T>(T /*type*/) { mover = scatter_run<T>; });
  return mover;
}

/// Takes the elements in row-major order, a block at a time. An operand that is not dense accumulators there goes
/// through a buffer in the nearest cache. Short rows share a block, so they cost no more arithmetic than long ones.
class map_driver {
 public:
  map_driver(map_routine routine, const void* op, std::span<const view> views)
      : routine_(routine), op_(op), output_(views.size() - 1), size_(views.back().size()) {
    for (int d = 0; d < views.back().shape.size(); ++d) {
      loops::loop next{views.back().shape[d], {}};
      for (std::size_t i = 0; i <= output_; ++i) next.strides[i] = views[i].strides[d];
      rows_.nest(next);
    }
    row_ = rows_.take_innermost();
    for (std::size_t i = 0; i <= output_; ++i) {
      const view& x = views[i];
      const run_mover mover = i == output_ ? scatterer_of(x.type) : gatherer_of(x.type);
      operands_[i] = {x.data, mover, bytes_of(x.type), bytes_of(accumulator_of(x.type)), x.is_dense()};
      is_in_place_ = is_in_place_ && !is_narrow(x.type) && row_.strides[i] == 1;
    }
  }

  [[nodiscard]] index_t items() const { return ceil_div(size_, run_length); }

  void operator()(index_t item) const { run(item * run_length, std::min(size_, (item + 1) * run_length)); }

  [[gnu::noinline]] void run(index_t first, index_t last) const {
    place at{first, first / std::max<index_t>(row_.extent, 1), first % std::max<index_t>(row_.extent, 1)};
    workspace buffers;
    while (at.element < last) {
      index_t count = std::min(last - at.element, has_long_rows() && is_in_place_ ? run_length : block_length);
      if (has_long_rows()) count = std::min(count, row_.extent - at.column);
      if (count > pack_length) count -= count % pack_length;
      run_block(at, count, buffers);
      at.element += count;
      at.column += count;
      if (at.column >= row_.extent) at = {at.element, at.row + at.column / row_.extent, at.column % row_.extent};
    }
  }

 private:
  using loops = strided_loops<most_map_operands>;
  using addresses = std::array<std::byte*, most_map_operands>;

  static constexpr index_t block_length = 256;

  struct operand {
    std::byte* data;
    run_mover move;
    index_t width;  // of an element, in bytes
    index_t accumulator_width;
    bool is_dense;
  };

  struct workspace {
    alignas(64) std::array<std::array<std::byte, block_length * sizeof(double)>, most_map_operands> blocks;
    addresses repeated{};  // the element that an operand's block is full of, if any
  };

  struct place {
    index_t element;
    index_t row;
    index_t column;
  };

  [[nodiscard]] bool has_long_rows() const { return row_.extent >= 4 * pack_length; }

  [[nodiscard]] std::byte* address(std::size_t i, const loops::offsets& row, index_t column) const {
    return operands_[i].data + (row[i] + column * row_.strides[i]) * operands_[i].width;
  }

  /// Moves the elements of an operand that are in a block, to or from their buffer.
  void move(std::size_t i, const place& at, const loops::offsets& first_row, index_t count, std::byte* block) const {
    const operand& x = operands_[i];
    index_t column = at.column;
    for (index_t done = 0, row = at.row; done < count; ++row, column = 0) {
      const index_t length = x.is_dense ? count : std::min(count - done, row_.extent - column);
      std::byte* const stored = address(i, done == 0 ? first_row : rows_.at(row), column);
      std::byte* const dense = block + done * x.accumulator_width;
      x.move(i == output_ ? stored : dense, i == output_ ? dense : stored, row_.strides[i], length);
      done += length;
    }
  }

  /// An operand that is constant along a row, such as a scalar, is filled in only when its element changes.
  void fill_buffer(std::size_t i, const place& at, const loops::offsets& row, index_t count, std::byte* block,
                   workspace& buffers) const {
    std::byte* const first = address(i, row, at.column);
    if (has_long_rows() && row_.strides[i] == 0 && block == buffers.blocks[i].data()) {
      if (std::exchange(buffers.repeated[i], first) != first)
        operands_[i].move(block, first, 0, std::min(block_length, row_.extent));
      return;
    }
    // The spare lanes of a tail repeat its first element, which is sure to suit the operation.
    if (count < pack_length) operands_[i].move(block, first, 0, pack_length);
    move(i, at, row, count, block);
  }

  void run_block(const place& at, index_t count, workspace& buffers) const {
    const loops::offsets row = rows_.at(at.row);
    const bool is_tail = count < pack_length;
    addresses blocks{};
    std::array<bool, most_map_operands> is_buffered{};
    for (std::size_t i = 0; i <= output_; ++i) {
      const operand& x = operands_[i];
      const bool is_run = x.is_dense || (has_long_rows() && row_.strides[i] == 1);
      is_buffered[i] = is_tail || !is_run || x.width != x.accumulator_width;
      blocks[i] = is_buffered[i] ? buffers.blocks[i].data() : address(i, row, at.column);
    }
    if (routine_ == nullptr && is_buffered[output_]) blocks[output_] = blocks[0];
    if (routine_ == nullptr && !is_buffered[output_]) {
      blocks[0] = blocks[output_];
      is_buffered[0] = true;
    }
    for (std::size_t i = 0; i < output_; ++i) {
      if (is_buffered[i]) fill_buffer(i, at, row, count, blocks[i], buffers);
    }
    if (routine_ != nullptr) routine_(op_, blocks.data(), std::max(count, pack_length));
    if (is_buffered[output_]) move(output_, at, row, count, blocks[output_]);
  }

  map_routine routine_;
  const void* op_;
  std::size_t output_;
  index_t size_;
  loops rows_;
  loops::loop row_;
  std::array<operand, most_map_operands> operands_{};
  bool is_in_place_ = true;  // no operand needs a buffer, but for a tail
};

GSHARD_DETAIL_INLINE void run_map(executor& space, map_routine routine, const void* op,
                                  std::span<const view> operands) {
  const map_driver driver(routine, op, operands);
  space.for_each(driver.items(), run_length, driver, bytes_touched(space, operands));
}

GSHARD_DETAIL_INLINE void map_here(map_routine routine, const void* op, std::span<const view> operands) {
  map_driver(routine, op, operands).run(0, operands.back().size());
}

}  // namespace gshard::detail
