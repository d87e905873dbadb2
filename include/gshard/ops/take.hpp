#pragma once

// take and scatter_add, each of which is the other's gradient.

#include <array>
#include <cstdint>
#include <cstring>
#include <utility>

#include "gshard/core/reshard.hpp"
#include "gshard/ops/operators.hpp"

namespace gshard {
namespace detail {

/// A shard [outer, length, inner], and the `count` indices that choose its rows.
struct indexed_rows {
  around_dim sizes;
  index_t first_index;
  index_t count;
  const index_t* indices;

  indexed_rows(const array& x, int dim, const array& chosen)
      : sizes(around_dim::of(x.local.shape, dim)),
        first_index(x.local.offset[dim]),
        count(chosen.local.size()),
        indices(chosen.values<index_t>()) {}

  /// -1 if this rank does not have it.
  [[nodiscard]] GSHARD_FUNCTION index_t row(index_t i) const {
    return indices[i] < first_index || indices[i] - first_index >= sizes.length ? -1 : indices[i] - first_index;
  }
};

template <class Word>
struct take_kernel {
  row_runs runs;
  indexed_rows rows;
  const Word* in;
  Word* out;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [taken, column, length] = runs.at(item);
    const index_t row = rows.row(taken % rows.count);
    Word* to = out + taken * rows.sizes.inner + column;
    const std::size_t bytes = static_cast<std::size_t>(length) * sizeof(Word);
    if (row < 0) {
      memset(to, 0, bytes);
    } else {
      memcpy(to, in + (taken / rows.count * rows.sizes.length + row) * rows.sizes.inner + column, bytes);
    }
  }
};

/// Each work item owns every `parts`-th row and reads all the indices, so sums are in one order and need no atomics.
template <class T>
struct scatter_kernel {
  row_runs runs;
  index_t parts;  // a power of two
  indexed_rows rows;
  const T* updates;
  accumulator_t<T>* out;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [owner, column, length] = runs.at(item);
    const index_t outer = owner / parts;
    const index_t part = owner % parts;
    for (index_t i = 0; i < rows.count; ++i) {
      const index_t row = rows.row(i);
      if (row < 0 || (row & (parts - 1)) != part) continue;
      accumulator_t<T>* to = out + (outer * rows.sizes.length + row) * rows.sizes.inner + column;
      const T* from = updates + (outer * rows.count + i) * rows.sizes.inner + column;
      for (index_t at = 0; at < length; at += pack_length) {
        const index_t count = pack_count(length - at);
        store(apply_to_packs(add_op{}, load(to + at, count), load(from + at, count)), to + at, count);
      }
    }
  }
};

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

template <class = void>
array taken(const char* operation, const array& x, int dim, const array& indices) {
  array result = uninitialized(operation, x.ranks, x.type, taken_layout(x.placed, dim, indices.placed),
                               spliced(x.shape, dim, indices.shape));
  const indexed_rows rows(x, dim, indices);
  const row_runs runs(rows.sizes.outer * rows.count, rows.sizes.inner);
  with_word(x.type, [&]<class Word>(Word /*type*/) {
    x.space().for_each(runs.size(), runs.cost(),
                       take_kernel<Word>{runs, rows, x.values<Word>(), result.values<Word>()});
  });
  return result;
}
GSHARD_DETAIL_COMPILED(taken<>)

/// Adds into an array of accumulators.
template <class T>
void scatter_into(const array& totals, int dim, const array& indices, const array& updates) {
  constexpr index_t parts = on_gpu ? 64 : 4;
  const indexed_rows rows(totals, dim, indices);
  const row_runs runs(rows.sizes.outer * parts, rows.sizes.inner);
  totals.space().for_each(runs.size(), runs.cost() * rows.count / parts,
                          scatter_kernel<T>{runs, parts, rows, updates.values<T>(), totals.values<accumulator_t<T>>()});
}

template <class = void>
variable take_variable(const char* operation, const variable& x, int dim, const array& indices) {
  const operation_span span(x, operation);
  check_same_mesh(operation, x, indices);
  return recorded(taken(operation, x, dim, indices), {source_of(x)}, [=, form = form_of(x)](pullback& back) {
    const array dx = zero_filled(operation, form.ranks, accumulator_of(form.type),
                                 {form.placed.splits, indices.placed.split_axes()}, form.shape);
    with_floating(form.type, [&]<class T>(T /*type*/) { scatter_into<T>(dx, dim, indices, back.take()); });
    back.give(0, dx);
  });
}
GSHARD_DETAIL_COMPILED(take_variable<>)

template <class T>
variable scatter_variable(variable& x, int dim, const array& indices, const variable& updates) {
  static constexpr const char* operation = "scatter_add";
  const operation_span span(x, operation);
  check_same_mesh(operation, x, indices);
  check_same_mesh(operation, x, updates);
  if (updates.shape != spliced(x.shape, dim, indices.shape)) {
    fail(error_kind::shape, operation, ": indices of ", indices.shape, " into dimension ", dim, " of ", x.shape,
         " need updates of ", spliced(x.shape, dim, indices.shape), ", not ", updates.shape);
  }
  const std::array sources{source_of(x), source_of(updates)};
  const layout placed{x.placed.splits, x.placed.partial | indices.placed.split_axes()};
  const array addends =
      reshard(operation, updates, {spliced(x.placed.splits, dim, indices.placed.splits), x.placed.partial});
  array totals =
      writable(operation, converted(operation, reshard(operation, std::move(x), placed), dtype_of<accumulator_t<T>>));
  scatter_into<T>(totals, dim, indices, addends);
  return recorded(converted(operation, std::move(totals), dtype_of<T>), sources, [dim, indices](pullback& back) {
    const array dy = back.take();
    if (back.wants(1)) back.give(1, taken(operation, dy, dim, indices));
    back.give(0, dy);
  });
}
GSHARD_DETAIL_COMPILED_NUMBERS(scatter_variable)

template <class X, class Indices>
constexpr auto check_indices() {
  constexpr bool integers =
      same_mesh<X, Indices> && std::signed_integral<element_of<Indices>> && !partial_tensor<Indices>;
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

}  // namespace detail

/// Picks entries along `Dim`, which the indices' dimensions replace. An index out of range gives zeros. It does not
/// communicate: a split `Dim` gives a partial.
template <int Dim, tensor X, tensor Indices>
[[nodiscard]] auto take(const X& x, const Indices& indices) {
  using namespace detail;
  if constexpr (check_indices<X, Indices>()) {
    constexpr int dim = dim_index<X, Dim>;
    constexpr layout placed = taken_layout(layout_of<X>, dim, layout_of<Indices>);
    return access::make<tensor_for<element_of<X>, mesh_of<X>, placed>>(
        take_variable("take", access::get("take", x), dim, access::get("take", cast<index_t>(indices))));
  } else {
    return x;
  }
}

/// Adds `updates`, which have the shape of `take<Dim>(x, indices)`, to the entries that the indices name, in their
/// order. An index out of range adds nothing. It does not communicate: split indices give a partial.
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
