#pragma once

#include <cstddef>

#include "gshard/backend/fold.hpp"
#include "gshard/core/array.hpp"

namespace gshard::detail {

/// Room for one value for each line of x along a dimension.
inline array statistic_like(const char* operation, const array& x, int dim, dtype type) {
  return uninitialized_like(operation, x, type, x.placed.with_whole_dim(dim), with_size(x.shape, dim, 1));
}

/// Folds a dimension of an array with the form of `x` to size 1, over all its shards. `fold_shard` does this rank's
/// part.
array fold_over_shards(const char* operation, const array& x, int dim, dtype type, reduce_op op,
                       function_ref<void(around_dim, std::byte*)> fold_shard);

/// The sums of what a row source gives.
template <class A, class Source>
array sum_dimension(const char* operation, const array& x, int dim, const Source& source) {
  return fold_over_shards(operation, x, dim, dtype_of<A>, reduce_op::sum, [&](around_dim sizes, std::byte* out) {
    fold_source<add_op>(x.space(), sizes, source, as<A>(out));
  });
}

/// The sums or the maxima of a floating-point array, as accumulators.
array row_statistic(const char* operation, const array& x, int dim, reduce_op op);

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
