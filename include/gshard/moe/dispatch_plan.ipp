#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "gshard/backend/copy.hpp"
#include "gshard/backend/gemm.hpp"
#include "gshard/backend/teams.hpp"
#include "gshard/core/reshard.hpp"
#include "gshard/moe/dispatch_plan.hpp"
#include "gshard/moe/impl/row_exchange.hpp"
#include "gshard/ops/read.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE std::int64_t first_expert_of(const dispatch_plan& plan) { return plan.experts.offset; }

GSHARD_DETAIL_INLINE std::span<const std::int64_t> offsets_of(const dispatch_plan& plan) { return plan.offsets(); }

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
inline std::vector<index_t> exchange_counts(const dispatch_plan& plan, const std::vector<index_t>& counts,
                                            std::span<const row_stretch> experts_of_members) {
  const array& slots = plan.table->slots;
  const group& members = slots.ranks->group_along(plan.across);
  if (members.size() == 1) {
    return {counts.begin() + plan.experts.offset, counts.begin() + plan.experts.offset + plan.experts.size};
  }
  const buffer mine = slots.space().upload<index_t>("moe::dispatch", counts);
  const array theirs = uninitialized("moe::dispatch", slots.ranks, dtype::i64, layout::replicated(1),
                                     {members.size() * plan.experts.size});
  std::vector<row_stretch> sources;
  sources.reserve(members.ranks.size());
  for (int member = 0; member < members.size(); ++member) {
    sources.push_back({member, {member * plan.experts.size, plan.experts.size}});
  }
  const dims shape{std::ssize(counts)};
  slots.ranks->all_to_all(collective::all_to_all, {"all_to_all", "moe::dispatch", plan.across, dtype::i64, shape, 0},
                          parcels_for(experts_of_members, view::dense(mine.get(), dtype::i64, shape)),
                          parcels_for(sources, theirs.data()));
  if (!slots.space().is_dry()) return download<index_t>(theirs, theirs.local.size());
  std::vector<index_t> assumed;
  for (const int rank : members.ranks) {
    for (index_t i = 0; i < plan.experts.size; ++i) {
      assumed.push_back(even_load(*plan.table, plan.table->used.box_of(rank), plan.experts.offset + i));
    }
  }
  return assumed;
}

/// The chunks that one of a rank's experts is in. With more chunks than experts, it has several to itself.
inline interval chunks_of_expert(index_t expert, index_t experts, index_t chunks) {
  const index_t first = expert * chunks / experts;
  return {first, std::max<index_t>((expert + 1) * chunks / experts - first, 1)};
}

/// The rounding depends on the sum of the two `members`, so that chunks are even though each pair trades only a row.
inline interval even_part(interval all, index_t parts, index_t part, int members) {
  const auto start_of = [&](index_t nth) { return (nth * all.size + members % parts) / parts; };
  return {all.offset + start_of(part), start_of(part + 1) - start_of(part)};
}

inline void order_incoming(dispatch_plan& plan, const std::vector<index_t>& counts, const group& members) {
  plan.host_offsets = {0};
  index_t row = 0;
  for (index_t expert = 0; expert < plan.experts.size; ++expert) {
    const interval own = chunks_of_expert(expert, plan.experts.size, std::ssize(plan.chunks));
    for (index_t piece = 0; piece < own.size; ++piece) {
      expert_rows& chunk = plan.chunks[static_cast<std::size_t>(own.offset + piece)];
      if (chunk.experts.size++ == 0) chunk = {{expert, 1}, {row, 0}};
      for (int member = 0; member < members.size(); ++member) {
        const index_t all = counts[static_cast<std::size_t>(member * plan.experts.size + expert)];
        const index_t count = even_part({0, all}, own.size, piece, member + members.self).size;
        plan.incoming.push_back({member, {std::exchange(row, row + count), count}, own.offset + piece});
        chunk.rows.size += count;
      }
    }
    plan.host_offsets.push_back(row);
  }
  plan.incoming_rows = row;
  std::ranges::sort(plan.incoming, {}, [](const row_stretch& s) { return std::pair(s.member, s.rows.offset); });
}

/// Adds the rows for the n-th of a member's experts.
inline void add_outgoing(dispatch_plan& plan, const row_stretch& experts, index_t nth, interval rows) {
  const interval own = chunks_of_expert(nth, experts.rows.size, std::ssize(plan.chunks));
  const int self = plan.table->slots.ranks->group_along(plan.across).self;
  for (index_t piece = 0; piece < own.size; ++piece)
    plan.outgoing.push_back(
        {experts.member, even_part(rows, own.size, piece, experts.member + self), own.offset + piece});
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

inline void place_rows(dispatch_plan& plan, const buffer& starts, interval padded_experts) {
  const slot_table& table = *plan.table;
  plan.places = uninitialized_like("moe::dispatch", table.slots, dtype::i64);
  plan.places.space().for_each(
      plan.places.local.size(), 1,
      place_kernel{table.tokens() * table.k(), table.slots.local.shape[0], table.router.experts, table.router.capacity,
                   table.router.choices.values<index_t>(), table.slots.values<index_t>(), as<index_t>(starts.get()),
                   padded_experts, plan.places.values<index_t>()});
}

/// Only slots in use travel, so this reads their counts on the host. Returns the incoming counts.
inline std::vector<index_t> plan_used_slots(dispatch_plan& plan, std::span<const row_stretch> experts_of_members) {
  const std::vector<index_t> used = used_slots(*plan.table);
  std::vector<index_t> starts(used.size(), -1);
  std::vector<index_t> counts(static_cast<std::size_t>(plan.table->router.experts));
  for (const row_stretch& member : experts_of_members) {
    const interval theirs = member.rows;
    for (index_t expert = theirs.offset; expert < theirs.offset + theirs.size; ++expert) {
      index_t& rows = counts[static_cast<std::size_t>(expert)];
      for (auto at = static_cast<std::size_t>(expert); at < used.size(); at += counts.size()) {
        starts[at] = plan.outgoing_rows + rows;
        rows += used[at];
      }
      add_outgoing(plan, member, expert - theirs.offset, {plan.outgoing_rows, rows});
      plan.outgoing_rows += rows;
    }
  }
  place_rows(plan, plan.table->used.space().upload<index_t>("moe::dispatch", starts), {});
  return exchange_counts(plan, counts, experts_of_members);
}

/// Every slot travels, so all sizes follow from the shapes and the host reads nothing. Returns the incoming counts.
inline std::vector<index_t> plan_all_slots(dispatch_plan& plan, std::span<const row_stretch> experts_of_members) {
  const array& slots = plan.table->slots;
  const index_t capacity = plan.table->router.capacity;
  const index_t rows = slots.local.shape[0] * capacity;
  index_t first = plan.table->router.experts;
  index_t last = 0;
  for (const row_stretch& member : experts_of_members) {
    first = std::min(first, member.rows.offset);
    last = std::max(last, member.rows.offset + member.rows.size);
  }
  place_rows(plan, nullptr, {first, last - first});
  plan.outgoing_rows = (last - first) * rows;
  std::vector<index_t> counts;
  for (const row_stretch& member : experts_of_members) {
    for (index_t i = 0; i < member.rows.size; ++i)
      add_outgoing(plan, member, i, {(member.rows.offset + i - first) * rows, rows});
    const index_t groups = slots.box_of(slots.ranks->group_along(plan.across).rank(member.member)).shape[0];
    counts.insert(counts.end(), static_cast<std::size_t>(plan.experts.size), groups * capacity);
  }
  return counts;
}

/// One team adds up the slots in use, expert by expert.
struct row_starts_kernel {
  index_t groups;
  index_t experts;
  index_t rows;
  const index_t* used;
  index_t* starts;
  index_t* offsets;

  GSHARD_FUNCTION void operator()(index_t /*item*/, const row_team& team) const {
    const auto at = [this](index_t i) { return i % groups * experts + i / groups; };
    const index_t total = running_sums(
        team, groups * experts, index_t{0}, [&](index_t i) { return used[at(i)]; },
        [&](index_t i, index_t before, index_t /*own*/) { starts[at(i)] = before; });
    team.barrier();
    for (index_t e = team.rank(); e < experts; e += team.size()) offsets[e] = groups == 0 ? 0 : starts[e];
    if (!team.leads()) return;
    offsets[experts] = rows;
    offsets[experts + 1] = total;
  }
};

/// For a rank that has all the experts, so that no message needs a size.
inline void plan_on_device(dispatch_plan& plan) {
  const array& used = plan.table->used;
  const index_t rows = plan.table->slots.local.size();
  const array starts = uninitialized_like("moe::dispatch", used, dtype::i64);
  plan.device_offsets =
      uninitialized("moe::dispatch", used.ranks, dtype::i64, layout::replicated(1), {plan.experts.size + 2});
  for_teams(used.space(), 1, used.local.size(),
            row_starts_kernel{used.local.shape[0], plan.experts.size, rows, used.values<index_t>(),
                              starts.values<index_t>(), plan.device_offsets.values<index_t>()});
  place_rows(plan, starts.storage, {});
  plan.outgoing_rows = plan.incoming_rows = rows;
  plan.chunks.front() = {{0, plan.experts.size}, {0, rows}};
}

GSHARD_DETAIL_INLINE bool cheaper_to_gather(const slot_table& table, int members) {
  const auto slots = static_cast<double>(table.router.experts) * static_cast<double>(table.router.capacity);
  return members > 1 && table.k() > members && slots > static_cast<double>(table.tokens() * members);
}

GSHARD_DETAIL_INLINE array gathered_groups(const char* operation, const array& x, axis_set axes) {
  return reshard(operation, x, x.placed.without(axes));
}

/// With only the parts that a dispatch reads.
inline std::shared_ptr<const slot_table> gathered_table(const slot_table& route, axis_set axes) {
  const auto table = std::make_shared<slot_table>(route);
  for (array* part : {&table->router.choices, &table->slots, static_cast<array*>(&table->weights), &table->used}) {
    *part = gathered_groups("moe::dispatch", *part, axes);
  }
  return table;
}

inline std::size_t chunk_count(const dispatch_plan& plan, index_t row_bytes) {
  constexpr index_t most_chunks = 8;
  const array& slots = plan.table->slots;
  const context& ranks = *slots.ranks;
  if (!ranks.overlap.is_possible || !ranks.spans_ranks(plan.across)) return 1;
  const index_t rows = product(slots.shape) / ranks.mesh().size(slots.placed[0].set() | plan.replicas);
  return static_cast<std::size_t>(std::clamp<index_t>(rows * row_bytes / ranks.overlap.piece_bytes, 1, most_chunks));
}

GSHARD_DETAIL_INLINE std::shared_ptr<const dispatch_plan> plan_dispatch(const std::shared_ptr<const slot_table>& route,
                                                                        axis_list expert_split, dtype type,
                                                                        index_t row_width) {
  context& ranks = *route->slots.ranks;
  const index_t experts = route->router.experts;
  const axis_set both = expert_split.set() & route->slots.placed[0].set();
  auto plan = std::make_shared<dispatch_plan>();
  plan->route = route;
  plan->ragged = {++ranks.ragged_shapes, expert_split.set() | route->slots.placed[0].set()};
  plan->expert_split = expert_split;

  plan->gathered = cheaper_to_gather(*route, ranks.mesh().size(both)) ? both : 0;
  plan->table = plan->gathered == 0 ? route : gathered_table(*route, both);
  plan->across = both & ~plan->gathered;
  plan->serial = ++ranks.dispatches[plan->across & ~ranks.unit_axes()];
  plan->replicas = expert_split.set() & ~plan->across;
  plan->experts = ranks.mesh().interval_of(ranks.rank(), expert_split, experts);
  plan->chunks.resize(chunk_count(*plan, row_width * bytes_of(type)));

  const group& members = ranks.group_along(plan->across);
  std::vector<row_stretch> experts_of_members;
  experts_of_members.reserve(members.ranks.size());
  for (int member = 0; member < members.size(); ++member) {
    experts_of_members.push_back({member, ranks.mesh().interval_of(members.rank(member), expert_split, experts)});
  }
  // Counts are free to read on the CPU. A GPU is waited for only if there is no capacity, and the host needs the sizes.
  plan->padded = ranks.pads_slots && route->router.capacity < route->tokens();
  if (ranks.pads_slots && !plan->padded && !ranks.spans_ranks(expert_split.set()) && !ranks.space().is_dry() &&
      reads_sizes_on_device(ranks.space(), type)) {
    plan_on_device(*plan);
    return plan;
  }
  order_incoming(*plan, (plan->padded ? plan_all_slots : plan_used_slots)(*plan, experts_of_members), members);
  return plan;
}

}  // namespace gshard::detail
