#pragma once

#include <cstddef>

#include "gshard/backend/memory.hpp"
#include "gshard/base/element.hpp"
#include "gshard/base/shape.hpp"

namespace gshard::detail {

/// Strided elements in someone else's memory. A stride counts elements, and is 0 along a stretched dimension.
struct view {
  std::byte* data = nullptr;
  dtype type = dtype::f32;
  dims shape;
  dims strides;

  static view dense(std::byte* data, dtype type, const dims& shape) {
    return {data, type, shape, row_major_strides(shape)};
  }

  [[nodiscard]] index_t size() const { return product(shape); }
  [[nodiscard]] index_t bytes() const { return size() * bytes_of(type); }

  /// With a stretched dimension counted once.
  [[nodiscard]] index_t distinct_bytes() const {
    index_t count = bytes_of(type);
    for (int d = 0; d < shape.size(); ++d) count *= strides[d] == 0 ? 1 : shape[d];
    return count;
  }

  [[nodiscard]] bool is_dense() const {
    const dims expected = row_major_strides(shape);
    for (int d = 0; d < shape.size(); ++d) {
      if (shape[d] != 1 && strides[d] != expected[d]) return size() == 0;
    }
    return true;
  }

  [[nodiscard]] view part(const dims& offset, const dims& extent) const {
    view result{data, type, extent, strides};
    if (result.size() == 0) return result;  // its offset may lie outside the memory
    for (int d = 0; d < shape.size(); ++d) result.data += offset[d] * strides[d] * bytes_of(type);
    return result;
  }

  [[nodiscard]] view slice(int dim, index_t offset, index_t extent) const {
    return part(with_size(dims::filled(shape.size(), 0), dim, offset), with_size(shape, dim, extent));
  }

  [[nodiscard]] view reversed(int dim) const {
    return {slice(dim, shape[dim] - 1, 1).data, type, shape, with_size(strides, dim, -strides[dim])};
  }

  /// Repeats missing and size-1 dimensions, as NumPy's broadcasting does.
  [[nodiscard]] view stretched(const dims& target) const {
    view result{data, type, target, dims::filled(target.size(), 0)};
    const int missing = target.size() - shape.size();
    for (int d = 0; d < shape.size(); ++d) result.strides[missing + d] = shape[d] == 1 ? 0 : strides[d];
    return result;
  }
};

}  // namespace gshard::detail
