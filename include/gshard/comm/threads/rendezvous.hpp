#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <thread>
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
  rendezvous(const grid& mesh, seconds timeout, bool core_per_rank)
      : mesh_(mesh),
        timeout_(timeout),
        spins_(core_per_rank ? 4096 : 0),
        seats_(static_cast<std::size_t>(mesh.size())) {}

  /// Runs `work` once the whole group has arrived, and returns once the whole group has run its own.
  void meet(const call& c, const group& members, const offer& mine, function_ref<void()> work) {
    const int rank = members.rank(members.self);
    seat& me = seat_of(rank);
    check();
    const std::uint64_t arrived = me.progress + 1;
    const std::uint64_t signature = (hasher(c.signature()) << arrived).value();
    {
      const std::scoped_lock lock(me.mutex);
      me.current = c;
    }
    me.offered = mine;
    me.signature.store(signature, std::memory_order_relaxed);
    try {
      advance(me);
      for (const int peer : members.ranks) {
        await(c, seat_of(peer), arrived);
        if (seat_of(peer).signature.load(std::memory_order_relaxed) != signature) throw poison(mismatch(rank, peer));
      }
      me.working = true;
      check();
      work();
      me.working = false;
      advance(me);
      for (const int peer : members.ranks) await(c, seat_of(peer), arrived + 1);
    } catch (...) {
      withdraw(rank, members);
      throw;
    }
  }

  void check() {
    if (poisoned_) throw poison({error_kind::rank_failed, "the mesh is poisoned"});
  }

  [[nodiscard]] const offer& offer_of(int rank) { return seat_of(rank).offered; }

  /// Records the mesh's first error, wakes every rank, and returns that error.
  error poison(const error& cause) {
    const std::scoped_lock lock(mutex_);
    if (!fault_) fault_ = cause;
    poisoned_ = true;
    wake_.notify_all();
    return *fault_;
  }

 private:
  static constexpr std::size_t cache_line_pair = 128;

  struct alignas(cache_line_pair) seat {
    std::atomic<bool> working = false;
    std::atomic<std::uint64_t> progress = 0;  // rises on arriving at a collective, and again on finishing its work
    std::atomic<std::uint64_t> signature = 0;
    offer offered;
    std::mutex mutex;
    call current;
  };

  seat& seat_of(int rank) { return seats_[static_cast<std::size_t>(rank)]; }

  void advance(seat& me) {
    ++me.progress;
    if (sleepers_ == 0) return;
    const std::scoped_lock lock(mutex_);
    wake_.notify_all();
  }

  // Waking a sleeper costs more than a small collective does, so a rank spins, then yields, and only then sleeps.
  void await(const call& c, const seat& peer, std::uint64_t progress) {
    const auto there = [&] { return peer.progress >= progress; };
    for (int spin = 0; spin <= spins_; ++spin) {
      if (there()) return;
    }
    const auto stop_yielding = std::chrono::steady_clock::now() + std::chrono::milliseconds(spins_ > 0 ? 20 : 1);
    while (!there() && !poisoned_ && std::chrono::steady_clock::now() < stop_yielding) std::this_thread::yield();
    if (there()) return;
    {
      std::unique_lock lock(mutex_);
      ++sleepers_;
      wake_.wait_for(lock, timeout_, [&] { return there() || poisoned_; });
      --sleepers_;
    }
    if (!there()) throw poison(timeout_error(hindmost(), describe(c, mesh_), timeout_));
  }

  // A peer sets `working` before it checks for poison, so after this none is in this rank's memory or will enter it.
  void withdraw(int rank, const group& members) {
    poison({error_kind::rank_failed, text("rank ", rank, " failed inside a collective")});
    seat_of(rank).working = false;
    for (const int peer : members.ranks) {
      while (seat_of(peer).working) std::this_thread::yield();
    }
  }

  // The peer that a rank waits for may itself be waiting; whoever has got least far holds up both.
  std::vector<int> hindmost() {
    std::vector<int> ranks;
    std::uint64_t least = UINT64_MAX;
    for (int rank = 0; rank < mesh_.size(); ++rank) {
      const std::uint64_t progress = seat_of(rank).progress;
      if (progress < least) ranks.clear();
      least = std::min(least, progress);
      if (progress == least) ranks.push_back(rank);
    }
    return ranks;
  }

  error mismatch(int a, int b) {
    std::vector<whereabouts> ranks;
    for (const int rank : {std::min(a, b), std::max(a, b)}) {
      const std::scoped_lock lock(seat_of(rank).mutex);
      ranks.push_back({rank, describe(seat_of(rank).current, mesh_)});
    }
    return mismatch_error(ranks);
  }

  grid mesh_;
  seconds timeout_;
  int spins_;
  std::vector<seat> seats_;
  std::atomic<bool> poisoned_ = false;
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::optional<error> fault_;
};

}  // namespace gshard::detail
