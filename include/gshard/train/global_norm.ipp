#pragma once

#include <cstddef>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "gshard/backend/fold.hpp"
#include "gshard/core/impl/reshard.hpp"
#include "gshard/core/stages.hpp"
#include "gshard/ops/impl/broadcast.hpp"
#include "gshard/ops/impl/math_functors.hpp"
#include "gshard/train/global_norm.hpp"

namespace gshard::detail {

struct add_weighted_op {
  double weight;

  GSHARD_FUNCTION double operator()(double total, double addend) const { return total + weight * addend; }
};

struct spoil_on_fault_kernel {
  const bad_input* fault;
  double* total;

  GSHARD_FUNCTION void operator()(index_t /*item*/) const {
    if (fault->operation != nullptr) *total = std::numeric_limits<double>::quiet_NaN();
  }
};

GSHARD_DETAIL_INLINE array total_of_squares(const char* operation, const context_ptr& ranks,
                                            std::span<const variable> arrays, bool heeds_faults) {
  array total = zero_filled(operation, ranks, dtype::f64, {}, {});
  if (const buffer& fault = ranks->space().first_bad_input; heeds_faults && fault)
    ranks->space().for_each(1, 1, spoil_on_fault_kernel{as<bad_input>(fault.get()), total.values<double>()});
  const grid& mesh = ranks->mesh();
  for (const variable& x : arrays) {
    const axis_set distinct = x.placed.split_axes() | (x.stage ? only(x.stage.axis) : 0);
    // A replica counts for nothing, unless it is not finite.
    const add_weighted_op add{mesh.is_first_along(ranks->rank(), ~distinct) ? 1.0 : 0.0};
    const scratch own(x.space(), operation, dtype::f64, {});
    with_floating(x.type, [&]<class T>(T /*type*/) {
      sum_squares(x.space(), x.local.size(), x.values<const T>(), as<double>(own.data.data));
    });
    map<double, double, double>(x.space(), add, total.data(), total.data(), own.data);
  }
  return all_reduced(operation, std::move(total), mesh.all_axes(), reduce_op::sum);
}

struct norm_gradient {
  template <class A>
  GSHARD_FUNCTION A operator()(A x, A dy, A norm) const {
    return norm == 0 ? 0 : dy * x / norm;
  }
};

GSHARD_DETAIL_INLINE variable norm_of_leaves(const leaves& tree, dtype type) {
  static constexpr const char* operation = "global_norm";
  const operation_span span(*ranks_of(operation, tree), operation);
  check_stages_agree(tree);
  std::vector<variable> weights;
  std::vector<value_id> sources;
  for (const leaf& part : tree) {
    if (part.in_buffer || !is_floating(part.value->type) || part.value->absent == absence::gradient_of_frozen) continue;
    if (part.value->absent == absence::other_stage) continue;
    weights.emplace_back(reshard(operation, values_of(operation, part), part.value->placed.summed())).stage =
        part.value->stage;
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

}  // namespace gshard::detail
