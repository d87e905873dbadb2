#pragma once

#include <cstddef>
#include <utility>

#include "gshard/backend/fold.hpp"
#include "gshard/core/impl/reshard.hpp"
#include "gshard/ops/cumsum.hpp"

namespace gshard::detail {

template <class T>
struct cumsum_kernel {
  using A = long_sum_t<T>;

  around_dim sizes;
  row_runs columns;
  const accumulator_t<T>* shard_totals;  // [outer, shards, inner]
  index_t shards;
  interval earlier_shards;
  bool reversed;
  const T* in;
  T* out;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [row, column, count] = columns.at(item);
    pack<A> totals{};
    const auto add = [&, width = count](const auto* values, T* results) {
      for (index_t i = 0; i < width; ++i) {
        A& total = totals[static_cast<std::size_t>(i)];
        total = add_op{}(total, convert<A>(values[i]));
        if (results != nullptr) results[i] = convert<T>(total);
      }
    };
    for (index_t shard = earlier_shards.offset; shard < earlier_shards.offset + earlier_shards.size; ++shard) {
      add(shard_totals + (row * shards + shard) * sizes.inner + column, nullptr);
    }
    for (index_t i = 0; i < sizes.length; ++i) {
      const index_t at = (row * sizes.length + (reversed ? sizes.length - 1 - i : i)) * sizes.inner + column;
      add(in + at, out + at);
    }
  }
};

template <class T>
array cumulative_sum(const array& x, int dim, bool reversed) {
  using A = accumulator_t<T>;
  const around_dim sizes = around_dim::of(x.local.shape, dim);
  const grid& mesh = x.ranks->mesh();
  array totals;
  if (x.ranks->spans_ranks(x.placed[dim].set())) {
    totals = uninitialized_like("cumsum", x, dtype_of<A>, x.placed, per_shard_shape(x, dim, 1));
    fold<add_op>(x.space(), sizes, x.values<const T>(), totals.values<A>());
    totals = gathered_along("cumsum", std::move(totals), dim);
  }
  array result = uninitialized_like("cumsum", x, x.type);
  const row_runs columns(sizes.outer, sizes.inner, pack_length);
  const index_t shards = mesh.size(x.placed[dim].set());
  const index_t own = mesh.shard_index(x.ranks->rank(), x.placed[dim]);
  const interval earlier = reversed ? interval{own + 1, shards - own - 1} : interval{0, own};
  x.space().for_each(columns.size(), columns.cost() * sizes.length,
                     cumsum_kernel<T>{sizes, columns, totals.values<A>(), shards, earlier, reversed, x.values<T>(),
                                      result.values<T>()});
  return result;
}

template <class T>
variable cumsum_variable(const variable& x, int dim) {
  const operation_span span(x, "cumsum");
  return recorded(cumulative_sum<T>(x, dim, false), {source_of(x)},
                  [dim](pullback& back) { back.give(0, cumulative_sum<T>(back.take(), dim, true)); });
}

}  // namespace gshard::detail
