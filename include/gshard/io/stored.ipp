#pragma once

#include <utility>
#include <vector>

#include "gshard/base/config.hpp"
#include "gshard/base/error.hpp"
#include "gshard/io/stored.hpp"

namespace gshard {

namespace detail {

GSHARD_DETAIL_INLINE stored_piece stored_piece::within(const box& inner) const {
  stored_piece result = *this;
  for (int d = 0; d < steps.size(); ++d)
    result.origin[static_cast<int>(file_dims[d])] += (inner.offset[d] - part.offset[d]) * steps[d];
  result.part = inner;
  return result;
}

GSHARD_DETAIL_INLINE box stored_piece::bounds() const {
  box result{origin, dims::filled(origin.size(), 1)};
  for (int d = 0; d < steps.size(); ++d) {
    if (part.shape[d] > 1) result.shape[static_cast<int>(file_dims[d])] += (part.shape[d] - 1) * steps[d];
  }
  return result;
}

GSHARD_DETAIL_INLINE dims stored_piece::strides_in(const dims& shape) const {
  const dims of_file = row_major_strides(shape);
  dims strides;
  for (int d = 0; d < steps.size(); ++d)
    strides.push_back(steps[d] == 0 ? 0 : steps[d] * of_file[static_cast<int>(file_dims[d])]);
  return strides;
}

inline void check_room_for_a_dim(const char* operation, const dims& shape) {
  if (shape.size() == max_dims) fail(error_kind::shape, operation, ": a tensor has at most ", max_dims, " dimensions");
}

}  // namespace detail

GSHARD_DETAIL_INLINE stored::stored(std::string name, const std::vector<std::int64_t>& shape) {
  using namespace detail;
  for (const index_t size : shape) {
    check_room_for_a_dim("stored", shape_);
    shape_.push_back(size);
  }
  check_shape("stored", shape_);
  const dims zeros = dims::filled(shape_.size(), 0);
  stored_piece all{std::move(name), shape_, zeros, {zeros, shape_}, {}, dims::filled(shape_.size(), 1)};
  for (int d = 0; d < shape_.size(); ++d) all.file_dims.push_back(d);
  pieces_.push_back(std::move(all));
}

GSHARD_DETAIL_INLINE int stored::checked(const char* operation, int dim) const {
  if (dim < -shape_.size() || dim >= shape_.size())
    detail::fail(error_kind::shape, operation, ": ", shape_, " has no dimension ", dim);
  return dim < 0 ? dim + shape_.size() : dim;
}

GSHARD_DETAIL_INLINE stored stored::transposed(int first, int second) const {
  const auto swap_in = [i = checked("stored::transposed", first), j = checked("stored::transposed", second)](
                           detail::dims& numbers) { std::swap(numbers[i], numbers[j]); };
  stored result = *this;
  swap_in(result.shape_);
  for (detail::stored_piece& piece : result.pieces_) {
    for (detail::dims* numbers : {&piece.part.offset, &piece.part.shape, &piece.file_dims, &piece.steps})
      swap_in(*numbers);
  }
  return result;
}

GSHARD_DETAIL_INLINE stored stored::slice(int dim, std::int64_t start, std::int64_t stop) const {
  using namespace detail;
  const int d = checked("stored::slice", dim);
  if (start < 0 || start > stop || stop > shape_[d])
    fail(error_kind::shape, "stored::slice: ", start, " to ", stop, " is not within dimension ", d, " of ", shape_);
  stored result;
  result.shape_ = with_size(shape_, d, stop - start);
  for (const stored_piece& piece : pieces_) {
    box kept = piece.part;
    kept.set(d, overlap(kept[d], {start, stop - start}));
    if (kept.shape[d] > 0) result.pieces_.emplace_back(piece.within(kept)).part.offset[d] -= start;
  }
  return result;
}

GSHARD_DETAIL_INLINE stored stored::unflatten(int dim, std::int64_t outer) const {
  using namespace detail;
  constexpr const char* operation = "stored::unflatten";
  const int d = checked(operation, dim);
  check_room_for_a_dim(operation, shape_);
  if (outer < 1 || shape_[d] < outer || shape_[d] % outer != 0)
    fail(error_kind::shape, operation, ": dimension ", d, " of ", shape_, " does not make ", outer, " equal parts");
  const index_t inner = shape_[d] / outer;
  stored result = *this;
  result.shape_[d] = inner;
  result.shape_.insert(d, outer);
  for (stored_piece& piece : result.pieces_) {
    const interval range = piece.part[d];
    if (range.offset % inner != 0 || range.size % inner != 0)
      fail(error_kind::shape, operation, ": '", piece.name, "' ends inside a part; unflatten before you concat");
    piece.part.set(d, {0, inner});
    piece.part.offset.insert(d, range.offset / inner);
    piece.part.shape.insert(d, range.size / inner);
    piece.file_dims.insert(d, index_t{piece.file_dims[d]});
    piece.steps.insert(d, piece.steps[d] * inner);
  }
  return result;
}

GSHARD_DETAIL_INLINE stored stored::concat(int dim, const std::vector<stored>& parts) {
  using namespace detail;
  constexpr const char* operation = "stored::concat or stack";
  if (parts.empty()) fail(error_kind::invalid_argument, operation, ": there are no parts");
  const int d = parts.front().checked(operation, dim);
  stored result;
  result.shape_ = with_size(parts.front().shape_, d, 0);
  for (const stored& part : parts) {
    if (part.shape_.size() != result.shape_.size() || with_size(part.shape_, d, result.shape_[d]) != result.shape_)
      fail(error_kind::shape, operation, ": ", part.shape_, " does not fit beside ", parts.front().shape_);
    for (const stored_piece& piece : part.pieces_)
      result.pieces_.emplace_back(piece).part.offset[d] += result.shape_[d];
    result.shape_[d] += part.shape_[d];
  }
  return result;
}

GSHARD_DETAIL_INLINE stored stored::stack(std::vector<stored> parts) {
  for (stored& part : parts) {
    detail::check_room_for_a_dim("stored::stack", part.shape_);
    part.shape_.insert(0, 1);
    for (detail::stored_piece& piece : part.pieces_) {
      piece.part.shape.insert(0, 1);
      for (detail::dims* numbers : {&piece.part.offset, &piece.file_dims, &piece.steps}) numbers->insert(0, 0);
    }
  }
  return concat(0, parts);
}

}  // namespace gshard
