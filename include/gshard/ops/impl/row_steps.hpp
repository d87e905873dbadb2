#pragma once

// Softmax, norms and losses are each a few steps along one dimension: statistics, and then an output that uses them.
// Where a row is whole on the rank, one team takes it through all its steps, and so reads it from memory once.
// Otherwise each step is a pass of its own, and each statistic an all-reduce.

#include <algorithm>
#include <concepts>
#include <cstddef>

#include "gshard/ops/impl/row_statistic.hpp"

namespace gshard::detail {

/// A statistic as a row source, for the rows that `rows_around` gives.
template <class A>
struct statistic_rows {
  const A* values;
  around_dim sizes;

  GSHARD_FUNCTION pack<A> operator()(index_t row, index_t column, index_t count) const {
    if (sizes.inner == 1) return uniform_pack(values[row]);
    return load(values + row / sizes.length * sizes.inner + column, count);
  }
};

/// out = finish(the fold of the source). `Op` is `add_op` or `maximum_op`. A step with a null `out` is left out.
template <class Op, class Total, class Result, class Source, class Finish>
struct statistic_step {
  Source source;
  Finish finish;
  Result* out;

  GSHARD_FUNCTION void operator()(index_t row, index_t length, const row_team& team) const {
    if (out == nullptr) return;
    const Total total = fold_row<Op, Total>(team, source, row, 0, length);
    if (team.leads()) out[row] = static_cast<Result>(finish(total));
    team.barrier();
  }

  struct finish_kernel {
    Finish finish;
    const Total* totals;
    Result* out;

    GSHARD_FUNCTION void operator()(index_t i) const { out[i] = static_cast<Result>(finish(totals[i])); }
  };

  void run_alone(const char* operation, const array& x, int dim) const {
    if (out == nullptr) return;
    const array totals = fold_over_shards(
        operation, x, dim, dtype_of<Total>, std::same_as<Op, add_op> ? reduce_op::sum : reduce_op::max,
        [&](around_dim sizes, std::byte* to) { fold_source<Op>(x.space(), sizes, source, as<Total>(to)); });
    x.space().for_each(totals.local.size(), 1, finish_kernel{finish, totals.values<Total>(), out});
  }
};

/// `out` is from `statistic_like`, and holds `Result`s.
template <class Op, class Total, class Result = Total, class Source, class Finish = identity_op>
statistic_step<Op, Total, Result, Source, Finish> folding(const Source& source, const array& out, Finish finish = {}) {
  return {source, finish, out.values<Result>()};
}

/// It may write over an array that the source reads at the same position.
template <class T, class Source>
struct output_step {
  Source source;
  T* out;

  GSHARD_FUNCTION void operator()(index_t row, index_t length, const row_team& team) const {
    if (out != nullptr) write_run(source, row, team.first(), length, team.step(), out + row * length);
  }

  void run_alone(const char* /*operation*/, const array& x, int dim) const {
    if (out == nullptr) return;
    const around_dim sizes = around_dim::of(x.local.shape, dim);
    if (sizes.inner == 1) return write_rows(x.space(), sizes.outer, sizes.length, source, out);
    write_rows(x.space(), sizes.outer * sizes.length, sizes.inner, source, out);
  }
};

template <class T, class Source>
output_step<T, Source> writing(const Source& source, const array& out) {
  return {source, out.values<T>()};
}

template <class First, class Second, class Third>
struct row_steps_kernel {
  index_t rows;
  index_t together;
  index_t length;
  First first;
  Second second;
  Third third;

  GSHARD_FUNCTION void operator()(index_t item, const row_team& team) const {
    const index_t stop = std::min((item + 1) * together, rows);
    for (index_t row = item * together; row < stop; ++row) first(row, length, team);
    for (index_t row = item * together; row < stop; ++row) second(row, length, team);
    for (index_t row = item * together; row < stop; ++row) third(row, length, team);
  }
};

struct no_step {
  GSHARD_FUNCTION void operator()(index_t /*row*/, index_t /*length*/, const row_team& /*team*/) const {}
  void run_alone(const char* /*operation*/, const array& /*x*/, int /*dim*/) const {}
};

/// Runs the steps in order, along a dimension of arrays that have the form of x.
template <class First, class Second, class Third = no_step>
void run_row_steps(const char* operation, const array& x, int dim, const First& first, const Second& second,
                   const Third& third = {}) {
  const around_dim sizes = around_dim::of(x.local.shape, dim);
  if (sizes.inner == 1 && sizes.length <= longest_team_row && !x.ranks->spans_ranks(x.placed[dim].set())) {
    // A short row's steps would wait for each other, so a CPU takes as many rows as its first cache holds.
    const index_t together = on_gpu ? 1 : std::max<index_t>(2048 / std::max<index_t>(sizes.length, 1), 1);
    return for_teams(x.space(),
                     {ceil_div(sizes.outer, together), std::min(together, sizes.outer) * sizes.length,
                      x.space().team_size(sizes.length)},
                     row_steps_kernel<First, Second, Third>{sizes.outer, together, sizes.length, first, second, third});
  }
  first.run_alone(operation, x, dim);
  second.run_alone(operation, x, dim);
  third.run_alone(operation, x, dim);
}

}  // namespace gshard::detail
