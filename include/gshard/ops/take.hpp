#pragma once

// take and scatter_add, each of which is the other's gradient.

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "gshard/ops/operators.hpp"

namespace gshard {

namespace detail {

/// One dimension's entry replaced by the indices' entries.
template <class T>
constexpr fixed_vector<T, max_dims> spliced(fixed_vector<T, max_dims> items, int dim,
                                            const fixed_vector<T, max_dims>& indices) {
  items.erase(dim);
  for (const T& entry : indices) items.insert(dim++, entry);
  return items;
}

constexpr layout taken_layout(const layout& x, int dim, const layout& indices) {
  return {spliced(x.splits, dim, indices.splits), x.partial | x[dim].set()};
}

enum class negative_index : std::uint8_t { from_the_end, none };

variable take_variable(const char* operation, const variable& x, int dim, const array& given, negative_index meaning);

template <class T>
variable scatter_variable(variable& x, int dim, const array& given, const variable& updates);

template <class X, class Indices>
constexpr auto check_indices() {
  constexpr bool integers = same_mesh<X, Indices> && integer_element<element_of<Indices>> && !partial_tensor<Indices>;
  constexpr bool own_axes = (layout_of<Indices>.split_axes() & layout_of<X>.used_axes()) == 0;
  constexpr bool few_dims = X::ndim + Indices::ndim <= max_dims + 1;
  static_assert(integers,
                "take or scatter_add: the indices must be integers on the tensor's mesh, and not partial; cast or "
                "all_reduce them");
  static_assert(own_axes || !integers,
                "take or scatter_add: an axis splits the indices and is in the tensor's spec too; all_gather one");
  static_assert(few_dims, "take or scatter_add: a tensor has at most 8 dimensions; merge some");
  return integers && own_axes && few_dims;
}

template <int Dim, class X, class Indices>
auto take_entries(const char* operation, const X& x, const Indices& indices, negative_index meaning) {
  if constexpr (check_indices<X, Indices>()) {
    constexpr int dim = dim_index<X, Dim>;
    constexpr layout placed = taken_layout(layout_of<X>, dim, layout_of<Indices>);
    return made_like<rebound<X, element_of<X>, placed>>(
        x, take_variable(operation, access::weights(operation, x), dim, access::get(operation, cast<index_t>(indices)),
                         meaning));
  } else {
    return x;
  }
}

}  // namespace detail

/// Picks entries along `Dim`, which the indices' dimensions replace. A negative index counts from the end, and one out
/// of range throws on the ranks that hold it. It does not communicate: a split `Dim` gives a partial.
template <int Dim, detail::operand X, tensor Indices>
[[nodiscard]] auto take(const X& x, const Indices& indices) {
  return detail::take_entries<Dim>("take", x, indices, detail::negative_index::from_the_end);
}

/// Adds `updates`, which have the shape of `take<Dim>(x, indices)`, to the entries that the indices name, in their
/// order. The indices are as in `take`. It does not communicate: split indices give a partial.
template <int Dim, tensor X, tensor Indices, tensor Updates>
[[nodiscard]] auto scatter_add(X x, const Indices& indices, const Updates& updates) {
  using namespace detail;
  using T = element_of<X>;
  if constexpr (check_indices<X, Indices>()) {
    constexpr int dim = dim_index<X, Dim>;
    constexpr layout rows = taken_layout(layout_of<X>, dim, layout_of<Indices>);
    constexpr bool fits = same_mesh<X, Updates> && same_element<X, Updates> && !std::same_as<T, bool> &&
                          layout_of<Updates>.ndim() == rows.ndim() && rows.refines(layout_of<Updates>) &&
                          layout_of<Updates>.partial == layout_of<X>.partial;
    static_assert(
        fits,
        "scatter_add: the updates must be numbers of the tensor's type, split as the tensor and the indices are "
        "or less; cast or shard them");
    constexpr layout placed{layout_of<X>.splits, layout_of<X>.partial | layout_of<Indices>.split_axes()};
    return access::make<tensor_for<T, mesh_of<X>, placed>>(scatter_variable<std::conditional_t<fits, T, float>>(
        access::held_by("scatter_add", x), dim, access::get("scatter_add", cast<index_t>(indices)),
        access::get("scatter_add", updates)));
  } else {
    return x;
  }
}

}  // namespace gshard
