#pragma once

#include <utility>

#include "gshard/ops/halo.hpp"
#include "gshard/ops/impl/halo.hpp"

namespace gshard::detail {

/// Calls use(route, window) for shards of x that are `extended` along `dim`.
template <class Use>
void with_margins(const array& x, array extended, int dim, index_t before, index_t after, const Use& use) {
  const auto wanted = [&](int rank) {
    box part = x.box_of(rank);
    if (part.shape[dim] > 0) part.set(dim, {part.offset[dim] - before, before + part.shape[dim] + after});
    return part;
  };
  extended.local.offset[dim] = x.local.offset[dim] - before;
  use(halo_exchange_plan{"halo_exchange", x.placed[dim].set(), (hasher() << dim << before << after).value(), wanted},
      extended);
}

GSHARD_DETAIL_INLINE variable halo_variable(const variable& x, int dim, index_t before, index_t after) {
  static constexpr const char* operation = "halo_exchange";
  const operation_span span(x, operation);
  check_margins(operation, before, after);
  const index_t width = before + x.box_of(x.ranks->mesh().rank_at(0)).shape[dim] + after;
  check_shape(operation, {width, x.ranks->mesh().size(x.placed[dim].set())});
  array result = zero_filled(operation, x.ranks, x.type, x.placed, per_shard_shape(x, dim, width));
  with_margins(x, result, dim, before, after,
               [&](const halo_exchange_plan& route, const array& window) { route.fetch(x, window); });
  return recorded(std::move(result), {source_of(x)}, [=, form = form_of(x)](pullback& back) {
    const array dx = zero_filled(operation, form.ranks, accumulator_of(form.type), form.placed.summed(), form.shape);
    with_margins(dx, converted(operation, back.take(), dx.type), dim, before, after,
                 [&](const halo_exchange_plan& route, const array& window) { route.add_back(window, dx); });
    back.give(0, dx);
  });
}

}  // namespace gshard::detail
