#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "gshard/nn/sample.hpp"
#include "gshard/ops/impl/broadcast.hpp"
#include "gshard/ops/impl/row_statistic.hpp"
#include "gshard/ops/impl/softmax.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE void check_sampling(const nn::sampling& how) {
  if (!(how.temperature >= 0) || std::isinf(how.temperature)) {
    fail(error_kind::invalid_argument, "nn::sample: the temperature is ", how.temperature,
         ", but must be finite and at least 0");
  }
  if (how.top_k < 0) fail(error_kind::invalid_argument, "nn::sample: top_k is ", how.top_k, ", but must be at least 0");
  if (!(how.top_p >= 0) || how.top_p > 1)
    fail(error_kind::invalid_argument, "nn::sample: top_p is ", how.top_p, ", but must be from 0 to 1");
}

/// Finds the lowest logit that each row keeps. It bisects on the bits of that logit, which is cheaper than sorting a
/// vocabulary. A row's largest logit is 0.
template <class A>
struct sampling_floor_kernel {
  using bits = std::conditional_t<sizeof(A) == 4, std::uint32_t, std::uint64_t>;

  stored_rows<A> logits;
  nn::sampling how;
  A* weights;
  A* floors;

  /// The sum of the weights, or of ones if they are null, of the logits from `floor` up.
  [[nodiscard]] GSHARD_FUNCTION double total_from(A floor, const A* row, const A* each, const row_team& team) const {
    const index_t whole = logits.width - logits.width % pack_length;
    pack<A> totals{};
    for (index_t at = team.first(); at < whole; at += team.step()) {
      totals = apply_to_packs([floor](A sum, A x, A weight) { return sum + choose(x >= floor, weight, A{0}); }, totals,
                              load_pack(row + at), each == nullptr ? uniform_pack<A>(1) : load_pack(each + at));
    }
    double total = fold_lanes(add_op{}, pack_of<double>(totals));
    for (index_t at = whole + team.rank(); at < logits.width; at += team.size()) {
      if (row[at] >= floor) total += each == nullptr ? 1 : each[at];
    }
    return team.combined(add_op{}, total);
  }

  /// The highest floor, from `lowest` up, with so much above it.
  [[nodiscard]] GSHARD_FUNCTION A floor_for(double wanted, A lowest, const A* row, const A* each,
                                            const row_team& team) const {
    bits near = 0;
    for (auto far = std::bit_cast<bits>(std::abs(lowest)); near < far;) {
      const bits middle = near + (far - near) / 2;
      if (total_from(-std::bit_cast<A>(middle), row, each, team) >= wanted) {
        far = middle;
      } else {
        near = middle + 1;
      }
    }
    return -std::bit_cast<A>(near);
  }

  GSHARD_FUNCTION void operator()(index_t item, const row_team& team) const {
    const A* row = logits.data + item * logits.width;
    A floor = -std::numeric_limits<A>::infinity();
    if (how.top_k > 0) floor = floor_for(static_cast<double>(how.top_k), floor, row, nullptr, team);
    if (how.top_p < 1) {
      A* each = weights + item * logits.width;
      for (index_t at = team.rank(); at < logits.width; at += team.size())
        each[at] = static_cast<A>(std::exp(row[at] / how.temperature));
      team.barrier();
      floor = floor_for(how.top_p * total_from(floor, row, each, team), floor, row, each, team);
    }
    if (team.leads()) floors[item] = floor;
  }
};

struct above_floor_op {
  template <class A>
  GSHARD_FUNCTION A operator()(A x, A floor) const {
    return choose(x < floor, -std::numeric_limits<A>::infinity(), x);
  }
};

template <class A>
array candidate_logits(array logits, const nn::sampling& how) {
  constexpr const char* operation = "nn::sample";
  const operation_span span(logits, operation);
  const layout placed = logits.placed;
  const int last = logits.shape.size() - 1;
  const array peaks = row_statistic(operation, logits, last, reduce_op::max);
  array lowered = map_arrays<shift_op, A, A, A>(operation, placed, {std::move(logits), peaks});
  if (how.top_k == 0 && how.top_p == 1) return lowered;
  const array floors = uninitialized_like(operation, peaks, peaks.type);
  {
    const array rows = reshard(operation, lowered, placed.with_whole_dim(last));
    const array weights = uninitialized_like(operation, rows, rows.type);
    for_teams(rows.space(), floors.local.size(), 8 * index_t{sizeof(A)} * rows.shape[last],
              sampling_floor_kernel<A>{rows_of<A>(rows), how, weights.values<A>(), floors.values<A>()});
  }
  return map_arrays<above_floor_op, A, A, A>(operation, placed, {std::move(lowered), floors});
}

}  // namespace gshard::detail
