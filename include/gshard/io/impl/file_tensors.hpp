#pragma once

// The tensors of a file of whole tensors, each with the pieces of a tree that make it up.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "gshard/backend/loops.hpp"
#include "gshard/io/impl/checkpoint.hpp"

namespace gshard::detail {

struct file_tensor {
  struct source {
    const array* tensor;
    stored_piece piece;
  };

  std::string name;
  dtype type;
  dims shape;
  std::vector<source> sources;

  /// Where a piece lies in the tensor's memory.
  [[nodiscard]] view place_of(const stored_piece& piece, std::byte* data) const {
    return {view::dense(data, type, shape).part(piece.origin, dims::filled(shape.size(), 1)).data, type,
            piece.part.shape, piece.strides_in(shape)};
  }

  /// Whether it is one of the tree's tensors as that is.
  [[nodiscard]] bool is_plain() const {
    const auto& [tensor, piece] = sources.front();
    return sources.size() == 1 && piece.part.shape == tensor->shape &&
           view{nullptr, type, piece.part.shape, piece.strides_in(shape)}.is_dense();
  }
};

/// Marks a piece's elements, in the order of the file.
inline void mark_written(const stored_piece& piece, std::vector<bool>& is_written) {
  const dims strides = piece.strides_in(piece.file_shape);
  std::vector<int> order(static_cast<std::size_t>(strides.size()));
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater{}, [&](int d) { return strides[d]; });
  strided_loops<1> runs;
  for (const int d : order) runs.nest({piece.part.shape[d], {strides[d]}});
  strided_loops<1> rows = runs;
  const auto inner = rows.take_innermost();
  if (inner.strides[0] == 1) runs = rows;
  const dims of_file = row_major_strides(piece.file_shape);
  const index_t first = std::inner_product(piece.origin.begin(), piece.origin.end(), of_file.begin(), index_t{0});
  for (index_t i = 0; i < runs.size(); ++i)
    std::fill_n(is_written.begin() + first + runs.at(i)[0], inner.strides[0] == 1 ? inner.extent : 1, true);
}

inline void check_covered(const file_tensor& tensor) {
  index_t given = 0;
  for (const auto& source : tensor.sources) given += source.piece.part.size();
  bool is_whole = given == product(tensor.shape);
  if (is_whole && tensor.sources.size() > 1) {
    std::vector<bool> is_written(static_cast<std::size_t>(given));
    for (const auto& source : tensor.sources) mark_written(source.piece, is_written);
    is_whole = is_written == std::vector<bool>(is_written.size(), true);
  }
  if (!is_whole) fail(error_kind::file, "the tree does not give each element of '", tensor.name, "' exactly once");
}

/// In the order that they are written: the widest types first, and those of one tensor of the tree together.
inline std::vector<file_tensor> file_tensors_of(leaves tree, const stored_tensors& sources) {
  check_sources_are_used(tree, sources);
  std::ranges::sort(tree, std::greater{},
                    [](const leaf& part) { return std::pair{bytes_of(part.value->type), part.path}; });
  std::vector<file_tensor> tensors;
  std::map<std::string, std::size_t> numbers;
  for (const leaf& part : tree) {
    for (const stored_piece& piece : pieces_of(part, sources, part.path)) {
      const auto [entry, is_new] = numbers.emplace(piece.name, tensors.size());
      if (is_new) tensors.push_back({piece.name, part.value->type, piece.file_shape, {}});
      file_tensor& tensor = tensors[entry->second];
      if (tensor.type != part.value->type || tensor.shape != piece.file_shape)
        fail(error_kind::file, "the tree gives '", piece.name, "' two shapes or types");
      tensor.sources.push_back({part.value, piece});
    }
  }
  for (const file_tensor& tensor : tensors) check_covered(tensor);
  return tensors;
}

}  // namespace gshard::detail
