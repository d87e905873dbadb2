#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "gshard/backend/copy.hpp"
#include "gshard/core/impl/reshard.hpp"
#include "gshard/ops/halo.hpp"

namespace gshard::detail {

/// Each rank wants a box of one tensor. The boxes may overlap, and reach past any number of shards.
struct halo_exchange_plan {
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
    for (std::size_t i = 0; i < places.size(); ++i)
      add_views(x.space(), places[i].data, places[i].data, received[i].data);
  }
};

}  // namespace gshard::detail
