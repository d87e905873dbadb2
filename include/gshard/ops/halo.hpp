#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "gshard/core/reshard.hpp"
#include "gshard/core/tensor.hpp"

namespace gshard {
namespace detail {

/// Each rank wants a box of one tensor. The boxes may overlap, and reach past any number of shards.
struct halo_route {
  const char* operation;
  axis_set axes;
  std::uint64_t arguments;  // a hash of what decides the boxes
  box_of_rank wanted;

  /// The parts of `window`, whose local box is in the coordinates of x, that each member owns.
  [[nodiscard]] std::vector<parcel> by_owner(const array& window, const array& x) const {
    const box mine = wanted(x.ranks->rank());
    return overlaps(window, x.ranks->group_along(axes), [&](int rank) { return overlap(mine, x.box_of(rank)); });
  }

  [[nodiscard]] std::vector<parcel> by_reader(const array& x) const {
    return overlaps(x, x.ranks->group_along(axes), wanted);
  }

  void send(const array& x, parcels sent, parcels received) const {
    if (!x.ranks->spans_ranks(axes)) {
      if (!sent.empty()) copy(x.space(), received.front().data, sent.front().data);
      return;
    }
    call c = call_for(collective::collective_permute, operation, axes, x, x.placed);
    c.arguments += arguments;
    x.ranks->all_to_all(collective::collective_permute, c, sent, received);
  }

  void fetch(const array& x, const array& window) const { send(x, by_reader(x), by_owner(window, x)); }

  /// Adds every rank's window to the shards that it was read from.
  void add_back(const array& window, const array& x) const {
    const std::vector<parcel> places = by_reader(x);
    std::vector<scratch> arrivals;
    std::vector<parcel> received;
    received.reserve(places.size());
    for (const parcel& p : places)
      received.push_back({p.member, arrivals.emplace_back(x.space(), operation, x.type, p.data.shape).data});
    send(x, by_owner(window, x), received);
    for (std::size_t i = 0; i < places.size(); ++i) {
      with_floating(x.type, [&]<class T>(T /*type*/) {
        map<T, T, T>(x.space(), add_op{}, places[i].data, places[i].data, received[i].data);
      });
    }
  }
};

/// Calls use(route, window) for shards of x that are `extended` along `dim`.
template <class Use>
void with_margins(const array& x, array extended, int dim, index_t before, index_t after, const Use& use) {
  const auto wanted = [&](int rank) {
    box part = x.box_of(rank);
    if (part.shape[dim] > 0) part.set(dim, {part.offset[dim] - before, before + part.shape[dim] + after});
    return part;
  };
  extended.local.offset[dim] = x.local.offset[dim] - before;
  use(halo_route{"halo_exchange", x.placed[dim].set(), (hasher() << dim << before << after).value(), wanted}, extended);
}

template <class = void>
variable halo_variable(const variable& x, int dim, index_t before, index_t after) {
  static constexpr const char* operation = "halo_exchange";
  const operation_span span(x, operation);
  check_margins(operation, before, after);
  const index_t width = before + x.box_of(x.ranks->mesh().rank_at(0)).shape[dim] + after;
  check_shape(operation, {width, x.ranks->mesh().size(x.placed[dim].set())});
  array result = zero_filled(operation, x.ranks, x.type, x.placed, per_shard_shape(x, dim, width));
  with_margins(x, result, dim, before, after,
               [&](const halo_route& route, const array& window) { route.fetch(x, window); });
  return recorded(std::move(result), {source_of(x)}, [=, form = form_of(x)](pullback& back) {
    const array dx = zero_filled(operation, form.ranks, accumulator_of(form.type), form.placed.summed(), form.shape);
    with_margins(dx, converted(operation, back.take(), dx.type), dim, before, after,
                 [&](const halo_route& route, const array& window) { route.add_back(window, dx); });
    back.give(0, dx);
  });
}
GSHARD_DETAIL_COMPILED(halo_variable<>)

}  // namespace detail

/// Widens each shard along `Dim` by the elements before and after it, by one collective-permute, so that a `local_map`
/// can read its neighbours. A rank's own i-th element is then at `before + i`. Every new shard is as long as the
/// longest, with zeros past the tensor's ends and after a short shard's halo. The halos may be wider than a shard.
template <int Dim, tensor X>
[[nodiscard]] X halo_exchange(const X& x, std::int64_t before, std::int64_t after) {
  using namespace detail;
  return access::make<X>(halo_variable(access::get("halo_exchange", x), dim_index<X, Dim>, before, after));
}

}  // namespace gshard
