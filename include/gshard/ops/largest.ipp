#pragma once

#include <algorithm>
#include <concepts>
#include <utility>

#include "gshard/backend/teams.hpp"
#include "gshard/core/impl/reshard.hpp"
#include "gshard/ops/impl/largest.hpp"
#include "gshard/ops/largest.hpp"

namespace gshard::detail {

/// Finds each row's k best, best first. A row that has fewer is padded with the index -1. Each member of a team sorts
/// out the best of its own elements, and the team then merges those lists.
template <class T>
struct largest_kernel {
  using A = accumulator_t<T>;

  /// Turns the order round if the smallest are wanted, with no overflow. It is its own inverse.
  [[nodiscard]] GSHARD_FUNCTION static A oriented(A value, extreme wanted) {
    if constexpr (std::floating_point<A>) {
      return wanted == extreme::largest ? value : -value;
    } else {
      return wanted == extreme::largest ? value : ~value;
    }
  }

  struct entry {
    A value;  // oriented
    index_t index;

    /// NaN beats any number, as in NumPy. A tie goes to the larger of `ties`, if there are any, by index, and then to
    /// the lower index.
    [[nodiscard]] GSHARD_FUNCTION bool beats(const entry& other, const A* ties) const {
      if (index < 0 || other.index < 0) return index > other.index;
      if (is_nan(value) != is_nan(other.value)) return is_nan(value);
      if (!is_nan(value) && value != other.value) return value > other.value;
      if (ties != nullptr && ties[index] > ties[other.index]) return true;
      return index < other.index && (ties == nullptr || !(ties[index] < ties[other.index]));
    }
  };

  struct better_op {
    const A* ties;

    GSHARD_FUNCTION entry operator()(const entry& a, const entry& b) const { return b.beats(a, ties) ? b : a; }
  };

  /// A list of entries, which is a heap with its worst on top until it is sorted.
  struct heap {
    T* values;
    index_t* indices;
    index_t stride;
    const A* tie_breaks;
    extreme wanted;

    [[nodiscard]] GSHARD_FUNCTION entry at(index_t i) const {
      return {oriented(widened(values[i * stride]), wanted), indices[i * stride]};
    }
    GSHARD_FUNCTION void put(index_t i, const entry& e) const {
      values[i * stride] = convert<T>(oriented(e.value, wanted));
      indices[i * stride] = e.index;
    }
    GSHARD_FUNCTION void replace_top(const entry& e, index_t size) const {
      index_t hole = 0;
      for (index_t child = 1; child < size; hole = child, child = 2 * hole + 1) {
        if (child + 1 < size && at(child).beats(at(child + 1), tie_breaks)) ++child;
        if (!e.beats(at(child), tie_breaks)) break;
        put(hole, at(child));
      }
      put(hole, e);
    }
  };

  around_dim sizes;
  index_t k;
  extreme wanted;
  const T* in;
  const index_t* in_indices;  // null when they count up from `first_index`
  index_t first_index;
  stored_rows<A> tie_breaks;  // a row for each work item, or none
  T* values;
  index_t* indices;
  index_t kept;  // by each member of a team, in lists [work item, kept, member]
  T* own_values;
  index_t* own_indices;

  GSHARD_FUNCTION void sort_out(const heap& best, index_t size, index_t first, const row_team& team) const {
    for (index_t i = 0; i < size; ++i) best.put(i, {0, -1});
    entry worst{0, -1};
    for (index_t i = team.rank(); i < sizes.length; i += team.size()) {
      const index_t at = first + i * sizes.inner;
      const A value = oriented(widened(in[at]), wanted);
      if (value < worst.value && worst.index >= 0) continue;  // as nearly all are
      const entry next{value, in_indices != nullptr ? in_indices[at] : first_index + i};
      if (!next.beats(worst, best.tie_breaks)) continue;
      best.replace_top(next, size);
      worst = best.at(0);
    }
    while (--size > 0) {
      const entry last = best.at(size);
      best.put(size, best.at(0));
      best.replace_top(last, size);
    }
  }

  GSHARD_FUNCTION void operator()(index_t item, const row_team& team) const {
    const index_t row = item / sizes.inner;
    const index_t column = item % sizes.inner;
    const index_t first = row * sizes.length * sizes.inner + column;
    const A* const ties = tie_breaks.data + item * tie_breaks.width;
    const heap best{values + row * k * sizes.inner + column, indices + row * k * sizes.inner + column, sizes.inner,
                    ties, wanted};
    if (team.size() == 1) return sort_out(best, k, first, team);
    const index_t place = item * kept * team.size() + team.rank();
    const heap own{own_values + place, own_indices + place, team.size(), ties, wanted};
    sort_out(own, kept, first, team);
    for (index_t i = 0, taken = 0; i < k; ++i) {
      const entry offered = taken < kept ? own.at(taken) : entry{0, -1};
      const entry winner = team.combined(better_op{ties}, offered);
      if (winner.index == offered.index) ++taken;
      if (team.leads()) best.put(i, winner);
    }
  }
};

template <class T>
ranked<array, array> largest_per_shard(const char* operation, const array& x, const index_t* indices, int dim,
                                       index_t k, stored_rows<accumulator_t<T>> tie_breaks, extreme wanted) {
  ranked<array, array> best{uninitialized_like(operation, x, x.type, x.placed, per_shard_shape(x, dim, k)), {}};
  best.indices = uninitialized_like(operation, best.values, dtype::i64);
  executor& space = x.space();
  const around_dim sizes = around_dim::of(x.local.shape, dim);
  const index_t rows = k == 0 ? 0 : sizes.outer * sizes.inner;
  // Along another dimension than the last, it is lone threads that read neighbours, if there are enough to fill a GPU.
  const int team_size = sizes.inner > 1 && rows >= 32768 ? 1 : space.team_size(sizes.length);
  const index_t kept = std::clamp<index_t>(ceil_div(sizes.length, team_size), 1, std::max<index_t>(k, 1));
  const auto lists = [&](dtype type) {
    return team_size == 1 ? scratch() : scratch(space, operation, type, {rows, kept, team_size});
  };
  const scratch own_values = lists(x.type);
  const scratch own_indices = lists(dtype::i64);
  for_teams(space, {rows, sizes.length, team_size},
            largest_kernel<T>{sizes, k, wanted, x.values<T>(), indices, x.local.offset[dim], tie_breaks,
                              best.values.template values<T>(), best.indices.template values<index_t>(), kept,
                              as<T>(own_values.data.data), as<index_t>(own_indices.data.data)});
  return best;
}

template <class T>
ranked<array, array> find_largest(const char* operation, const array& x, int dim, index_t k, extreme wanted) {
  if (k < 0 || k > x.shape[dim]) {
    fail(error_kind::shape, operation, ": cannot take ", k, " from dimension ", dim, " of ", x.shape);
  }
  auto [values, indices] = largest_per_shard<T>(operation, x, nullptr, dim, k, {}, wanted);
  values = gathered_along(operation, std::move(values), dim);
  indices = gathered_along(operation, std::move(indices), dim);
  if (values.shape[dim] == k) return {values, indices};
  return largest_per_shard<T>(operation, values, indices.template values<index_t>(), dim, k, {}, wanted);
}

/// Puts each of the k values back where it was found, if that is on this rank.
template <class T>
struct put_back_kernel {
  around_dim sizes;  // of the operand's shard
  index_t k;
  index_t first_index;
  const T* values;
  const index_t* indices;
  T* out;

  GSHARD_FUNCTION void operator()(index_t at) const {
    const index_t index = indices[at] - first_index;
    if (index < 0 || index >= sizes.length) return;
    out[(at / sizes.inner / k * sizes.length + index) * sizes.inner + at % sizes.inner] = values[at];
  }
};

template <class T>
ranked<variable, array> largest_variable(const char* operation, const variable& x, int dim, index_t k, bool drops_dim,
                                         extreme wanted) {
  const operation_span span(x, operation);
  ranked<array, array> best = find_largest<T>(operation, x, dim, k, wanted);
  if (drops_dim) best = {squeezed(std::move(best.values), dim), squeezed(std::move(best.indices), dim)};
  const auto rule = [=, operand = form_of(x), indices = best.indices](pullback& back) {
    const array dy = back.take();
    const array dx = zeros_like(operation, operand);
    dx.space().for_each(dy.local.size(), 1,
                        put_back_kernel<T>{around_dim::of(dx.local.shape, dim), k, dx.local.offset[dim], dy.values<T>(),
                                           indices.template values<index_t>(), dx.values<T>()});
    back.give(0, dx);
  };
  return {recorded(std::move(best.values), {source_of(x)}, rule), std::move(best.indices)};
}

}  // namespace gshard::detail
