#pragma once

#include <algorithm>
#include <memory>
#include <utility>

#include "gshard/backend/map.hpp"
#include "gshard/backend/teams.hpp"
#include "gshard/moe/slots.hpp"

namespace gshard::detail {

/// A group's K·S claims, in the order that they are served, are cut into chunks that are assigned in parallel. Each
/// has counts for every expert, so chunks lengthen with E and K: the counts then grow no faster than the claims or the
/// logits.
inline index_t claims_per_chunk(index_t experts, index_t k) { return std::max<index_t>({64, experts, 16 * k}); }

/// What the three passes share. A team takes a chunk, or one of a group's experts. Each member of a chunk's team serves
/// the claims on its own experts, so no two write the same count.
struct claim_list {
  index_t tokens;
  index_t k;
  index_t experts;
  index_t chunks;
  index_t chunk_length;
  index_t capacity;
  bool declined_use_slots;
  const index_t* choices;
  const bool* padding;
  const bool* declined;
  index_t* counts;  // [G, chunks, E]

  struct claim {
    index_t at;      // in [G, S, K]
    index_t expert;  // negative for none
    bool is_first;
    bool wanted;
    bool takes_slot;
  };

  template <class Visit>
  GSHARD_FUNCTION void each_in_chunk(index_t chunk, const row_team& team, Visit visit) const {
    const index_t start = chunk % chunks * chunk_length;
    for (index_t turn = start; turn < start + chunk_length && turn < k * tokens; ++turn) {
      const index_t token = chunk / chunks * tokens + turn % tokens;
      const index_t at = token * k + turn / tokens;
      const index_t expert = (padding != nullptr && padding[token]) || choices[at] >= experts ? -1 : choices[at];
      if ((expert < 0 ? turn : expert) % team.size() != team.rank()) continue;
      const bool wanted = expert >= 0 && (declined == nullptr || !declined[at]);
      visit(claim{at, expert, expert >= 0 && turn < tokens, wanted, wanted || (expert >= 0 && declined_use_slots)});
    }
  }
};

struct count_claims_kernel {
  claim_list claims;
  index_t* firsts;

  GSHARD_FUNCTION void operator()(index_t chunk, const row_team& team) const {
    claims.each_in_chunk(chunk, team, [&](const claim_list::claim& c) {
      if (c.takes_slot) ++claims.counts[chunk * claims.experts + c.expert];
      if (c.is_first) ++firsts[chunk * claims.experts + c.expert];
    });
  }
};

/// Turns each count into the chunk's first slot with that expert.
struct first_slots_kernel {
  claim_list claims;
  index_t* used;

  GSHARD_FUNCTION void operator()(index_t item, const row_team& team) const {
    index_t* counts = claims.counts + item / claims.experts * claims.chunks * claims.experts + item % claims.experts;
    const index_t total = running_sums(
        team, claims.chunks, index_t{0}, [&](index_t chunk) { return counts[chunk * claims.experts]; },
        [&](index_t chunk, index_t before, index_t /*own*/) { counts[chunk * claims.experts] = before; });
    if (team.leads()) used[item] = total < claims.capacity ? total : claims.capacity;
  }
};

template <class F>
struct assign_kernel {
  claim_list claims;
  const F* offered_weights;
  index_t* slots;
  F* weights;
  index_t* loads;
  index_t* dropped;

  GSHARD_FUNCTION void operator()(index_t chunk, const row_team& team) const {
    index_t lost = 0;
    claims.each_in_chunk(chunk, team, [&](const claim_list::claim& c) {
      const index_t slot = c.takes_slot ? claims.counts[chunk * claims.experts + c.expert]++ : -1;
      const bool assigned = c.wanted && slot < claims.capacity;
      slots[c.at] = assigned ? slot : -1;
      weights[c.at] = assigned ? offered_weights[c.at] : 0;
      if (assigned) ++loads[chunk * claims.experts + c.expert];
      if (c.wanted && !assigned) ++lost;
    });
    lost = team.combined(add_op{}, lost);
    if (team.leads()) dropped[chunk] = lost;
  }
};

struct assigned_gradient {
  template <class F>
  GSHARD_FUNCTION F operator()(F gradient, index_t slot) const {
    return slot < 0 ? 0 : gradient;
  }
};

template <class F>
std::shared_ptr<const slot_table> fill_slots(const char* operation, const router_choices& router) {
  const operation_span span(router.choices, operation);
  const array& choices = router.choices;
  const auto zeros = [&](const dims& shape) {
    layout placed = layout::replicated(shape.size());
    placed[0] = choices.placed[0];
    return zero_filled(operation, choices.ranks, dtype::i64, placed, shape);
  };
  const index_t groups = choices.shape[0];
  const index_t chunk_length = claims_per_chunk(router.experts, choices.shape[2]);
  const index_t chunks = ceil_div(choices.shape[1] * choices.shape[2], chunk_length);
  const dims per_chunk{groups, chunks, router.experts};
  slot_table table{router,
                   uninitialized_like(operation, choices, dtype::i64),
                   uninitialized_like(operation, choices, dtype_of<F>),
                   zeros({groups, router.experts}),
                   zeros(per_chunk),
                   zeros(per_chunk),
                   zeros({groups, chunks})};
  const array counts = zeros(per_chunk);
  const claim_list claims{table.tokens(),
                          table.k(),
                          router.experts,
                          chunks,
                          chunk_length,
                          router.capacity,
                          router.declined_use_slots,
                          choices.values<index_t>(),
                          router.padding.values<bool>(),
                          router.declined.values<bool>(),
                          counts.values<index_t>()};
  executor& space = choices.space();
  for_teams(space, table.dropped.local.size(), chunk_length,
            count_claims_kernel{claims, table.firsts.values<index_t>()});
  for_teams(space, table.used.local.size(), chunks, first_slots_kernel{claims, table.used.values<index_t>()});
  for_teams(
      space, table.dropped.local.size(), chunk_length,
      assign_kernel<F>{claims, router.weights.values<F>(), table.slots.values<index_t>(), table.weights.values<F>(),
                       table.loads.values<index_t>(), table.dropped.values<index_t>()});
  table.weights =
      recorded(table.weights, {source_of(router.weights)}, [operation, slots = table.slots](pullback& back) {
        const array gradient = writable(operation, back.take());
        map<F, F, index_t>(gradient.space(), assigned_gradient{}, gradient.data(), gradient.data(), slots.data());
        back.give(0, gradient);
      });
  return std::make_shared<const slot_table>(std::move(table));
}

}  // namespace gshard::detail
