#pragma once

// A tree's tensors as a list, for the untyped core.

#include <string>
#include <vector>

#include "gshard/base/tree.hpp"
#include "gshard/core/tensor.hpp"

namespace gshard::detail {

struct leaf {
  std::string path;
  variable* value;
  bool in_buffer;
  bool may_be_absent = false;

  [[nodiscard]] bool is_weight() const { return !in_buffer && !value->is_frozen && is_floating(value->type); }
};

using leaves = std::vector<leaf>;

/// A tensor by itself has no path, so it is given one. Throws if it is empty, or is not on the mesh of those before it.
void add_leaf(const char* operation, leaves& found, const tree_place& place, const handle& x);

struct leaf_collector {
  const char* operation;
  leaves* found;

  template <class X>
  void operator()(const tree_place& place, [[maybe_unused]] const X& x) const {
    if constexpr (tree_leaf<X>) add_leaf(operation, *found, place, x);
  }
};

template <class Tree>
leaves leaves_of(const char* operation, const Tree& tree) {
  leaves found;
  walk_tree({}, leaf_collector{operation, &found}, tree);
  return found;
}

/// Throws if it has no values.
const variable& values_of(const char* operation, const leaf& part, bool may_be_packed = false);

const context_ptr& ranks_of(const char* operation, const leaves& tree);

}  // namespace gshard::detail
