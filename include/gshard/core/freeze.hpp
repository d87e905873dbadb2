#pragma once

#include <string>

#include "gshard/core/leaves.hpp"

namespace gshard {

/// Freezes the tensors of a tree for which `is_frozen(path)` holds, and thaws the others. `value_and_grad` treats a
/// frozen tensor as a constant, and an optimizer keeps no state for it. The mark stays with a handle and its copies,
/// and through `load`. A tensor that is computed from it is not frozen, and a packed one always is.
template <class Tree, class Predicate>
void freeze(Tree& tree, const Predicate& is_frozen) {
  static_assert(!std::is_const_v<Tree>, "freeze: the tree is const; freeze one that can change");
  for (const detail::leaf& part : detail::leaves_of("freeze", tree))
    part.value->is_frozen = is_frozen(part.path) || part.value->packed;
}

/// Freezes them all.
template <class Tree>
void freeze(Tree& tree) {
  freeze(tree, [](const std::string& /*path*/) { return true; });
}

template <tensor X>
[[nodiscard]] bool is_frozen(const X& x) {
  return detail::access::outline_of("is_frozen", x).is_frozen;
}

}  // namespace gshard
