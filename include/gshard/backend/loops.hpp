#pragma once

// Index arithmetic that turns a kernel's work item into offsets.

#include <algorithm>
#include <array>
#include <cstddef>

#include "gshard/backend/platform.hpp"
#include "gshard/base/config.hpp"
#include "gshard/base/shape.hpp"

namespace gshard::detail {

/// Nested loops over N strided operands, outermost first. Loops that can be one are merged.
template <std::size_t N, int Depth = max_dims>
class strided_loops {
 public:
  using offsets = std::array<index_t, N>;

  struct loop {
    index_t extent = 1;
    offsets strides{};
  };

  strided_loops() = default;
  strided_loops(const dims& shape, const std::array<dims, N>& strides) {
    for (int d = 0; d < shape.size(); ++d) {
      loop next{shape[d], {}};
      for (std::size_t i = 0; i < N; ++i) next.strides[i] = strides[i][d];
      nest(next);
    }
  }

  /// True when `inner` ends just where the next pass of `outer` starts, in every operand.
  static bool continues(const loop& outer, const loop& inner) {
    for (std::size_t i = 0; i < N; ++i) {
      if (outer.strides[i] != inner.strides[i] * inner.extent) return false;
    }
    return true;
  }

  void nest(const loop& inner) {
    if (inner.extent == 1) return;
    size_ *= inner.extent;
    if (!loops_.empty() && continues(loops_.back(), inner)) {
      loops_.back() = {loops_.back().extent * inner.extent, inner.strides};
    } else {
      loops_.push_back(inner);
    }
  }

  loop take_innermost() {
    if (loops_.empty()) return {};
    const loop inner = loops_.back();
    loops_.erase(loops_.size() - 1);
    size_ /= std::max<index_t>(inner.extent, 1);
    return inner;
  }

  [[nodiscard]] GSHARD_FUNCTION index_t size() const { return size_; }
  [[nodiscard]] const fixed_vector<loop, Depth>& loops() const { return loops_; }

  [[nodiscard]] GSHARD_FUNCTION offsets at(index_t iteration) const {
    offsets result{};
    for (int d = loops_.size() - 1; d >= 0; --d) {
      const index_t position = d == 0 ? iteration : iteration % loops_[d].extent;
      if (d > 0) iteration /= loops_[d].extent;
      for (std::size_t i = 0; i < N; ++i) result[i] += position * loops_[d].strides[i];
    }
    return result;
  }

 private:
  fixed_vector<loop, Depth> loops_;
  index_t size_ = 1;
};

/// The most neighbouring elements that one work item takes. A GPU reads fastest when neighbouring items do.
inline constexpr index_t run_length = on_gpu ? 1 : 2048;

/// Cuts `rows` rows of `width` elements into runs, one per work item.
class row_runs {
 public:
  struct run {
    index_t row;
    index_t start;
    index_t length;
  };

  row_runs(index_t rows, index_t width, index_t longest = run_length)
      : width_(width), longest_(longest), per_row_(ceil_div(width, longest)), size_(rows * per_row_) {}

  [[nodiscard]] index_t size() const { return size_; }
  [[nodiscard]] index_t cost() const { return std::min(width_, longest_); }

  [[nodiscard]] GSHARD_FUNCTION run at(index_t item) const {
    if (per_row_ == 1) return {item, 0, width_};
    const index_t start = item % per_row_ * longest_;
    return {item / per_row_, start, std::min(longest_, width_ - start)};
  }

 private:
  index_t width_;
  index_t longest_;
  index_t per_row_;
  index_t size_;
};

/// Cuts a shape into runs along its innermost dimension, one per work item.
template <std::size_t N>
class strided_runs {
 public:
  struct run {
    std::array<index_t, N> offsets;
    index_t length;
  };

  strided_runs(const dims& shape, const std::array<dims, N>& strides)
      : outer_(shape, strides), inner_(outer_.take_innermost()), runs_(outer_.size(), inner_.extent) {}

  [[nodiscard]] index_t size() const { return runs_.size(); }
  [[nodiscard]] index_t cost() const { return runs_.cost(); }
  [[nodiscard]] GSHARD_FUNCTION index_t stride(std::size_t operand) const { return inner_.strides[operand]; }

  [[nodiscard]] GSHARD_FUNCTION run at(index_t item) const {
    const auto [row, start, length] = runs_.at(item);
    run result{outer_.at(row), length};
    for (std::size_t i = 0; i < N; ++i) result.offsets[i] += start * stride(i);
    return result;
  }

 private:
  strided_loops<N> outer_;
  typename strided_loops<N>::loop inner_;
  row_runs runs_;
};

/// Row-major memory seen as [outer, length, inner] around the dimensions from `first` up to `last`.
struct around_dim {
  index_t outer;
  index_t length;
  index_t inner;

  static around_dim of(const dims& shape, int first, int last) {
    return {product(shape, 0, first), product(shape, first, last), product(shape, last)};
  }
  static around_dim of(const dims& shape, int dim) { return of(shape, dim, dim + 1); }
};

}  // namespace gshard::detail
