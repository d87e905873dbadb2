#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "gshard/io/checkpoint.hpp"

namespace gshard::detail {

inline constexpr const char* index_file_name = "gshard.index.json";

/// Where a tensor lies in a file, which has it whole under `name` unless the sources say otherwise.
inline std::vector<stored_piece> pieces_of(const leaf& part, const stored_tensors& sources, const std::string& name) {
  const std::vector<index_t> shape(part.value->shape.begin(), part.value->shape.end());
  const auto found = sources.find(part.path);
  if (found == sources.end()) return access::pieces_of(stored(name, shape));
  if (found->second.shape() != shape || (access::pieces_of(found->second).empty() && product(part.value->shape) > 0)) {
    fail(error_kind::file, '\'', part.path, "' is ", part.value->shape, ", but its source is ",
         dims::from(found->second.shape()));
  }
  return access::pieces_of(found->second);
}

/// A mistyped path would else leave a square matrix untransposed.
inline void check_sources_are_used(const leaves& tree, const stored_tensors& sources) {
  std::set<std::string_view> paths;
  for (const leaf& part : tree) paths.insert(part.path);
  for (const auto& entry : sources) {
    if (!paths.contains(entry.first))
      fail(error_kind::file, "there is a source for '", entry.first, "', but no such tensor");
  }
}

}  // namespace gshard::detail
