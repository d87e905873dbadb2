#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "gshard/backend/executor.hpp"
#include "gshard/comm/faults.hpp"
#include "gshard/comm/mpi/basics.hpp"
#include "gshard/comm/transport.hpp"

namespace gshard::detail {

/// What a collective sends, or what it receives.
struct mpi_side {
  std::byte* data = nullptr;
  bool is_mirrored = false;  // if so, `data` points to a copy on the host
  std::vector<std::byte> mirror;
  std::vector<int> counts;
  std::vector<int> offsets;
};

/// Keeps MPI ranks from hanging. Before each collective the whole mesh compares calls in one small all-reduce, in
/// which a rank that has thrown takes part too; and every wait has a deadline, after which a roll call finds who is
/// missing.
class mpi_watch {
 public:
  /// A rank that has `failed` already goes on to `abandon`, where the others compare their meshes.
  mpi_watch(MPI_Comm ranks, const grid& mesh, seconds timeout, bool may_abort, const error* failed = nullptr)
      : mesh_(mesh), timeout_(timeout), may_abort_(may_abort), has_started_(failed == nullptr) {
    check_mpi(MPI_Comm_rank(ranks, &rank_), "MPI_Comm_rank");
    if (failed != nullptr) unreported_ = thrown_error(rank_, *failed);
    call start = meeting("the start of the run", mesh);
    current_ = start;
    complete("MPI_Comm_idup", [&](MPI_Request* request) { return MPI_Comm_idup(ranks, control_.out(), request); });
    check_mpi(MPI_Comm_set_errhandler(everyone(), MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
    connected_ = true;
    for (const int size : mesh.sizes) start.arguments = (hasher(start.arguments) << size).value();
    if (mesh.order) {
      for (const int rank : mesh.order->ranks) start.arguments = (hasher(start.arguments) << rank).value();
    }
    if (has_started_) agree(start, 0);
  }

  mpi_watch(const mpi_watch&) = delete;
  mpi_watch& operator=(const mpi_watch&) = delete;

  // On a borrowed communicator no launcher catches a rank's exception, so unwinding is the only sign of it. The rank
  // must not wait, since the others may have nothing more to do on this mesh.
  ~mpi_watch() {
    if (fault_ || may_abort_ || std::uncaught_exceptions() <= exceptions_at_start_ || !mpi_is_running()) return;
    tell_everyone(unwinding);
    *control_.out() = MPI_COMM_NULL;  // so that no later communicator inherits the messages
  }

  /// The pool whose buffers MPI is given.
  void guard(executor& space) { space_ = &space; }

  /// Keeps a collective's arguments for as long as MPI may read them.
  mpi_side& side(std::size_t which) {
    check();
    return lent_->sides.at(which);
  }

  void check() const {
    if (fault_) throw error(*fault_);
  }

  /// Lets MPI move data, which it does only when it is called, and hears of a rank that has left.
  void progress() {
    check();
    if (mpi_is_running()) listen_for_unwinding();
  }

  [[nodiscard]] MPI_Comm everyone() const { return control_.get(); }

  /// Returns the largest `size` on any rank, once all have made this call.
  index_t agree(const call& c, index_t size) {
    check();
    if (!mpi_is_running()) fail(error_kind::mesh, "mesh: MPI has ended; call MPI_Finalize after the last collective");
    current_ = c;
    const auto signature = static_cast<std::int64_t>(c.signature() >> 2U);
    const ballot result = vote({signature, -signature, size});
    if (result[0] != -result[1]) throw compare_reports(nullptr);
    return result[2];
  }

  error abandon(const error& cause) {
    if (fault_) return *fault_;
    current_ = meeting("the report of an error", mesh_);
    if (has_started_) unreported_ = thrown_error(rank_, cause);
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
      if (waited > patience && connected_) listen();
      if (may_abort_ && waited > longest_silence) print_unreported();
      if (waited > timeout_) give_up();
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

  struct lent_memory {
    ballot votes{};
    std::vector<report> reports;
    std::array<mpi_side, 2> sides;
  };

  static constexpr seconds patience{0.05};
  static constexpr seconds roll_call_length{1};
  static constexpr seconds longest_silence{2};  // of a rank with an error, while the others are busy
  // Tags of messages with no content.
  static constexpr int present = 1;
  static constexpr int unwinding = 2;

  ballot vote(const ballot& mine) {
    lent_->votes = mine;
    complete("MPI_Iallreduce", [&](MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, lent_->votes.data(), 3, MPI_INT64_T, MPI_MAX, everyone(), request);
    });
    return lent_->votes;
  }

  error compare_reports(const error* cause) {
    std::vector<report>& reports = lent_->reports;
    reports.resize(static_cast<std::size_t>(mesh_.size()));
    report& mine = reports[static_cast<std::size_t>(rank_)];
    if (cause != nullptr) mine = {1, cause->kind(), {}};
    (cause != nullptr ? cause->what() : describe(current_, mesh_)).copy(mine.message.data(), mine.message.size() - 1);
    complete("MPI_Iallgather", [&](MPI_Request* request) {
      return MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, reports.data(), sizeof(report), MPI_BYTE, everyone(),
                            request);
    });
    const auto is_mine = [&](const report& theirs) { return theirs.threw != 0 && theirs.message == mine.message; };
    if (!has_started_ && std::ranges::all_of(reports, is_mine)) return fault_.emplace(*cause);
    std::vector<whereabouts> places;
    for (const report& theirs : reports) {
      const auto rank = static_cast<int>(places.size());
      if (theirs.threw != 0) return fault_.emplace(thrown_error(rank, {theirs.kind, theirs.message.data()}));
      places.push_back({rank, theirs.message.data()});
    }
    return fault_.emplace(mismatch_error(places));
  }

  void tell_everyone(int tag) const {
    for (int rank = 0; rank < mesh_.size(); ++rank) {
      MPI_Request request = MPI_REQUEST_NULL;
      if (rank != rank_ && MPI_Isend(nullptr, 0, MPI_BYTE, rank, tag, everyone(), &request) == MPI_SUCCESS) {
        MPI_Request_free(&request);
      }
    }
  }

  [[nodiscard]] std::optional<int> sender(int rank, int tag) const {
    int heard = 0;
    MPI_Status status;
    check_mpi(MPI_Iprobe(rank, tag, everyone(), &heard, &status), "MPI_Iprobe");
    return heard != 0 ? std::optional(status.MPI_SOURCE) : std::nullopt;
  }

  void listen_for_unwinding() {
    if (const auto rank = sender(MPI_ANY_SOURCE, unwinding)) {
      walk_away(
          thrown_error(*rank, {error_kind::rank_failed, text("its mesh was gone before ", describe(current_, mesh_))}));
    }
  }

  void listen() {
    listen_for_unwinding();
    if (sender(MPI_ANY_SOURCE, present)) give_up();
  }

  std::vector<int> call_the_roll() {
    tell_everyone(present);
    std::vector<int> missing(static_cast<std::size_t>(mesh_.size()));
    std::iota(missing.begin(), missing.end(), 0);
    for (const auto start = clock::now(); clock::now() - start < roll_call_length; std::this_thread::yield()) {
      std::erase_if(missing, [&](int rank) { return rank == rank_ || sender(rank, present); });
    }
    return missing;
  }

  void print_unreported() {
    if (const auto fault = std::exchange(unreported_, std::nullopt))
      std::fprintf(stderr, "gshard: %s\n", fault->what());
  }

  [[noreturn]] void give_up() {
    print_unreported();
    const std::vector<int> missing = connected_ ? call_the_roll() : std::vector<int>{};
    const error fault = timeout_error(missing, describe(current_, mesh_), timeout_);
    if (may_abort_) {
      // The lowest rank that answered speaks for all, and the rest leave it time to.
      if (std::ranges::lower_bound(missing, rank_) - missing.begin() < rank_) {
        std::this_thread::sleep_for(2 * roll_call_length);
      }
      std::fprintf(stderr, "gshard: %s\n", fault.what());
      MPI_Abort(MPI_COMM_WORLD, 1);
    }
    walk_away(fault);
  }

  // A collective cannot be cancelled, so all that MPI was given for it is left to MPI for good.
  [[noreturn]] void walk_away(const error& fault) {
    fault_ = fault;
    *control_.out() = MPI_COMM_NULL;
    if (space_ != nullptr) space_->stop_recycling();
    [[maybe_unused]] const lent_memory* kept = lent_.release();
    throw error(fault);
  }

  grid mesh_;
  seconds timeout_;
  bool may_abort_;
  bool has_started_;
  communicator control_;
  bool connected_ = false;
  int rank_ = 0;
  call current_;
  std::unique_ptr<lent_memory> lent_ = std::make_unique<lent_memory>();
  executor* space_ = nullptr;
  int exceptions_at_start_ = std::uncaught_exceptions();
  std::optional<error> unreported_;  // what this rank threw, while it waits to tell the others
  std::optional<error> fault_;
};

}  // namespace gshard::detail
