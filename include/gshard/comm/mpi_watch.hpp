#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "gshard/comm/faults.hpp"
#include "gshard/comm/transport.hpp"

namespace gshard::detail {

inline void check_mpi(int code, const char* function) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> message{};
  int length = 0;
  MPI_Error_string(code, message.data(), &length);
  fail(error_kind::backend, function, ": ", message.data());
}

/// Owns a communicator. A tensor may outlive MPI_Finalize, after which nothing may be freed.
class communicator {
 public:
  communicator() = default;
  communicator(const communicator&) = delete;
  communicator& operator=(const communicator&) = delete;
  ~communicator() {
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (finalized == 0 && handle_ != MPI_COMM_NULL) MPI_Comm_free(&handle_);
  }

  MPI_Comm* out() { return &handle_; }
  [[nodiscard]] MPI_Comm get() const { return handle_; }

 private:
  MPI_Comm handle_ = MPI_COMM_NULL;
};

/// Keeps MPI ranks from hanging. Before each collective the whole mesh compares calls in one small all-reduce, in
/// which a rank that has thrown takes part too; and every wait has a deadline, after which a roll call finds who is
/// missing.
class mpi_watch {
 public:
  mpi_watch(MPI_Comm ranks, const grid& mesh, seconds timeout, bool may_abort)
      : mesh_(mesh), timeout_(timeout), may_abort_(may_abort) {
    check_mpi(MPI_Comm_rank(ranks, &rank_), "MPI_Comm_rank");
    call start = meeting("the start of the run", mesh);
    current_ = start;
    complete("MPI_Comm_idup", [&](MPI_Request* request) { return MPI_Comm_idup(ranks, control_.out(), request); });
    check_mpi(MPI_Comm_set_errhandler(everyone(), MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
    connected_ = true;
    for (const int size : mesh.sizes) start.arguments = (hasher(start.arguments) << size).value();
    agree(start, 0);
  }

  [[nodiscard]] MPI_Comm everyone() const { return control_.get(); }

  /// Returns the largest `size` on any rank, once all have made this call.
  index_t agree(const call& c, index_t size) {
    if (fault_) throw error(*fault_);
    current_ = c;
    const auto signature = static_cast<std::int64_t>(c.signature() >> 2U);
    const ballot result = vote({signature, -signature, size});
    if (result[0] != -result[1]) throw compare_reports(nullptr);
    return result[2];
  }

  error abandon(const error& cause) {
    if (fault_) return *fault_;
    current_ = meeting("the report of an error", mesh_);
    unreported_ = thrown_error(rank_, cause);
    vote({INT64_MAX, INT64_MAX, 0});
    return compare_reports(&cause);
  }

  void wait(std::span<MPI_Request> requests) {
    const auto start = clock::now();
    for (int done = 0;;) {
      check_mpi(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE),
                "MPI_Testall");
      if (done != 0) return;
      const seconds waited = clock::now() - start;
      if (waited > timeout_ || (waited > patience && connected_ && someone_called_the_roll())) give_up();
      if (waited > patience / 1000) std::this_thread::yield();
    }
  }

  /// Starts one non-blocking call, which `start` is given a request for, and waits for it.
  template <class Start>
  void complete(const char* function, Start start) {
    MPI_Request request = MPI_REQUEST_NULL;
    check_mpi(start(&request), function);
    wait({&request, 1});
  }

 private:
  using clock = std::chrono::steady_clock;
  using ballot = std::array<std::int64_t, 3>;

  struct report {
    int threw = 0;
    error_kind kind = error_kind::rank_failed;
    std::array<char, 1000> message{};
  };

  static constexpr seconds patience{0.05};
  static constexpr seconds roll_call_length{1};
  static constexpr int present = 1;  // the tag of a roll call's messages

  ballot vote(const ballot& mine) {
    *ballot_ = mine;
    complete("MPI_Iallreduce", [&](MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, ballot_->data(), 3, MPI_INT64_T, MPI_MAX, everyone(), request);
    });
    return *ballot_;
  }

  error compare_reports(const error* cause) {
    std::vector<report> reports(static_cast<std::size_t>(mesh_.size()));
    report& mine = reports[static_cast<std::size_t>(rank_)];
    if (cause != nullptr) mine = {1, cause->kind(), {}};
    (cause != nullptr ? cause->what() : describe(current_, mesh_)).copy(mine.message.data(), mine.message.size() - 1);
    complete("MPI_Iallgather", [&](MPI_Request* request) {
      return MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, reports.data(), sizeof(report), MPI_BYTE, everyone(),
                            request);
    });
    std::vector<whereabouts> places;
    for (const report& theirs : reports) {
      const auto rank = static_cast<int>(places.size());
      if (theirs.threw != 0) return fault_.emplace(thrown_error(rank, {theirs.kind, theirs.message.data()}));
      places.push_back({rank, theirs.message.data()});
    }
    return fault_.emplace(mismatch_error(places));
  }

  [[nodiscard]] bool heard_from(int rank) const {
    int heard = 0;
    check_mpi(MPI_Iprobe(rank, present, everyone(), &heard, MPI_STATUS_IGNORE), "MPI_Iprobe");
    return heard != 0;
  }
  [[nodiscard]] bool someone_called_the_roll() const { return heard_from(MPI_ANY_SOURCE); }

  std::vector<int> call_the_roll() {
    std::vector<int> missing;
    for (int rank = 0; rank < mesh_.size(); ++rank) {
      if (rank == rank_) continue;
      missing.push_back(rank);
      MPI_Request request = MPI_REQUEST_NULL;
      check_mpi(MPI_Isend(nullptr, 0, MPI_BYTE, rank, present, everyone(), &request), "MPI_Isend");
      MPI_Request_free(&request);
    }
    for (const auto start = clock::now(); clock::now() - start < roll_call_length; std::this_thread::yield()) {
      std::erase_if(missing, [&](int rank) { return heard_from(rank); });
    }
    return missing;
  }

  [[noreturn]] void give_up() {
    if (unreported_) std::fprintf(stderr, "gshard: %s\n", unreported_->what());
    const std::vector<int> missing = connected_ ? call_the_roll() : std::vector<int>{};
    fault_ = timeout_error(missing, describe(current_, mesh_), timeout_);
    if (may_abort_) {
      // The lowest rank that answered speaks for all, and the rest leave it time to.
      if (std::ranges::lower_bound(missing, rank_) - missing.begin() < rank_) {
        std::this_thread::sleep_for(2 * roll_call_length);
      }
      std::fprintf(stderr, "gshard: %s\n", fault_->what());
      MPI_Abort(MPI_COMM_WORLD, 1);
    }
    // A collective cannot be cancelled, so MPI may still use the communicator and write to the ballot.
    *control_.out() = MPI_COMM_NULL;
    [[maybe_unused]] const ballot* kept = ballot_.release();
    throw error(*fault_);
  }

  grid mesh_;
  seconds timeout_;
  bool may_abort_;
  communicator control_;
  bool connected_ = false;
  int rank_ = 0;
  call current_;
  std::unique_ptr<ballot> ballot_ = std::make_unique<ballot>();
  std::optional<error> unreported_;  // what this rank threw, while it waits to tell the others
  std::optional<error> fault_;
};

}  // namespace gshard::detail
