#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <memory>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>
#include <vector>

#include "gshard/backend/arithmetic.hpp"
#include "gshard/base/impl/with_type.hpp"
#include "gshard/comm/mpi/basics.hpp"
#include "gshard/comm/mpi/call_order.hpp"
#include "gshard/comm/mpi/schedule.hpp"

namespace gshard::detail {

/// One collective on its way.
struct delivery {
  call description;
  call_place place;
  reduce_op op = reduce_op::sum;
  schedule plan;
  std::vector<std::vector<std::byte>> host_memory;
  std::shared_ptr<void> held_memory;  // if its flight has gone
  std::atomic<bool> has_ended = false;

  /// The sends or the receives that have started, and how many of those have ended.
  struct progress {
    std::vector<MPI_Request> requests;
    std::size_t ended = 0;
  };
  progress sends;
  progress receives;
};

inline void reduce_on_host(dtype type, reduce_op op, const message& arrival) {
  with_accumulator(type, [&]<class A>(A /*type*/) {
    const auto apply = [count = arrival.data.size() / sizeof(A), left = reinterpret_cast<const A*>(arrival.left),
                        right = reinterpret_cast<const A*>(arrival.right),
                        total = reinterpret_cast<A*>(arrival.total)](auto reduce) {
      // The total may be either operand, so only a loop that writes elsewhere is vectorised.
      std::array<A, 16> some{};
      std::size_t at = 0;
      for (; at + some.size() <= count; at += some.size()) {
        for (std::size_t i = 0; i < some.size(); ++i) some[i] = reduce(left[at + i], right[at + i]);
        std::memcpy(total + at, some.data(), sizeof(some));
      }
      for (; at < count; ++at) total[at] = reduce(left[at], right[at]);
    };
    if (op == reduce_op::sum) return apply(add_op{});
    op == reduce_op::min ? apply(minimum_op{}) : apply(maximum_op{});
  });
}

/// Runs schedules. MPI moves data only while it is called, so a thread calls it while the rank computes, if MPI was
/// started for that.
///
/// Each group has two queues, one for the collectives that overlap and one for those that the rank waits for. A tag
/// names its queue, and a queue's messages start in order, so they match rightly even if two chains give the same tag.
class courier {
 public:
  courier(MPI_Comm ranks, int axes) : ranks_(ranks), queues_(std::size_t{2} << static_cast<unsigned>(axes)) {
    const int* largest_tag = nullptr;
    int found = 0;
    check_mpi(MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&largest_tag), &found),
              "MPI_Comm_get_attr");
    tags_for_each_queue_ = static_cast<std::uint64_t>(*largest_tag) / queues_.size();
    int level = MPI_THREAD_SINGLE;
    MPI_Query_thread(&level);
    may_have_thread_ = level == MPI_THREAD_MULTIPLE;
  }

  [[nodiscard]] bool may_have_thread() const { return may_have_thread_; }

  void start(const std::shared_ptr<delivery>& work) {
    {
      const std::scoped_lock lock(mutex_);
      active_.push_back(work);
      step();
    }
    if (!work->description.overlaps || !may_have_thread_) return;
    if (!thread_.joinable()) thread_ = std::jthread([this](const std::stop_token& stop) { work_beside(stop); });
    wake_.notify_one();
  }

  /// True if any message started or ended.
  bool advance() {
    const std::scoped_lock lock(mutex_);
    if (fault_) std::rethrow_exception(fault_);
    return step();
  }

  /// One that has not ended, or none.
  std::shared_ptr<delivery> oldest() {
    const std::scoped_lock lock(mutex_);
    return active_.empty() ? nullptr : active_.front();
  }

  /// Starts no more messages, and hands over the deliveries that have not ended, whose requests are still MPI's.
  std::vector<std::shared_ptr<delivery>> stop() {
    thread_ = {};
    return std::exchange(active_, {});
  }

  /// The sends that have started, less the receives. It is for after `stop`.
  [[nodiscard]] std::int64_t balance() const { return balance_; }

 private:
  // Enough to keep a link busy, and so few that the oldest collective ends first.
  static constexpr std::size_t most_bytes_leaving = std::size_t{1} << 20U;
  static constexpr std::size_t most_requests = 64;

  struct queue {
    std::size_t bytes_leaving = 0;
    bool is_held_up = false;  // by a delivery with messages that have yet to start
  };

  static std::size_t queue_of(const delivery& work) {
    return 2 * std::size_t{work.place.axes} + (work.description.overlaps ? 1 : 0);
  }

  bool step() {
    const std::size_t before = events_;
    for (const auto& work : active_) queues_[queue_of(*work)].is_held_up = false;
    for (const auto& work : active_) {
      queue& line = queues_[queue_of(*work)];
      if (line.is_held_up) continue;
      end_messages(*work, line);
      start_messages(*work, line);
      line.is_held_up = work->sends.requests.size() < work->plan.sends.size() ||
                        work->receives.requests.size() < work->plan.receives.size();
      work->has_ended =
          work->sends.ended == work->plan.sends.size() && work->receives.ended == work->plan.receives.size();
    }
    std::erase_if(active_, [](const auto& work) { return work->has_ended.load(); });
    return events_ != before;
  }

  bool next_has_ended(delivery::progress& side) {
    int ended = 0;
    if (side.ended < side.requests.size())
      check_mpi(MPI_Test(&side.requests[side.ended], &ended, MPI_STATUS_IGNORE), "MPI_Test");
    events_ += ended != 0 ? 1 : 0;
    return ended != 0;
  }

  void end_messages(delivery& work, queue& line) {
    while (next_has_ended(work.sends)) line.bytes_leaving -= work.plan.sends[work.sends.ended++].data.size();
    while (next_has_ended(work.receives)) {
      const message& arrival = work.plan.receives[work.receives.ended++];
      if (arrival.total != nullptr) reduce_on_host(work.description.type, work.op, arrival);
    }
  }

  static const message* next_to_start(const delivery& work, const std::vector<message>& all,
                                      const delivery::progress& side) {
    if (side.requests.size() == all.size() || side.requests.size() - side.ended == most_requests) return nullptr;
    const message& next = all[side.requests.size()];
    return work.sends.ended >= next.after_sends && work.receives.ended >= next.after_receives ? &next : nullptr;
  }

  void start_messages(delivery& work, queue& line) {
    const auto tag = static_cast<int>(work.place.chain % tags_for_each_queue_ * queues_.size() + queue_of(work));
    while (line.bytes_leaving < most_bytes_leaving) {
      const message* next = next_to_start(work, work.plan.sends, work.sends);
      if (next == nullptr) break;
      check_mpi(MPI_Isend(next->data.data(), static_cast<int>(next->data.size()), MPI_BYTE, next->rank, tag, ranks_,
                          &work.sends.requests.emplace_back(MPI_REQUEST_NULL)),
                "MPI_Isend");
      line.bytes_leaving += next->data.size();
      ++balance_;
      ++events_;
    }
    while (const message* next = next_to_start(work, work.plan.receives, work.receives)) {
      check_mpi(MPI_Irecv(next->data.data(), static_cast<int>(next->data.size()), MPI_BYTE, next->rank, tag, ranks_,
                          &work.receives.requests.emplace_back(MPI_REQUEST_NULL)),
                "MPI_Irecv");
      --balance_;
      ++events_;
    }
  }

  // It shares the rank's cores, so it sleeps between calls, and for longer while nothing ends.
  void work_beside(const std::stop_token& stop) {
    constexpr std::chrono::microseconds shortest_pause{50};
    constexpr std::chrono::microseconds longest_pause{400};
    std::unique_lock lock(mutex_);
    try {
      for (auto pause = shortest_pause;
           wake_.wait(lock, stop, [&] { return !active_.empty(); }) && !stop.stop_requested();) {
        pause = step() ? shortest_pause : std::min(2 * pause, longest_pause);
        lock.unlock();
        std::this_thread::sleep_for(pause);
        lock.lock();
      }
    } catch (...) {
      fault_ = std::current_exception();
    }
  }

  MPI_Comm ranks_;
  std::vector<queue> queues_;
  std::uint64_t tags_for_each_queue_ = 1;
  bool may_have_thread_ = false;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::vector<std::shared_ptr<delivery>> active_;
  std::size_t events_ = 0;
  std::int64_t balance_ = 0;
  std::exception_ptr fault_;
  std::jthread thread_;
};

}  // namespace gshard::detail
