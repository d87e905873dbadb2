#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "gshard/base/function_ref.hpp"
#include "gshard/comm/faults.hpp"
#include "gshard/comm/transport.hpp"

namespace gshard::detail {

/// The memory that a rank lets its group touch during one collective.
struct offer {
  const view* in = nullptr;
  const view* out = nullptr;
  parcels sent;
};

/// Where ranks that are threads meet. It checks that they make the same call, and holds each one's memory steady
/// until the rest of its group has finished with it.
class rendezvous {
 public:
  static constexpr std::size_t cache_line_pair = 128;

  /// A rank's place in one of its groups.
  struct alignas(cache_line_pair) seat {
    std::atomic<bool> working = false;
    std::atomic<std::uint64_t> progress = 0;  // rises on arriving at a collective, and again on finishing its work
    std::atomic<std::uint64_t> signature = 0;
    offer offered;
    std::mutex mutex;
    call current;
  };

  /// The seats of all the groups along some axes.
  struct table {
    std::span<seat> seats;

    seat& operator[](int rank) const { return seats[static_cast<std::size_t>(rank)]; }
  };

  rendezvous(grid mesh, seconds timeout, bool core_per_rank)
      : mesh_(std::move(mesh)), timeout_(timeout), spins_(core_per_rank ? 4096 : 0) {}

  table table_for(axis_set axes) {
    const std::scoped_lock lock(mutex_);
    return {tables_.try_emplace(axes, static_cast<std::size_t>(mesh_.size())).first->second};
  }

  /// Runs `work` once the whole group has arrived, and returns once the whole group has run its own.
  void meet(const call& c, const group& members, table seats, const offer& mine, function_ref<void()> work) {
    const int rank = members.rank(members.self);
    seat& me = seats[rank];
    check();
    const std::uint64_t arrived = me.progress + 1;
    const std::uint64_t signature = c.signature();
    {
      const std::scoped_lock lock(me.mutex);
      me.current = c;
    }
    me.offered = mine;
    me.signature.store(signature, std::memory_order_relaxed);
    try {
      advance(me);
      for (const int peer : members.ranks) {
        await({&c, &members, seats, peer, arrived});
        if (seats[peer].signature.load(std::memory_order_relaxed) != signature)
          throw poison(mismatch(seats, rank, peer));
      }
      me.working = true;
      check();
      work();
      me.working = false;
      advance(me);
      for (const int peer : members.ranks) await({&c, &members, seats, peer, arrived + 1});
    } catch (...) {
      withdraw(members, seats);
      throw;
    }
  }

  void check() {
    if (poisoned_) throw poison({error_kind::rank_failed, "the mesh is poisoned"});
  }

  /// Records the mesh's first error, wakes every rank, and returns that error.
  error poison(const error& cause) {
    const std::scoped_lock lock(mutex_);
    if (!fault_) fault_ = cause;
    poisoned_ = true;
    wake_.notify_all();
    return *fault_;
  }

 private:
  /// What a rank waits for.
  struct vigil {
    const call* c;
    const group* members;
    table seats;
    int peer;
    std::uint64_t progress;

    [[nodiscard]] bool is_over() const { return seats[peer].progress >= progress; }
  };

  void advance(seat& me) {
    ++me.progress;
    if (sleeper_count_ == 0) return;
    const std::scoped_lock lock(mutex_);
    wake_.notify_all();
  }

  // Waking a sleeper costs more than a small collective does, so a rank spins, then yields, and only then sleeps.
  void await(const vigil& mine) {
    for (int spin = 0; spin <= spins_; ++spin) {
      if (mine.is_over()) return;
    }
    const auto stop_yielding = std::chrono::steady_clock::now() + std::chrono::milliseconds(spins_ > 0 ? 20 : 1);
    while (!mine.is_over() && !poisoned_ && std::chrono::steady_clock::now() < stop_yielding) std::this_thread::yield();
    if (mine.is_over()) return;
    if (const std::optional<error> fault = sleep(mine)) throw poison(*fault);
  }

  std::optional<error> sleep(const vigil& mine) {
    const int rank = mine.members->rank(mine.members->self);
    std::unique_lock lock(mutex_);
    sleepers_.emplace(rank, mine);
    ++sleeper_count_;
    std::optional<error> fault = deadlock_through(rank);
    if (!fault) wake_.wait_for(lock, timeout_, [&] { return mine.is_over() || poisoned_; });
    if (!fault && !mine.is_over())
      fault = fault_ ? *fault_ : timeout_error(stalled(), describe(*mine.c, mesh_), timeout_);
    --sleeper_count_;
    sleepers_.erase(rank);
    return fault;
  }

  /// Ranks that wait for each other in different groups. The last of them to fall asleep finds it.
  [[nodiscard]] std::optional<error> deadlock_through(int rank) const {
    std::vector<whereabouts> circle;
    std::set<int> ranks;
    int next = rank;
    for (; ranks.insert(next).second; next = sleepers_.at(next).peer) {
      if (!sleepers_.contains(next) || sleepers_.at(next).is_over()) return std::nullopt;
    }
    circle.reserve(ranks.size());
    for (const int each : ranks) circle.push_back({each, describe(*sleepers_.at(each).c, mesh_)});
    return mismatch_error(circle);
  }

  /// The ranks that others wait for, and that do not wait themselves.
  [[nodiscard]] std::vector<int> stalled() const {
    std::set<int> ranks;
    for (const auto& [sleeper, theirs] : sleepers_) {
      for (const int peer : theirs.members->ranks) {
        if (theirs.seats[peer].progress < theirs.progress && !sleepers_.contains(peer)) ranks.insert(peer);
      }
    }
    return {ranks.begin(), ranks.end()};
  }

  // A peer sets `working` before it checks for poison, so after this none is in this rank's memory or will enter it.
  void withdraw(const group& members, table seats) {
    const int rank = members.rank(members.self);
    poison({error_kind::rank_failed, text("rank ", rank, " failed inside a collective")});
    seats[rank].working = false;
    for (const int peer : members.ranks) {
      while (seats[peer].working) std::this_thread::yield();
    }
  }

  error mismatch(table seats, int a, int b) {
    std::vector<whereabouts> ranks;
    for (const int rank : {std::min(a, b), std::max(a, b)}) {
      const std::scoped_lock lock(seats[rank].mutex);
      ranks.push_back({rank, describe(seats[rank].current, mesh_)});
    }
    return mismatch_error(ranks);
  }

  grid mesh_;
  seconds timeout_;
  int spins_;
  std::map<axis_set, std::vector<seat>> tables_;
  std::atomic<bool> poisoned_ = false;
  std::atomic<int> sleeper_count_ = 0;
  std::map<int, vigil> sleepers_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::optional<error> fault_;
};

}  // namespace gshard::detail
