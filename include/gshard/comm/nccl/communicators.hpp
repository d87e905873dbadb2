#pragma once

#ifdef GSHARD_HAS_RCCL
#include <rccl/rccl.h>
#else
#include <nccl.h>
#endif

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "gshard/comm/transport.hpp"

namespace gshard::detail {

#if NCCL_VERSION_CODE >= 21400
constexpr bool is_in_progress(ncclResult_t result) { return result == ncclInProgress; }
inline ncclResult_t start_closing(ncclComm_t comm) { return ncclCommFinalize(comm); }
inline ncclResult_t start_connecting(ncclComm_t& comm, const group& members, const ncclUniqueId& id) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return ncclCommInitRankConfig(&comm, members.size(), id, members.self, &config);
}
#else  // Debian's RCCL, which has only blocking communicators
constexpr bool is_in_progress(ncclResult_t /*result*/) { return false; }
inline ncclResult_t start_closing(ncclComm_t /*comm*/) { return ncclSuccess; }
inline ncclResult_t start_connecting(ncclComm_t& comm, const group& members, const ncclUniqueId& id) {
  return ncclCommInitRank(&comm, members.size(), id, members.self);
}
#endif

/// One rank's communicators, and the watchdog that ends every wait for them. They are non-blocking, so no call of NCCL
/// waits for a peer. The watchdog is a thread, because the rank's own may be inside the driver, say to free memory,
/// until a collective ends. It aborts NCCL, which releases that thread, on an error or when nothing has ended for the
/// timeout. NCCL allows that only while no other thread is inside it, so every call holds the mutex.
class nccl_communicators {
 public:
  nccl_communicators(int rank, seconds timeout)
      : rank_(rank), timeout_(timeout), watchdog_([this](const std::stop_token& stop) { watch(stop); }) {}
  nccl_communicators(const nccl_communicators&) = delete;
  nccl_communicators& operator=(const nccl_communicators&) = delete;
  ~nccl_communicators() { abort(); }

  void check() const {
    const std::scoped_lock lock(mutex_);
    if (fault_) throw error(*fault_);
  }

  [[nodiscard]] bool has(axis_set axes) const {
    const std::scoped_lock lock(mutex_);
    return all_.contains(axes);
  }

  /// `idle` is called while this waits for the peers, and may throw.
  void connect(const group& members, const ncclUniqueId& id, function_ref<void()> idle) {
    const auto start = [&](ncclComm_t& comm) { return start_connecting(comm, members, id); };
    run(members.axes, "the first connection", start, idle);
  }

  /// Makes a call, or a group of them, and waits until NCCL has queued it, which later work on the stream must follow.
  void run(axis_set axes, const char* name, function_ref<ncclResult_t(ncclComm_t&)> start, function_ref<void()> idle) {
    {
      const std::scoped_lock lock(mutex_);
      if (fault_) throw error(*fault_);
      last_call_ = name;
      calling_since_ = clock::now();
      note(start(all_[axes]));
    }
    try {
      for (; is_busy(); std::this_thread::yield()) idle();
    } catch (...) {
      abort();
      throw;
    }
    check();
  }

  /// Starts the deadline of what was just queued. `has_ended` is called on the watchdog's thread.
  void expect_end(std::function<bool()> has_ended) {
    const std::scoped_lock lock(mutex_);
    if (queued_.empty()) waiting_since_ = clock::now();
    queued_.push_back({last_call_, std::move(has_ended)});
  }

  /// For when the rank's stream is idle, and will get no more collectives.
  void stop_watching() {
    watchdog_ = {};
    queued_.clear();
  }

  /// Every rank calls it at one point of the program. If a peer does not, it aborts at the timeout.
  void close() {
    stop_watching();
    last_call_ = "the teardown";
    calling_since_ = clock::now();
    for (const auto& entry : std::map(all_)) {
      if (!fault_) note(start_closing(entry.second));
    }
    while (is_busy()) std::this_thread::yield();
    for (const auto& entry : std::exchange(all_, {})) ncclCommDestroy(entry.second);
  }

  void abort() {
    stop_watching();
    give_up({error_kind::backend, text("rank ", rank_, " has aborted NCCL, at or after ", last_call_)});
  }

 private:
  using clock = std::chrono::steady_clock;

  struct queued_call {
    const char* name;
    std::function<bool()> has_ended;
  };

  // The next three need the mutex while the watchdog runs.

  /// All at once, because an abort waits for the device, which another communicator's kernel may be holding.
  void give_up(const error& fault) {
    if (!fault_) fault_ = fault;
    std::vector<std::jthread> aborts;
    for (const auto& entry : std::exchange(all_, {})) {
      if (entry.second != nullptr) aborts.emplace_back(ncclCommAbort, entry.second);
    }
  }

  void note(ncclResult_t result) {
    if (result == ncclSuccess || is_in_progress(result)) return;
    give_up({error_kind::backend,
             text("NCCL: ", ncclGetErrorString(result), " on rank ", rank_, ", at or after ", last_call_)});
  }

  /// Gives up if there is cause to, and else says whether a call is still in progress.
  bool inspect() {
    bool in_progress = false;
    for (const auto& entry : std::map(all_)) {
      if (fault_) break;
      ncclResult_t state = ncclSuccess;
      const ncclResult_t result = ncclCommGetAsyncError(entry.second, &state);
      in_progress = in_progress || is_in_progress(state);
      note(result != ncclSuccess ? result : state);
    }
    const auto stalled = [&](clock::time_point since, const char* name) {
      if (clock::now() - since <= timeout_) return;
      give_up({error_kind::timeout, text("rank ", rank_, "'s GPU stalled: it waited ", timeout_.count(),
                                         " s (GSHARD_TIMEOUT) for its peers in ", name)});
    };
    if (in_progress) stalled(calling_since_, last_call_);
    for (; !queued_.empty() && queued_.front().has_ended(); queued_.pop_front()) waiting_since_ = clock::now();
    if (!queued_.empty()) stalled(waiting_since_, queued_.front().name);
    return in_progress && !fault_;
  }

  bool is_busy() {
    const std::scoped_lock lock(mutex_);
    return inspect();
  }

  void watch(const std::stop_token& stop) {
    constexpr std::chrono::milliseconds period{50};
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex_);
    while (!stop.stop_requested() && !fault_) {
      stopped.wait_for(lock, stop, period, [] { return false; });
      inspect();
    }
  }

  int rank_;
  seconds timeout_;
  mutable std::mutex mutex_;
  std::map<axis_set, ncclComm_t> all_;
  const char* last_call_ = "the start";
  clock::time_point calling_since_;
  std::deque<queued_call> queued_;
  clock::time_point waiting_since_;  // for the first of those
  std::optional<error> fault_;
  std::jthread watchdog_;
};

}  // namespace gshard::detail
