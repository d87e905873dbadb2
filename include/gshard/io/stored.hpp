#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "gshard/sharding/grid.hpp"

namespace gshard {

namespace detail {

struct access;

/// A box of a tensor that lies within one tensor of a file.
struct stored_piece {
  std::string name;
  dims file_shape;
  dims origin;  // in the file, of the box's first element
  box part;
  dims file_dims;  // for each dimension of the box, the one that it steps along in the file
  dims steps;

  /// The same for a box inside this one.
  [[nodiscard]] stored_piece within(const box& inner) const;
  /// The smallest box of the file's tensor that holds it.
  [[nodiscard]] box bounds() const;
  /// In dense memory of this shape, which starts at `origin`.
  [[nodiscard]] dims strides_in(const dims& shape) const;
};

}  // namespace detail

/// Says how a tensor is made from those in a file. It holds no data, and each step can be undone, so the same
/// description serves `load` and `save`. Dimensions count from the end if negative.
class stored {
 public:
  /// Nothing, to assign to.
  stored() = default;
  /// The file's tensor of this name and shape.
  stored(std::string name, const std::vector<std::int64_t>& shape);

  [[nodiscard]] stored transposed(int first = -2, int second = -1) const;
  [[nodiscard]] stored slice(int dim, std::int64_t start, std::int64_t stop) const;
  /// Makes two dimensions of one, of which the first has `outer` entries: [H·D] into [H, D], for example.
  [[nodiscard]] stored unflatten(int dim, std::int64_t outer) const;

  /// Side by side along a dimension, as for a fused projection.
  [[nodiscard]] static stored concat(int dim, const std::vector<stored>& parts);
  /// Along a new first dimension, as for experts that the file has one by one.
  [[nodiscard]] static stored stack(std::vector<stored> parts);

  [[nodiscard]] std::vector<std::int64_t> shape() const { return {shape_.begin(), shape_.end()}; }

 private:
  friend struct detail::access;

  [[nodiscard]] int checked(const char* operation, int dim) const;

  detail::dims shape_;
  std::vector<detail::stored_piece> pieces_;
};

/// By the paths of a tree.
using stored_tensors = std::map<std::string, stored>;

}  // namespace gshard
