#pragma once

#include <string>
#include <utility>
#include <vector>

#include "gshard/core/leaves.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE void add_leaf(const char* operation, leaves& found, const tree_place& place, const handle& x) {
  // Callers write only through the leaves of a tree that they may change.
  variable& value = access::contents(const_cast<handle&>(x));
  std::string path = place.path.empty() ? "tensor" : place.path;
  if (!value.ranks) {
    fail(error_kind::invalid_argument, operation, ": the tensor '", path,
         "' is empty; it was moved from or never assigned");
  }
  realise(value);
  value.is_frozen = value.is_frozen || value.packed;
  if (!found.empty()) check_same_mesh(operation, *found.front().value, value);
  found.push_back({std::move(path), &value, place.in_buffer, place.may_be_absent});
}

GSHARD_DETAIL_INLINE const variable& values_of(const char* operation, const leaf& part, bool may_be_packed) {
  if (part.value->absent != absence::none) fail_absent(operation, text('\'', part.path, '\''), part.value->absent);
  if (part.value->packed && !may_be_packed) fail_packed(operation, text('\'', part.path, '\''));
  return *part.value;
}

GSHARD_DETAIL_INLINE std::vector<variable> values_of(const leaves& tree) {
  std::vector<variable> values;
  values.reserve(tree.size());
  for (const leaf& part : tree) values.push_back(*part.value);
  return values;
}

GSHARD_DETAIL_INLINE const context_ptr& ranks_of(const char* operation, const leaves& tree) {
  if (tree.empty()) fail(error_kind::invalid_argument, operation, ": the tree has no tensors");
  return tree.front().value->ranks;
}

}  // namespace gshard::detail
