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
  std::shared_ptr<const slot_table> table;
  axis_list expert_split;
  axis_set across = 0;           // split both groups and experts, so tokens travel along them
  axis_set replicas = 0;         // split only the experts, so each rank picks its tokens out of its own replica
  interval experts;              // this rank's
  std::vector<index_t> offsets;  // of each local expert's incoming rows, and then their total
  buffer starts;                 // int64 [G, E]: the outgoing row of slot 0, or -1 for experts of other replicas
  interval padded_experts;       // with no `starts`, these have all their slots in the outgoing rows, used or not
  index_t outgoing_rows = 0;
  std::vector<row_stretch> outgoing;
  std::vector<row_stretch> incoming;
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
  return download<index_t>(theirs, theirs.local.size());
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

/// Only slots in use travel, so this reads their counts on the host. Returns the incoming counts.
inline std::vector<index_t> plan_used_slots(itinerary& trip, std::span<const row_stretch> experts_of_members) {
  const array& used_slots = trip.table->used;
  const std::vector<index_t> used = download<index_t>(used_slots, used_slots.local.size());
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
  trip.starts = used_slots.space().upload<index_t>("moe::dispatch", starts);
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
  trip.padded_experts = {first, last - first};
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

template <class = void>
std::shared_ptr<const itinerary> plan_trip(const std::shared_ptr<const slot_table>& table, axis_list expert_split) {
  context& ranks = *table->slots.ranks;
  const index_t experts = table->router.experts;
  auto trip = std::make_shared<itinerary>();
  trip->table = table;
  trip->serial = ranks.traffic().total().calls;
  trip->expert_split = expert_split;
  trip->axes = expert_split.set() | table->slots.placed[0].set();
  trip->across = expert_split.set() & table->slots.placed[0].set();
  trip->replicas = expert_split.set() & ~trip->across;
  trip->experts = ranks.mesh().interval_of(ranks.rank(), expert_split, experts);

  const group& members = ranks.group_along(trip->across);
  std::vector<row_stretch> experts_of_members;
  experts_of_members.reserve(members.ranks.size());
  for (int member = 0; member < members.size(); ++member) {
    experts_of_members.push_back({member, ranks.mesh().interval_of(members.rank(member), expert_split, experts)});
  }
  // Counts are free to read on the CPU. A GPU would have to be waited for, which only dropless routing is worth.
  const bool padded = !host_reads_tensors && table->router.capacity < table->tokens();
  order_incoming(*trip, (padded ? plan_all_slots : plan_used_slots)(*trip, experts_of_members), members.size());
  return trip;
}
GSHARD_COMPILED(plan_trip<>)

/// Finds an assignment's outgoing row.
struct row_finder {
  index_t per_group;  // assignments
  index_t experts;
  const index_t* choices;
  const index_t* slots;
  const index_t* starts;
  interval padded_experts;
  index_t groups;
  index_t capacity;

  explicit row_finder(const itinerary& trip)
      : per_group(trip.table->tokens() * trip.table->k()),
        experts(trip.table->router.experts),
        choices(trip.table->router.choices.values<index_t>()),
        slots(trip.table->slots.values<index_t>()),
        starts(as<index_t>(trip.starts.get())),
        padded_experts(trip.padded_experts),
        groups(trip.table->slots.local.shape[0]),
        capacity(trip.table->router.capacity) {}

  /// -1 if this rank does not send it.
  GSHARD_FUNCTION index_t operator()(index_t assignment) const {
    if (slots[assignment] < 0) return -1;
    const index_t group = assignment / per_group;
    if (starts == nullptr) {
      const index_t expert = choices[assignment] - padded_experts.offset;
      return expert < 0 || expert >= padded_experts.size ? -1
                                                         : (expert * groups + group) * capacity + slots[assignment];
    }
    const index_t start = starts[group * experts + choices[assignment]];
    return start < 0 ? -1 : start + slots[assignment];
  }
};

/// Sends the rows out to their experts, or back from them.
inline array travel(const char* operation, array rows, const itinerary& trip, bool outward) {
  if (!rows.ranks->spans_ranks(trip.across)) return rows;
  const index_t count = outward ? trip.offsets.back() : trip.outgoing_rows;
  array arrived = uninitialized(operation, rows.ranks, rows.type, rows.placed, with_size(rows.shape, 0, count));
  // Padded rows may span experts of other replicas, from which nothing comes back.
  if (!outward && !trip.starts && rows.ranks->spans_ranks(trip.replicas)) clear(rows.space(), arrived.data());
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
