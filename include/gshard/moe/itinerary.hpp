#pragma once

// Which rows a dispatch sends to whom. Combining sends them back the same way.

#include <memory>
#include <span>
#include <vector>

#include "gshard/moe/slots.hpp"
#include "gshard/ops/read.hpp"

namespace gshard::detail {

/// Consecutive rows, all for one expert, that go to or come from one member of the group.
struct row_stretch {
  int member = 0;
  interval rows;
};

/// Outgoing rows are ordered by expert, group and slot, member by member unless they are padded; incoming ones by
/// expert, member, group and slot.
struct itinerary : row_origin {
  std::shared_ptr<const slot_table> route;
  std::shared_ptr<const slot_table> table;  // the route, with its groups gathered along `gathered`
  axis_list expert_split;
  axis_set gathered = 0;         // split both groups and experts, but each rank is sent every token once instead
  axis_set across = 0;           // split both the table's groups and the experts, so rows travel along them
  axis_set replicas = 0;         // split only the experts, so each rank picks its tokens out of its own replica
  interval experts;              // this rank's
  std::vector<index_t> offsets;  // of each local expert's incoming rows, and then their total
  bool padded = false;           // every slot has a row, used or not
  array places;                  // int64 [G, S, K]: the outgoing row, or -1 if this rank does not send it
  index_t outgoing_rows = 0;
  std::vector<row_stretch> outgoing;
  std::vector<row_stretch> incoming;

  /// The incoming rows of some of this rank's experts, counted from its first.
  [[nodiscard]] interval rows_of(interval some) const {
    const index_t first = offsets[static_cast<std::size_t>(some.offset)];
    return {first, offsets[static_cast<std::size_t>(some.offset + some.size)] - first};
  }
};

inline const itinerary& itinerary_of(const array& rows) { return static_cast<const itinerary&>(*rows.origin); }

inline std::vector<parcel> parcels_for(std::span<const row_stretch> stretches, const view& rows) {
  std::vector<parcel> found;
  for (const auto& [member, range] : stretches) {
    const view data = rows.slice(0, range.offset, range.size);
    if (data.size() > 0) found.push_back({member, data});
  }
  return found;
}

/// What a dry run takes an expert to get from some groups: the choices are dealt out to the experts in turn, each group
/// going on where the last stopped, until the slots are full.
inline index_t even_load(const slot_table& table, const box& groups, index_t expert) {
  const index_t experts = table.router.experts;
  const index_t each = std::min(table.tokens() * table.k(), experts * std::min(table.router.capacity, table.tokens()));
  const auto before = [&](index_t group) { return ceil_div(std::max<index_t>(group * each - expert, 0), experts); };
  return before(groups.offset[0] + groups.shape[0]) - before(groups.offset[0]);
}

/// The slots in use, for each of this rank's groups and each expert.
inline std::vector<index_t> used_slots(const slot_table& table) {
  std::vector<index_t> used = download<index_t>(table.used, table.used.local.size());
  for (index_t at = 0; table.used.space().is_dry() && at < std::ssize(used); ++at) {
    const box group{{table.used.local.offset[0] + at / table.router.experts}, {1}};
    used[static_cast<std::size_t>(at)] = even_load(table, group, at % table.router.experts);
  }
  return used;
}

/// Tells each member how many rows its experts will get, and returns [members, local experts] counts.
inline std::vector<index_t> exchange_counts(const itinerary& trip, const std::vector<index_t>& counts,
                                            std::span<const row_stretch> experts_of_members) {
  const array& slots = trip.table->slots;
  const group& members = slots.ranks->group_along(trip.across);
  if (members.size() == 1) {
    return {counts.begin() + trip.experts.offset, counts.begin() + trip.experts.offset + trip.experts.size};
  }
  const buffer mine = slots.space().upload<index_t>("moe::dispatch", counts);
  const array theirs = uninitialized("moe::dispatch", slots.ranks, dtype::i64, layout::replicated(1),
                                     {members.size() * trip.experts.size});
  std::vector<row_stretch> sources;
  sources.reserve(members.ranks.size());
  for (int member = 0; member < members.size(); ++member) {
    sources.push_back({member, {member * trip.experts.size, trip.experts.size}});
  }
  const dims shape{std::ssize(counts)};
  slots.ranks->all_to_all(collective::all_to_all, {"all_to_all", "moe::dispatch", trip.across, dtype::i64, shape, 0},
                          parcels_for(experts_of_members, view::dense(mine.get(), dtype::i64, shape)),
                          parcels_for(sources, theirs.data()));
  if (!slots.space().is_dry()) return download<index_t>(theirs, theirs.local.size());
  std::vector<index_t> assumed;
  for (const int rank : members.ranks) {
    for (index_t i = 0; i < trip.experts.size; ++i) {
      assumed.push_back(even_load(*trip.table, trip.table->used.box_of(rank), trip.experts.offset + i));
    }
  }
  return assumed;
}

inline void order_incoming(itinerary& trip, const std::vector<index_t>& counts, int members) {
  trip.offsets = {0};
  trip.incoming.resize(counts.size());
  for (index_t expert = 0; expert < trip.experts.size; ++expert) {
    index_t row = trip.offsets.back();
    for (int member = 0; member < members; ++member) {
      const auto at = static_cast<std::size_t>(member * trip.experts.size + expert);
      trip.incoming[at] = {member, {row, counts[at]}};
      row += counts[at];
    }
    trip.offsets.push_back(row);
  }
}

struct place_kernel {
  index_t per_group;  // assignments
  index_t groups;
  index_t experts;
  index_t capacity;
  const index_t* choices;
  const index_t* slots;
  const index_t* starts;    // [G, E]: the outgoing row of slot 0, or -1 for experts of other replicas
  interval padded_experts;  // with no `starts`, these have all their slots in the outgoing rows
  index_t* places;

  [[nodiscard]] GSHARD_FUNCTION index_t start_of(index_t group, index_t expert) const {
    if (starts != nullptr) return starts[group * experts + expert];
    const index_t nth = expert - padded_experts.offset;
    return nth < 0 || nth >= padded_experts.size ? -1 : (nth * groups + group) * capacity;
  }

  GSHARD_FUNCTION void operator()(index_t at) const {
    const index_t start = slots[at] < 0 ? -1 : start_of(at / per_group, choices[at]);
    places[at] = start < 0 ? -1 : start + slots[at];
  }
};

template <class = void>
void place_rows(itinerary& trip, const buffer& starts, interval padded_experts) {
  const slot_table& table = *trip.table;
  trip.places = uninitialized_like("moe::dispatch", table.slots, dtype::i64);
  trip.places.space().for_each(
      trip.places.local.size(), 1,
      place_kernel{table.tokens() * table.k(), table.slots.local.shape[0], table.router.experts, table.router.capacity,
                   table.router.choices.values<index_t>(), table.slots.values<index_t>(), as<index_t>(starts.get()),
                   padded_experts, trip.places.values<index_t>()});
}
GSHARD_DETAIL_COMPILED(place_rows<>)

/// Only slots in use travel, so this reads their counts on the host. Returns the incoming counts.
inline std::vector<index_t> plan_used_slots(itinerary& trip, std::span<const row_stretch> experts_of_members) {
  const std::vector<index_t> used = used_slots(*trip.table);
  std::vector<index_t> starts(used.size(), -1);
  std::vector<index_t> counts(static_cast<std::size_t>(trip.table->router.experts));
  for (const auto& [member, theirs] : experts_of_members) {
    for (index_t expert = theirs.offset; expert < theirs.offset + theirs.size; ++expert) {
      index_t& rows = counts[static_cast<std::size_t>(expert)];
      for (auto at = static_cast<std::size_t>(expert); at < used.size(); at += counts.size()) {
        starts[at] = trip.outgoing_rows + rows;
        rows += used[at];
      }
      trip.outgoing.push_back({member, {trip.outgoing_rows, rows}});
      trip.outgoing_rows += rows;
    }
  }
  place_rows(trip, trip.table->used.space().upload<index_t>("moe::dispatch", starts), {});
  return exchange_counts(trip, counts, experts_of_members);
}

/// Every slot travels, so all sizes follow from the shapes and the host reads nothing. Returns the incoming counts.
inline std::vector<index_t> plan_all_slots(itinerary& trip, std::span<const row_stretch> experts_of_members) {
  const array& slots = trip.table->slots;
  const index_t capacity = trip.table->router.capacity;
  const index_t rows = slots.local.shape[0] * capacity;
  index_t first = trip.table->router.experts;
  index_t last = 0;
  for (const auto& [member, theirs] : experts_of_members) {
    first = std::min(first, theirs.offset);
    last = std::max(last, theirs.offset + theirs.size);
  }
  place_rows(trip, nullptr, {first, last - first});
  trip.outgoing_rows = (last - first) * rows;
  std::vector<index_t> counts;
  for (const auto& [member, theirs] : experts_of_members) {
    for (index_t i = 0; i < theirs.size; ++i)
      trip.outgoing.push_back({member, {(theirs.offset + i - first) * rows, rows}});
    const index_t groups = slots.box_of(slots.ranks->group_along(trip.across).rank(member)).shape[0];
    counts.insert(counts.end(), static_cast<std::size_t>(trip.experts.size), groups * capacity);
  }
  return counts;
}

/// Whether a token has more experts than there are ranks, so that sending it to each rank once moves fewer rows.
inline bool cheaper_to_gather(const slot_table& table, int members) {
  const auto slots = static_cast<double>(table.router.experts) * static_cast<double>(table.router.capacity);
  return members > 1 && table.k() > members && slots > static_cast<double>(table.tokens() * members);
}

inline array gathered_groups(const char* operation, const array& x, axis_set axes) {
  return reshard(operation, x, x.placed.without(axes));
}

/// With only the parts that a trip reads.
inline std::shared_ptr<const slot_table> gathered_table(const slot_table& route, axis_set axes) {
  const auto table = std::make_shared<slot_table>(route);
  for (array* part : {&table->router.choices, &table->slots, static_cast<array*>(&table->gates), &table->used}) {
    *part = gathered_groups("moe::dispatch", *part, axes);
  }
  return table;
}

template <class = void>
std::shared_ptr<const itinerary> plan_trip(const std::shared_ptr<const slot_table>& route, axis_list expert_split) {
  context& ranks = *route->slots.ranks;
  const index_t experts = route->router.experts;
  const axis_set both = expert_split.set() & route->slots.placed[0].set();
  auto trip = std::make_shared<itinerary>();
  trip->route = route;
  trip->serial = ranks.traffic().total().calls;
  trip->expert_split = expert_split;
  trip->axes = expert_split.set() | route->slots.placed[0].set();
  trip->gathered = cheaper_to_gather(*route, ranks.mesh().size(both)) ? both : 0;
  trip->table = trip->gathered == 0 ? route : gathered_table(*route, both);
  trip->across = both & ~trip->gathered;
  trip->replicas = expert_split.set() & ~trip->across;
  trip->experts = ranks.mesh().interval_of(ranks.rank(), expert_split, experts);

  const group& members = ranks.group_along(trip->across);
  std::vector<row_stretch> experts_of_members;
  experts_of_members.reserve(members.ranks.size());
  for (int member = 0; member < members.size(); ++member) {
    experts_of_members.push_back({member, ranks.mesh().interval_of(members.rank(member), expert_split, experts)});
  }
  // Counts are free to read on the CPU. A GPU would have to be waited for, which only dropless routing is worth.
  trip->padded = ranks.pads_slots && route->router.capacity < route->tokens();
  order_incoming(*trip, (trip->padded ? plan_all_slots : plan_used_slots)(*trip, experts_of_members), members.size());
  return trip;
}
GSHARD_DETAIL_COMPILED(plan_trip<>)

/// Sends the rows out to their experts, or back from them.
inline array travel(const char* operation, array rows, const itinerary& trip, bool outward) {
  if (!rows.ranks->spans_ranks(trip.across)) return rows;
  const index_t count = outward ? trip.offsets.back() : trip.outgoing_rows;
  array arrived = uninitialized(operation, rows.ranks, rows.type, rows.placed, with_size(rows.shape, 0, count));
  // Padded rows may span experts of other replicas, from which nothing comes back.
  if (!outward && trip.padded && rows.ranks->spans_ranks(trip.replicas)) clear(rows.space(), arrived.data());
  const array& slots = trip.table->slots;
  const call c{"all_to_all",
               operation,
               trip.across,
               rows.type,
               {slots.shape[0], slots.shape[1], rows.shape[1]},
               (hasher(outward ? 1 : 0) << rows.placed << trip.serial).value()};
  rows.ranks->all_to_all(collective::all_to_all, c, parcels_for(outward ? trip.outgoing : trip.incoming, rows.data()),
                         parcels_for(outward ? trip.incoming : trip.outgoing, arrived.data()));
  return arrived;
}

}  // namespace gshard::detail
