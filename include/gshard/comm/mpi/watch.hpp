#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "gshard/backend/executor.hpp"
#include "gshard/comm/faults.hpp"
#include "gshard/comm/mpi/settlement.hpp"

namespace gshard::detail {

/// Keeps MPI ranks from hanging. The whole mesh meets only to vote: at its start, at its end, and when a rank has
/// thrown or has found calls that differ. Every wait has a deadline, after which a roll call finds who is missing.
class mpi_watch {
 public:
  /// A rank that has `failed` already goes on to `abandon`, where the others compare their meshes.
  mpi_watch(MPI_Comm ranks, const grid& mesh, seconds timeout, bool may_abort, const error* failed = nullptr)
      : mesh_(mesh), timeout_(timeout), may_abort_(may_abort), has_mesh_(failed == nullptr) {
    check_mpi(MPI_Comm_rank(ranks, &rank_), "MPI_Comm_rank");
    if (failed != nullptr) unreported_ = thrown_error(rank_, *failed);
    current_ = meeting("the start of the run", mesh);
    retired_estates::all().sweep(seconds(0));
    for (communicator* own : {&estate_->everyone, &estate_->farewell}) {
      complete("MPI_Comm_idup", [&](MPI_Request* request) { return MPI_Comm_idup(ranks, own->out(), request); });
      check_mpi(MPI_Comm_set_errhandler(own->get(), MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
    }
    estate_->notes = std::make_unique<mailbox>(everyone());
    courier_ = std::make_unique<courier>(everyone(), mesh.sizes.size());
    if (has_mesh_) compare_meshes();
  }

  mpi_watch(const mpi_watch&) = delete;
  mpi_watch& operator=(const mpi_watch&) = delete;

  // On a borrowed communicator no launcher catches a rank's exception, so unwinding is the only sign of it. The rank
  // must not wait long, since the others may have nothing more to do on this mesh.
  ~mpi_watch() {
    if (!is_running_ || !mpi_is_running()) return;
    try {
      const bool is_unwinding = std::uncaught_exceptions() > exceptions_at_start_;
      if (is_unwinding) tell_everyone(note::subject::unwinding);
      retire(is_unwinding);
      if (is_unwinding) retired_estates::all().sweep(roll_call_length);  // MPI may yet have to connect
    } catch (...) {
      leave_to_mpi();
    }
  }

  [[nodiscard]] MPI_Comm everyone() const { return estate_->everyone.get(); }

  /// Whether a collective goes on while the rank does other things.
  [[nodiscard]] bool moves_unattended() const { return courier_->may_have_thread(); }

  /// Ends a mesh that the program owns, with no wait for the other ranks.
  void retire(bool has_failed = false) {
    if (!std::exchange(is_running_, false)) return;
    estate_->start_settling(*courier_, order_.checksum(), has_failed);
    retired_estates::all().add(std::move(estate_));
  }

  /// The second vote, once every rank has its executor, whose buffers MPI will be given.
  void begin(executor& space) {
    space_ = &space;
    compare_meshes();
    is_running_ = true;
  }

  void check() const {
    if (fault_) throw error(*fault_);
  }

  void start(const std::shared_ptr<delivery>& work, const group& members) {
    check();
    if (!is_running_ || !mpi_is_running())
      fail(error_kind::mesh, "mesh: MPI has ended; call MPI_Finalize after the last collective");
    current_ = work->description;
    work->place = order_.enter(work->description, members);
    courier_->start(work);
    if (clock::now() - last_listened_ > patience) listen(nullptr);
  }

  void await(const delivery& work) {
    check();
    if (work.has_ended) return;
    current_ = work.description;
    wait([&] { return courier_->advance(); }, [&] { return work.has_ended.load(); }, &work.place);
  }

  /// Lets MPI move data, and hears of faults.
  void progress() {
    check();
    if (!is_running_ || !mpi_is_running()) return;
    courier_->advance();
    listen(nullptr);
  }

  /// Waits for the collectives that nothing else has waited for.
  void drain() {
    while (const std::shared_ptr<delivery> work = is_running_ ? courier_->oldest() : nullptr) await(*work);
  }

  /// A collective. It finds the calls that differed without making any rank wait.
  void close() {
    drain();
    current_ = meeting("the end of the run", mesh_);
    is_running_ = false;
    if (!vote(0)) throw compare_reports(nullptr);
    settle();
    if (estate_->calls_differed()) throw compare_reports(nullptr);
  }

  error abandon(const error& cause) {
    if (fault_) return *fault_;
    current_ = meeting("the report of an error", mesh_);
    if (has_mesh_) unreported_ = thrown_error(rank_, cause);
    if (is_running_) tell_everyone(note::subject::fault);
    return join_inquiry(&cause);
  }

 private:
  using clock = std::chrono::steady_clock;

  static constexpr seconds patience{0.05};
  static constexpr seconds roll_call_length{1};
  static constexpr seconds longest_silence{2};  // of a rank with an error, while the others are busy

  /// The deadline runs from the last time that `advance` got anywhere.
  void wait(function_ref<bool()> advance, function_ref<bool()> is_over, const call_place* place) {
    seconds next_probe = patience;
    for (auto since = clock::now();;) {
      const bool has_moved = advance();
      if (is_over()) return;
      if (has_moved) {
        since = clock::now();
        next_probe = patience;
      }
      const seconds waited = clock::now() - since;
      if (waited > patience / 50 && estate_->notes) listen(place);
      if (waited > next_probe && place != nullptr) {
        act_on(order_.ask(*place, rank_));
        next_probe += std::min(next_probe, longest_silence);
      }
      if (may_abort_ && waited > longest_silence) print_unreported();
      if (waited > timeout_) give_up();
      if (waited > patience / 1000) std::this_thread::yield();
    }
  }

  /// Starts one of MPI's non-blocking collectives, which `start` is given a request for, and waits for it.
  template <class Start>
  void complete(const char* function, Start start) {
    MPI_Request request = MPI_REQUEST_NULL;
    check_mpi(start(&request), function);
    const auto is_over = [&] {
      int ended = 0;
      check_mpi(MPI_Test(&request, &ended, MPI_STATUS_IGNORE), function);
      return ended != 0;
    };
    wait([] { return false; }, is_over, nullptr);
  }

  /// True if every rank has this opinion. To have none is to object.
  bool vote(std::optional<std::uint64_t> opinion) {
    auto& bits = estate_->votes = {opinion.value_or(UINT64_MAX), ~opinion.value_or(0)};
    complete("MPI_Iallreduce", [&](MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, bits.data(), 2, MPI_UINT64_T, MPI_BOR, everyone(), request);
    });
    return bits[0] == ~bits[1];
  }

  void compare_meshes() {
    hasher mesh(1);
    for (const int size : mesh_.sizes) mesh << size;
    if (mesh_.order) {
      for (const int rank : mesh_.order->ranks) mesh << rank;
    }
    if (!vote(mesh.value())) throw compare_reports(nullptr);
  }

  error join_inquiry(const error* cause) {
    is_running_ = false;
    estate_->stop(*courier_);
    vote(std::nullopt);
    return compare_reports(cause);
  }

  error compare_reports(const error* cause) {
    std::vector<fault_report>& reports = estate_->reports;
    reports.resize(static_cast<std::size_t>(mesh_.size()));
    fault_report& mine = reports[static_cast<std::size_t>(rank_)];
    if (cause != nullptr) mine = {1, cause->kind(), {}, {}};
    mine.calls = order_.recent(current_.axes & ~mesh_.unit_axes(), mesh_);
    (cause != nullptr ? cause->what() : describe(current_, mesh_)).copy(mine.message.data(), mine.message.size() - 1);
    complete("MPI_Iallgather", [&](MPI_Request* request) {
      return MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, reports.data(), sizeof(fault_report), MPI_BYTE,
                            everyone(), request);
    });
    settle();
    const auto is_mine = [&](const fault_report& theirs) {
      return theirs.threw != 0 && theirs.message == mine.message;
    };
    if (!has_mesh_ && std::ranges::all_of(reports, is_mine)) return fault_.emplace(*cause);
    std::vector<whereabouts> places;
    for (const fault_report& theirs : reports) {
      const auto rank = static_cast<int>(places.size());
      if (theirs.threw != 0) return fault_.emplace(thrown_error(rank, {theirs.kind, theirs.message.data()}));
      places.push_back({rank, theirs.message.data()});
    }
    return fault_.emplace(mismatch_error(earlier_difference().value_or(places)));
  }

  [[nodiscard]] std::optional<std::vector<whereabouts>> earlier_difference() const {
    std::map<std::pair<axis_set, int>, int> first_of_group;
    for (int rank = 0; const fault_report& theirs : estate_->reports) {
      const int first = first_of_group.try_emplace({theirs.calls.axes, theirs.calls.first_rank}, rank).first->second;
      if (const auto calls = estate_->reports[static_cast<std::size_t>(first)].calls.earlier_difference(theirs.calls))
        return std::vector<whereabouts>{{first, (*calls)[0]}, {rank, (*calls)[1]}};
      ++rank;
    }
    return std::nullopt;
  }

  void settle() {
    estate_->start_settling(*courier_, order_.checksum(), false);
    wait([] { return false; }, [&] { return estate_->is_settled(); }, nullptr);
  }

  void tell_everyone(note::subject about) const {
    for (int rank = 0; rank < mesh_.size(); ++rank) {
      if (rank != rank_) estate_->notes->post(rank, {about, rank_, {}});
    }
  }

  void act_on(const call_order::verdict& found) {
    if (found.onward) estate_->notes->post(found.onward->first, {note::subject::probe, rank_, found.onward->second});
    if (!found.differs) return;
    tell_everyone(note::subject::fault);
    throw join_inquiry(nullptr);
  }

  void listen(const call_place* waiting) {
    last_listened_ = clock::now();
    if (is_running_) estate_->notes->tidy();
    while (const std::optional<note> heard = estate_->notes->collect()) {
      if (heard->about == note::subject::unwinding) {
        walk_away(thrown_error(
            heard->sender, {error_kind::rank_failed, text("its mesh was gone before ", describe(current_, mesh_))}));
      }
      if (heard->about == note::subject::present) give_up(heard->sender);
      // A rank that is still in the first votes may hear from one that has left them, and thrown.
      if (heard->about == note::subject::fault) is_summoned_ = true;
      if (is_running_ && !is_summoned_) act_on(order_.answer(heard->asked, rank_, waiting));
    }
    if (is_running_ && is_summoned_) throw join_inquiry(nullptr);
  }

  std::vector<int> call_the_roll(int caller) {
    tell_everyone(note::subject::present);
    std::set<int> missing;
    for (int rank = 0; rank < mesh_.size(); ++rank) {
      if (rank != rank_ && rank != caller) missing.insert(rank);
    }
    for (const auto start = clock::now(); clock::now() - start < roll_call_length; std::this_thread::yield()) {
      const std::optional<note> heard = estate_->notes->collect();
      if (heard && heard->about == note::subject::present) missing.erase(heard->sender);
    }
    return {missing.begin(), missing.end()};
  }

  void print_unreported() {
    if (const auto fault = std::exchange(unreported_, std::nullopt))
      std::fprintf(stderr, "gshard: %s\n", fault->what());
  }

  [[noreturn]] void give_up(int caller = -1) {
    print_unreported();
    const std::vector<int> missing = estate_->notes ? call_the_roll(caller) : std::vector<int>{};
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

  /// For good, so that no later communicator inherits the messages.
  void leave_to_mpi() noexcept { [[maybe_unused]] const mpi_estate* kept = estate_.release(); }

  /// Ranks that have only heard of another's exception can still settle with it.
  [[noreturn]] void walk_away(const error& fault) {
    fault_ = fault;
    if (space_ != nullptr) estate_->held_memory = space_->hold_freed_blocks();
    if (fault.kind() != error_kind::timeout) retire(true);
    if (std::exchange(is_running_, false)) estate_->stop(*courier_);
    leave_to_mpi();
    throw error(fault);
  }

  grid mesh_;
  seconds timeout_;
  bool may_abort_;
  bool has_mesh_;
  bool is_running_ = false;   // between the votes
  bool is_summoned_ = false;  // to compare reports
  int rank_ = 0;
  std::unique_ptr<mpi_estate> estate_ = std::make_unique<mpi_estate>();
  std::unique_ptr<courier> courier_;
  call_order order_;
  call current_;
  clock::time_point last_listened_ = clock::now();
  executor* space_ = nullptr;
  int exceptions_at_start_ = std::uncaught_exceptions();
  std::optional<error> unreported_;  // what this rank threw, while it waits to tell the others
  std::optional<error> fault_;
};

}  // namespace gshard::detail
