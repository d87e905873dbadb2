#pragma once

#include <utility>

#include "gshard/backend/fold.hpp"
#include "gshard/core/reshard.hpp"

namespace gshard::detail {

/// Folds a dimension to size 1 over all its shards. The source gives the values, of an array with the form of `x`.
template <class Op, class A, class Source>
array fold_dimension(const char* operation, const array& x, int dim, const Source& source) {
  array result =
      uninitialized(operation, x.ranks, dtype_of<A>, x.placed.with_whole_dim(dim), with_size(x.shape, dim, 1));
  const around_dim sizes = around_dim::of(x.local.shape, dim);
  fold_source<Op>(x.space(), sizes, sizes.inner == 1, source, result.values<A>());
  return all_reduced(operation, std::move(result), x.placed[dim].set(),
                     std::same_as<Op, add_op> ? reduce_op::sum : reduce_op::max);
}

template <class Op, class T>
array row_statistic(const char* operation, const array& x, int dim) {
  return fold_dimension<Op, accumulator_t<T>>(operation, x, dim,
                                              rows_around(around_dim::of(x.local.shape, dim), x.values<const T>()));
}

/// A shard as a matrix whose rows lie along its last dimension.
template <class T>
stored_rows<T> rows_of(const array& x) {
  return {x.values<T>(), x.local.shape.back()};
}

template <class T, class Source>
void write_rows(const array& out, const Source& source) {
  write_rows(out.space(), product(out.local.shape, 0, out.shape.size() - 1), out.local.shape.back(), source,
             out.values<T>());
}

}  // namespace gshard::detail
