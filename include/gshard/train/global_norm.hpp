#pragma once

#include <concepts>
#include <span>
#include <type_traits>

#include "gshard/core/leaves.hpp"

namespace gshard {

namespace detail {

template <class First, class... More>
auto norm_type(type_list<First, More...>) -> sharded_tensor<
    std::conditional_t<(std::same_as<element_of<First>, double> || ... || std::same_as<element_of<More>, double>),
                       double, float>,
    mesh_of<First>, spec<>>;

template <class... Leaves>
constexpr void check_no_tokens(type_list<Leaves...> /*types*/) {
  check_rows<(tensor<Leaves> && ...)>();
}

/// The sum of all squares, as a replicated double, by one all-reduce. None of the arrays is partial. One that is kept
/// on a stage is given only there. If it `heeds_faults`, it is NaN while any rank has bad input that it has yet to
/// throw.
array total_of_squares(const char* operation, const context_ptr& ranks, std::span<const variable> arrays,
                       bool heeds_faults = false);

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
