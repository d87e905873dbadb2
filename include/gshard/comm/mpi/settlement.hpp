#pragma once

// A communicator may be freed only once no message is on its way, or MPI could deliver that to a later one.

#include <mpi.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "gshard/comm/mpi/courier.hpp"
#include "gshard/comm/mpi/notes.hpp"

namespace gshard::detail {

/// What each rank tells all the others after a fault.
struct fault_report {
  int threw = 0;
  error_kind kind = error_kind::rank_failed;
  std::array<char, 1000> message{};
  recent_calls calls;  // in the group where it waits
};

/// A mesh's communicators, and all that MPI may still read or write for them.
struct mpi_estate {
  communicator everyone;
  communicator farewell;  // for settling, which one rank of a borrowed mesh may start while the others go on
  std::unique_ptr<mailbox> notes;
  std::shared_ptr<void> held_memory;
  std::vector<fault_report> reports;
  std::array<std::uint64_t, 2> votes{};

  void stop(courier& messages) {
    for (auto& work : messages.stop()) stopped_.push_back(std::move(work));
  }

  /// The rank sends nothing from here on. Its checksum counts unless some rank `has_failed`.
  void start_settling(courier& messages, std::uint64_t checksum, bool has_failed) {
    stop(messages);
    for (const auto& work : stopped_) {
      for (MPI_Request request : std::exchange(work->sends.requests, {})) notes->adopt(request, false);
      for (MPI_Request request : std::exchange(work->receives.requests, {})) notes->adopt(request, true);
    }
    own_ = {0, static_cast<std::uint64_t>(messages.balance()), checksum, has_failed ? 1U : 0U};
    count();
  }

  /// A collective that never waits. True once all the ranks' messages have been received or cancelled.
  bool is_settled() {
    notes->discard_arrivals();
    int has_count = 0;
    check_mpi(MPI_Test(&counting_, &has_count, MPI_STATUS_IGNORE), "MPI_Test");
    if (has_count == 0) return false;
    const bool is_clear = sums_[0] == 0 && sums_[1] == 0;
    is_clear ? stopped_.clear() : count();
    return is_clear;
  }

  [[nodiscard]] bool calls_differed() const { return sums_[2] != 0 && sums_[3] == 0; }

 private:
  void count() {
    sums_ = own_;
    sums_[0] = notes->tidy();
    sums_[1] += static_cast<std::uint64_t>(notes->balance());
    check_mpi(MPI_Iallreduce(MPI_IN_PLACE, sums_.data(), 4, MPI_UINT64_T, MPI_SUM, farewell.get(), &counting_),
              "MPI_Iallreduce");
  }

  std::vector<std::shared_ptr<delivery>> stopped_;
  std::array<std::uint64_t, 4> own_{};  // unfinished requests, sends less receives, the checksum, and failures
  std::array<std::uint64_t, 4> sums_{};
  MPI_Request counting_ = MPI_REQUEST_NULL;
};

/// A mesh that the program owns ends whenever its last handle goes, which is not at one time on all ranks. So its
/// estate waits here, and is looked at when another mesh starts, and in MPI_Finalize.
class retired_estates {
 public:
  static retired_estates& all() {
    static auto* const estates = new retired_estates;  // a static tensor may go after any static
    return *estates;
  }

  void add(std::unique_ptr<mpi_estate> estate) {
    const std::scoped_lock lock(mutex_);
    estates_.push_back(std::move(estate));
  }

  /// Frees those that settle within that time.
  void sweep(seconds patience) {
    const std::scoped_lock lock(mutex_);
    for (const auto start = std::chrono::steady_clock::now();; std::this_thread::yield()) {
      std::erase_if(estates_, [](const std::unique_ptr<mpi_estate>& estate) {
        if (!estate->is_settled()) return false;
        if (estate->calls_differed())
          std::fputs("gshard: the ranks of a mesh that has ended made different collectives\n", stderr);
        return true;
      });
      if (estates_.empty() || std::chrono::steady_clock::now() - start >= patience) return;
    }
  }

 private:
  std::mutex mutex_;
  std::list<std::unique_ptr<mpi_estate>> estates_;
};

}  // namespace gshard::detail
