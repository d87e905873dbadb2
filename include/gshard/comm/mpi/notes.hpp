#pragma once

// What MPI ranks tell each other outside collectives, and the clearing up of messages that nobody waits for.

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
#include <utility>
#include <vector>

#include "gshard/comm/mpi/basics.hpp"
#include "gshard/comm/mpi/call_order.hpp"

namespace gshard::detail {

struct note {
  enum class subject : std::uint8_t {
    probe,
    fault,      // all must come and compare reports
    present,    // in a roll call
    unwinding,  // the sender's mesh is gone
  };

  subject about = subject::probe;
  int sender = 0;
  probe asked;
};

class mailbox {
 public:
  explicit mailbox(MPI_Comm ranks) : ranks_(ranks) {}

  /// A send ends only once it has been received, so a rank knows whether it leaves any behind.
  void post(int rank, const note& content) {
    loose_end& sent = loose_ends_.emplace_back();
    sent.content = content;
    check_mpi(MPI_Issend(&sent.content, sizeof(note), MPI_BYTE, rank, tag, ranks_, &sent.request), "MPI_Issend");
    ++balance_;
  }

  std::optional<note> collect() {
    const std::optional<MPI_Status> waiting = next_message(tag);
    if (!waiting) return std::nullopt;
    note content;
    check_mpi(MPI_Recv(&content, sizeof(note), MPI_BYTE, waiting->MPI_SOURCE, tag, ranks_, MPI_STATUS_IGNORE),
              "MPI_Recv");
    --balance_;
    return content;
  }

  /// Takes over a collective's request. MPI can cancel a receive, but a send must be received.
  void adopt(MPI_Request request, bool is_receive) {
    if (request == MPI_REQUEST_NULL) return;
    if (is_receive) check_mpi(MPI_Cancel(&request), "MPI_Cancel");
    loose_ends_.emplace_back().request = request;
  }

  /// Receives whatever has arrived, notes and data alike, into nothing.
  void discard_arrivals() {
    while (const std::optional<MPI_Status> waiting = next_message(MPI_ANY_TAG)) {
      int bytes = 0;
      MPI_Get_count(&*waiting, MPI_BYTE, &bytes);
      loose_end& unwanted = loose_ends_.emplace_back();
      unwanted.data.resize(static_cast<std::size_t>(bytes));
      check_mpi(MPI_Irecv(unwanted.data.data(), bytes, MPI_BYTE, waiting->MPI_SOURCE, waiting->MPI_TAG, ranks_,
                          &unwanted.request),
                "MPI_Irecv");
      --balance_;
    }
  }

  /// Forgets the requests that have ended, and counts the rest.
  std::size_t tidy() {
    std::erase_if(loose_ends_, [&](loose_end& each) {
      int ended = 0;
      int was_cancelled = 0;
      MPI_Status status;
      check_mpi(MPI_Test(&each.request, &ended, &status), "MPI_Test");
      if (ended != 0) MPI_Test_cancelled(&status, &was_cancelled);
      balance_ += was_cancelled != 0 ? 1 : 0;
      return ended != 0;
    });
    return loose_ends_.size();
  }

  /// The sends that have started, less the receives that have and were not cancelled.
  [[nodiscard]] std::int64_t balance() const { return balance_; }

 private:
  static constexpr int tag = 0;  // of the group along no axis, which has no messages of its own

  struct loose_end {
    MPI_Request request = MPI_REQUEST_NULL;
    note content;
    std::vector<std::byte> data;
  };

  [[nodiscard]] std::optional<MPI_Status> next_message(int wanted) const {
    int found = 0;
    MPI_Status status;
    check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, wanted, ranks_, &found, &status), "MPI_Iprobe");
    return found != 0 ? std::optional(status) : std::nullopt;
  }

  MPI_Comm ranks_;
  std::list<loose_end> loose_ends_;
  std::int64_t balance_ = 0;
};

}  // namespace gshard::detail
