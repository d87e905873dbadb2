#pragma once

// A tree's tensors as a list, for the untyped core.

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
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

/// The types of a tree's tensors outside its buffers.
template <class Tree>
constexpr auto find_tensor_types() {
  using X = std::remove_cvref_t<Tree>;
  if constexpr (tree_leaf<X>) {
    return type_list<X>{};
  } else if constexpr (tree_struct<X>) {
    return find_tensor_types<decltype(std::declval<X&>().gshard_fields())>();
  } else if constexpr (tree_tuple<X>) {
    return []<std::size_t... I>(std::index_sequence<I...>) {
      return decltype((type_list<>{} + ... + find_tensor_types<std::tuple_element_t<I, X>>())){};
    }(std::make_index_sequence<std::tuple_size_v<X>>{});
  } else if constexpr (tree_list<X> || is_instance<X, std::optional> || is_instance<X, std::map>) {
    return find_tensor_types<typename X::value_type>();
  } else if constexpr (is_instance<X, zero_if_absent>) {
    return find_tensor_types<decltype(X::value)>();
  } else {
    return type_list<>{};
  }
}

template <class First, class... More>
mesh_of<First> first_mesh(type_list<First, More...>);

std::vector<variable> values_of(const leaves& tree);

/// Throws if it has no values.
const variable& values_of(const char* operation, const leaf& part, bool may_be_packed = false);

const context_ptr& ranks_of(const char* operation, const leaves& tree);

}  // namespace gshard::detail
