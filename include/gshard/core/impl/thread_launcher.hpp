#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "gshard/backend/runtime.hpp"
#include "gshard/comm/threads/transport.hpp"
#include "gshard/core/impl/gpu_links.hpp"
#include "gshard/core/impl/rank_body.hpp"

namespace gshard::detail {

/// Runs each rank on a thread of its own, while the calling thread watches for one that never returns.
class thread_launcher {
 public:
  static constexpr int max_threads = 4096;

  thread_launcher(const grid& mesh, const run_settings& settings)
      : mesh_(mesh), settings_(settings), trace_file_(claim_trace_file(settings)) {
    if (mesh.size() > max_threads) {
      fail(error_kind::mesh, "mesh: ", describe(mesh), " needs ", mesh.size(), " ranks, but one process runs at most ",
           max_threads, "; use an MPI launcher");
    }
    start_backend(0);
    const int cores = available_cores();
    if (settings_.workers == 0) settings_.workers = std::max(cores / mesh.size(), 1);
    place_ = std::make_shared<rendezvous>(mesh, settings.timeout, mesh.size() <= cores);
  }

  void run(rank_body body) {
    std::vector<std::thread> threads;
    std::unique_lock lock(mutex_);
    for (int rank = 0; rank < mesh_.size() && !fault_; ++rank) {
      try {
        threads.emplace_back([this, rank, body] { finish(rank, start_rank(rank, body)); });
        running_.insert(rank);
      } catch (const std::exception& cause) {
        fault_ = failed_to_start(rank, cause);
      }
    }
    changed_.wait(lock, [&] { return running_.empty() || fault_; });
    const seconds grace = fault_ && fault_->kind() == error_kind::timeout ? seconds(1) : settings_.timeout;
    if (!changed_.wait_for(lock, grace, [&] { return running_.empty(); })) exit_around_stalled_ranks();
    lock.unlock();
    for (std::thread& thread : threads) thread.join();
    if (fault_) throw error(*fault_);
  }

 private:
  error failed_to_start(int rank, const std::exception& cause) {
    return place_->poison({error_kind::mesh, text("mesh: cannot start rank ", rank, ": ", cause.what())});
  }

  // On the rank's own thread, because a GPU is chosen per thread.
  std::optional<error> start_rank(int rank, rank_body body) {
    context_ptr self;
    try {
      self = std::make_shared<context>(mesh_, rank, engine_setup{settings_.workers, rank});
      self->pads_slots = settings_.pads_slots.value_or(self->pads_slots);
      self->connect(std::make_unique<thread_transport>(place_, rank, self->space()));
      self->ranks_on_memory = static_cast<int>(ceil_div(mesh_.size(), std::max(visible_gpus(), 1)));
      link_gpus(*self, true, settings_);
    } catch (const std::exception& cause) {
      return failed_to_start(rank, cause);
    }
    return run_rank(self, body, trace_file_, rank == 0);
  }

  void finish(int rank, const std::optional<error>& fault) {
    const std::scoped_lock lock(mutex_);
    running_.erase(rank);
    if (fault) fault_ = fault;
    changed_.notify_one();
  }

  // A thread that is still running can be neither joined nor left with references into this stack.
  [[noreturn]] void exit_around_stalled_ranks() const {
    std::fprintf(stderr, "gshard: %s\ngshard: exiting, because %s did not return\n", fault_ ? fault_->what() : "",
                 name_ranks({running_.begin(), running_.end()}).c_str());
    std::fflush(stdout);
    std::_Exit(EXIT_FAILURE);
  }

  grid mesh_;
  run_settings settings_;
  std::string trace_file_;
  std::shared_ptr<rendezvous> place_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::set<int> running_;
  std::optional<error> fault_;
};

}  // namespace gshard::detail
