#pragma once

// The errors that poison a mesh, worded alike on every transport.

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "gshard/comm/transport.hpp"

namespace gshard::detail {

inline std::string name_ranks(std::vector<int> ranks) {
  constexpr std::size_t most_named = 8;
  const std::size_t count = ranks.size();
  ranks.resize(std::min(count, most_named));
  return text(count == 1 ? "rank " : "ranks ", joined(ranks),
              count > most_named ? text(" and ", count - most_named, " more") : "");
}

struct whereabouts {
  int rank = 0;
  std::string place;
};

inline error mismatch_error(const std::vector<whereabouts>& ranks) {
  std::vector<std::pair<std::string, std::vector<int>>> places;
  for (const whereabouts& where : ranks) {
    auto known = std::ranges::find_if(places, [&](const auto& p) { return p.first == where.place; });
    if (known == places.end()) known = places.insert(known, {where.place, {}});
    known->second.push_back(where.rank);
  }
  std::string message = "ranks reached different collectives: ";
  for (const auto& [place, there] : places) {
    message += text(&place == &places.front().first ? "" : "; ", name_ranks(there), " reached ", place);
  }
  if (places.size() == 1) message += ", with different layouts or arguments, or after different collectives";
  return {error_kind::collective_mismatch, message};
}

inline error thrown_error(int rank, const error& cause) {
  return {cause.kind(), text("rank ", rank, " threw: ", cause.what())};
}

inline error timeout_error(const std::vector<int>& stalled, const std::string& place, seconds timeout) {
  return {error_kind::timeout, text(stalled.empty() ? "the mesh" : name_ranks(stalled), " stalled: others waited ",
                                    timeout.count(), " s (GSHARD_TIMEOUT) at ", place)};
}

}  // namespace gshard::detail
