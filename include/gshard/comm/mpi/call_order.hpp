#pragma once

// Finds ranks that make different collectives, with no message while all is well. Each group numbers its calls and
// chains their signatures. The chain goes into the tags of the data, so calls that differ never match, and their ranks
// wait. A rank that has waited for a while sends a probe to find out why.

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "gshard/comm/transport.hpp"

namespace gshard::detail {

struct call_place {
  axis_set axes = 0;
  std::uint64_t number = 0;  // from 1
  std::uint64_t chain = 0;   // of this call's signature, and all the group's before it

  friend bool operator==(const call_place&, const call_place&) = default;
};

/// It goes round the asker's group, and each member compares its own call of that number. One that has not got so far,
/// and is itself waiting, asks about its own call instead. A probe that comes back in that way to a rank that it has
/// passed has found calls that no order can satisfy.
struct probe {
  call_place place;
  int asker = 0;
  int landmark = 0;     // an earlier asker, chosen as in Brent's search for a cycle
  unsigned askers = 0;  // before this one
};

/// A rank's last calls in one group. One that only sends may have gone on past a call that differed.
struct recent_calls {
  static constexpr std::uint64_t kept = 8;

  struct entry {
    std::uint64_t chain = 0;
    std::array<char, 200> text{};
  };

  axis_set axes = 0;
  int first_rank = 0;
  std::uint64_t count = 0;
  std::array<entry, kept> entries{};

  /// Of two members of one group, the first calls that differ, unless both are still in those.
  [[nodiscard]] std::optional<std::array<std::string, 2>> earlier_difference(const recent_calls& other) const {
    const std::uint64_t latest = std::max(count, other.count);
    for (std::uint64_t n = std::max(latest, kept) - kept + 1; n < latest && n <= std::min(count, other.count); ++n) {
      const entry& mine = entries[n % kept];
      const entry& theirs = other.entries[n % kept];
      if (mine.chain != theirs.chain) return std::array<std::string, 2>{mine.text.data(), theirs.text.data()};
    }
    return std::nullopt;
  }
};

class call_order {
 public:
  struct verdict {
    bool differs = false;
    std::optional<std::pair<int, probe>> onward;  // and its rank
  };

  call_place enter(const call& c, const group& members) {
    history& calls = groups_[members.axes];
    if (calls.count == 0) calls.members = members;
    const std::uint64_t chain = (hasher(calls.chain_of(calls.count)) << c.signature()).value();
    calls.chains[++calls.count % calls.chains.size()] = chain;
    calls.last[calls.count % calls.last.size()] = c;
    return {members.axes, calls.count, chain};
  }

  [[nodiscard]] recent_calls recent(axis_set axes, const grid& mesh) const {
    const auto known = groups_.find(axes);
    if (known == groups_.end()) return {};
    const history& calls = known->second;
    recent_calls found{axes, calls.members.rank(0), calls.count, {}};
    for (std::uint64_t n = calls.count; n > 0 && n + recent_calls::kept > calls.count; --n) {
      recent_calls::entry& each = found.entries[n % recent_calls::kept];
      each.chain = calls.chain_of(n);
      describe(calls.last[n % recent_calls::kept], mesh).copy(each.text.data(), each.text.size() - 1);
    }
    return found;
  }

  /// For a rank that waits in this call.
  [[nodiscard]] verdict ask(const call_place& place, int self) const { return pass_on({place, self, self, 0}); }

  [[nodiscard]] verdict answer(const probe& asked, int self, const call_place* waiting) const {
    const auto known = groups_.find(asked.place.axes);
    if (known != groups_.end() && known->second.count >= asked.place.number) {
      const history& calls = known->second;
      const bool remembers = calls.count - asked.place.number < calls.chains.size();
      if (remembers && calls.chain_of(asked.place.number) != asked.place.chain) return {true, {}};
      // Of the ranks that wait in one call, only the lowest need go all the way round.
      const bool speaks_for_it =
          waiting != nullptr && *waiting == asked.place && asked.askers == 0 && self < asked.asker;
      return speaks_for_it ? verdict{} : pass_on(asked);
    }
    if (self == asked.landmark) return {true, {}};
    if (waiting == nullptr) return {};
    return pass_on({*waiting, self, std::has_single_bit(asked.askers + 1) ? self : asked.landmark, asked.askers + 1});
  }

  /// Its sum over all ranks is 0 if the members of every group have made the same calls.
  [[nodiscard]] std::uint64_t checksum() const {
    std::uint64_t sum = 0;
    for (const auto& [axes, calls] : groups_) {
      const std::uint64_t chain = calls.chain_of(calls.count);
      sum += calls.members.self == 0 ? chain - chain * calls.members.ranks.size() : chain;
    }
    return sum;
  }

 private:
  struct history {
    group members;
    std::uint64_t count = 0;
    std::array<std::uint64_t, 1024> chains{};
    std::array<call, recent_calls::kept> last;

    [[nodiscard]] std::uint64_t chain_of(std::uint64_t number) const { return chains[number % chains.size()]; }
  };

  [[nodiscard]] verdict pass_on(const probe& asked) const {
    const group& members = groups_.at(asked.place.axes).members;
    const int next = members.rank((members.self + members.size() - 1) % members.size());
    if (next == asked.asker) return {};
    return {false, std::pair(next, asked)};
  }

  std::map<axis_set, history> groups_;
};

}  // namespace gshard::detail
