#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "gshard/backend/copy.hpp"
#include "gshard/core/impl/reshard.hpp"
#include "gshard/ops/permute.hpp"

namespace gshard::detail {

using permute_pairs = std::span<const std::pair<int, int>>;

/// Checks the shards of all ranks, not just this one's, so that every rank throws or none does.
inline void check_permute(const array& x, int axis, permute_pairs pairs) {
  const grid& mesh = x.ranks->mesh();
  const int size = mesh.sizes[axis];
  const int dim = x.placed.dim_of(axis);
  const std::vector<int> lines = mesh.ranks_along(0, x.placed[dim].set() & ~only(axis));
  std::vector<bool> taken(static_cast<std::size_t>(size));
  for (const auto& [source, destination] : pairs) {
    if (source < 0 || source >= size || destination < 0 || destination >= size) {
      fail(error_kind::invalid_argument, "collective_permute: the pair (", source, ", ", destination,
           ") is outside axis ", mesh.names[axis], " of size ", size);
    }
    if (taken[static_cast<std::size_t>(destination)]) {
      fail(error_kind::invalid_argument, "collective_permute: destination ", destination, " is repeated");
    }
    taken[static_cast<std::size_t>(destination)] = true;
    for (const int first : lines) {
      const index_t sent = x.box_of(mesh.moved(first, axis, source)).shape[dim];
      const index_t room = x.box_of(mesh.moved(first, axis, destination)).shape[dim];
      if (sent == room) continue;
      fail(error_kind::shape, "collective_permute: in dimension ", dim, " of ", x.shape, ", shard ", source,
           " has size ", sent, " but shard ", destination, " has size ", room);
    }
  }
}

inline array permute(const array& x, int axis, permute_pairs pairs) {
  check_permute(x, axis, pairs);
  const bool alone = !x.ranks->spans_ranks(only(axis));
  if (alone && !pairs.empty()) return x;

  array result = uninitialized_like("collective_permute", x, x.type);
  call c = call_for(collective::collective_permute, "collective_permute", only(axis), x, x.placed);
  const int self = x.ranks->mesh().coordinate(x.ranks->rank(), axis);
  std::vector<parcel> sent;
  std::vector<parcel> received;
  for (const auto& [source, destination] : pairs) {
    c.arguments += (hasher() << source << destination).value();
    if (source == self && x.local.size() > 0) sent.push_back({destination, x.data()});
    if (destination == self && x.local.size() > 0) received.push_back({source, result.data()});
  }
  std::ranges::sort(sent, {}, &parcel::member);
  if (received.empty()) clear(x.space(), result.data());
  if (!alone) x.ranks->all_to_all(collective::collective_permute, c, sent, received);
  return result;
}

GSHARD_DETAIL_INLINE variable permute_variable(const variable& x, int axis,
                                               const std::vector<std::pair<int, int>>& pairs) {
  const operation_span span(x, "collective_permute");
  return recorded(permute(x, axis, pairs), {source_of(x)}, [axis, pairs](pullback& back) {
    const array dy = back.take();
    std::vector<std::vector<std::pair<int, int>>> rounds;
    std::vector<std::size_t> sent(static_cast<std::size_t>(dy.ranks->mesh().sizes[axis]));
    for (const auto& [source, destination] : pairs) {
      const std::size_t round = sent[static_cast<std::size_t>(source)]++;
      if (round == rounds.size()) rounds.emplace_back();
      rounds[round].emplace_back(destination, source);
    }
    for (const auto& round : rounds) back.give(0, permute(dy, axis, round));
  });
}

}  // namespace gshard::detail
