#pragma once

#include <span>
#include <utility>
#include <vector>

#include "gshard/backend/fold.hpp"
#include "gshard/core/leaves.hpp"
#include "gshard/core/reshard.hpp"
#include "gshard/ops/math.hpp"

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

struct add_weighted_op {
  double weight;

  GSHARD_FUNCTION double operator()(double total, double addend) const { return total + weight * addend; }
};

/// The sum of all squares, as a replicated double, by one all-reduce. None of the arrays is partial.
template <class = void>
array total_of_squares(const char* operation, const context_ptr& ranks, std::span<const array> arrays) {
  array total = zero_filled(operation, ranks, dtype::f64, {}, {});
  const grid& mesh = ranks->mesh();
  for (const array& x : arrays) {
    // A replica counts for nothing, unless it is not finite.
    const add_weighted_op add{mesh.is_first_along(ranks->rank(), ~x.placed.split_axes()) ? 1.0 : 0.0};
    const scratch own(x.space(), operation, dtype::f64, {});
    with_floating(x.type, [&]<class T>(T /*type*/) {
      sum_squares(x.space(), x.local.size(), x.values<const T>(), as<double>(own.data.data));
    });
    map<double, double, double>(x.space(), add, total.data(), total.data(), own.data);
  }
  return all_reduced(operation, std::move(total), mesh.all_axes(), reduce_op::sum);
}
GSHARD_DETAIL_COMPILED(total_of_squares<>)

struct norm_gradient {
  template <class A>
  GSHARD_FUNCTION A operator()(A x, A dy, A norm) const {
    return norm == 0 ? 0 : dy * x / norm;
  }
};

template <class = void>
variable norm_of_leaves(const leaves& tree, dtype type) {
  static constexpr const char* operation = "global_norm";
  const operation_span span(*ranks_of(operation, tree), operation);
  std::vector<array> weights;
  std::vector<value_id> sources;
  for (const leaf& part : tree) {
    if (!part.is_weight()) continue;
    weights.push_back(reshard(operation, *part.value, part.value->placed.summed()));
    sources.push_back(source_of(*part.value));
  }
  const array squares = total_of_squares(operation, ranks_of(operation, tree), weights);
  const array norm = map_arrays<sqrt_op, double, double>(operation, {}, {squares});
  return recorded(converted(operation, norm, type), sources, [weights, norm](pullback& back) {
    const array dy = converted(operation, back.take(), dtype::f64);
    for (std::size_t i = 0; i < weights.size(); ++i) {
      if (!back.wants(i)) continue;
      const array wide = converted(operation, weights[i], dtype::f64);
      const array gradient =
          map_arrays<norm_gradient, double, double, double, double>(operation, wide.placed, {wide, dy, norm});
      back.give(i, converted(operation, gradient, weights[i].type));
    }
  });
}
GSHARD_DETAIL_COMPILED(norm_of_leaves<>)

}  // namespace detail

/// √(Σ x²) over a tree's floating-point tensors, buffers aside, by one all-reduce. It is a replicated scalar on the
/// tree's mesh: a double if the tree has doubles, else a float.
template <class Tree>
[[nodiscard]] auto global_norm(const Tree& tree) {
  using namespace detail;
  using result = decltype(norm_type(find_tensor_types<Tree>()));
  return access::make<result>(norm_of_leaves(leaves_of("global_norm", tree), dtype_of<element_of<result>>));
}

}  // namespace gshard
