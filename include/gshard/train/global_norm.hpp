#pragma once

#include <concepts>
#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include "gshard/core/leaves.hpp"

namespace gshard {

namespace detail {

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
auto norm_type(type_list<First, More...>) -> sharded_tensor<
    std::conditional_t<(std::same_as<element_of<First>, double> || ... || std::same_as<element_of<More>, double>),
                       double, float>,
    mesh_of<First>, spec<>>;

template <class... Leaves>
constexpr void check_no_tokens(type_list<Leaves...> /*types*/) {
  check_rows<(tensor<Leaves> && ...)>();
}

/// The sum of all squares, as a replicated double, by one all-reduce. None of the arrays is partial.
array total_of_squares(const char* operation, const context_ptr& ranks, std::span<const array> arrays);

variable norm_of_leaves(const leaves& tree, dtype type);

}  // namespace detail

/// √(Σ x²) over a tree's floating-point tensors, buffers aside, by one all-reduce. It is a replicated scalar on the
/// tree's mesh: a double if the tree has doubles, else a float.
template <class Tree>
[[nodiscard]] auto global_norm(const Tree& tree) {
  using namespace detail;
  check_no_tokens(find_tensor_types<Tree>());
  using result = decltype(norm_type(find_tensor_types<Tree>()));
  return access::make<result>(norm_of_leaves(leaves_of("global_norm", tree), dtype_of<element_of<result>>));
}

}  // namespace gshard
