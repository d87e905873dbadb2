#pragma once

#include <cstddef>
#include <utility>

#include "gshard/core/impl/reshard.hpp"
#include "gshard/ops/impl/row_statistic.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE array fold_over_shards(const char* operation, const array& x, int dim, dtype type, reduce_op op,
                                            function_ref<void(around_dim, std::byte*)> fold_shard) {
  array result = statistic_like(operation, x, dim, type);
  fold_shard(around_dim::of(x.local.shape, dim), result.storage.get());
  return all_reduced(operation, std::move(result), x.placed[dim].set(), op);
}

GSHARD_DETAIL_INLINE array row_statistic(const char* operation, const array& x, int dim, reduce_op op) {
  return fold_over_shards(operation, x, dim, accumulator_of(x.type), op, [&](around_dim sizes, std::byte* out) {
    with_floating(x.type, [&]<class T>(T /*type*/) {
      (op == reduce_op::sum ? fold<add_op, T> : fold<maximum_op, T>)(x.space(), sizes, x.values<T>(),
                                                                     as<accumulator_t<T>>(out));
    });
  });
}

}  // namespace gshard::detail
