#pragma once

#include <mpi.h>

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "gshard/backend/runtime.hpp"
#include "gshard/comm/mpi/transport.hpp"
#include "gshard/core/impl/gpu_links.hpp"
#include "gshard/core/impl/job_launcher.hpp"
#include "gshard/core/impl/mesh_request.hpp"
#include "gshard/core/impl/rank_body.hpp"
#include "gshard/core/mesh.hpp"

namespace gshard::detail {

/// Starts MPI unless the program has, and in that case ends it at exit.
inline void start_mpi(int* argc, char*** argv) {
  int initialized = 0;
  MPI_Initialized(&initialized);
  if (initialized != 0) return;
  int provided = 0;
  check_mpi(MPI_Init_thread(argc, argv, MPI_THREAD_MULTIPLE, &provided), "MPI_Init_thread");
  std::atexit([] {
    if (mpi_is_running()) MPI_Finalize();
  });
}

/// The ranks that share this one's memory. Making it is a collective.
class mpi_node {
 public:
  explicit mpi_node(MPI_Comm ranks) {
    check_mpi(MPI_Comm_split_type(ranks, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, node_.out()), "MPI_Comm_split_type");
    MPI_Comm_size(node_.get(), &size_);
    MPI_Comm_rank(node_.get(), &place_);
  }

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] int place() const { return place_; }

#ifdef GSHARD_DETAIL_GPU
  /// A collective. A launcher may show each process different GPUs under the same numbers, so this compares addresses.
  [[nodiscard]] int ranks_on_gpu(const executor& space) const {
    const gpu::bus_address mine = gpu::address_of(space.device());
    std::vector<gpu::bus_address> all(static_cast<std::size_t>(size_));
    check_mpi(MPI_Allgather(mine.data(), sizeof(mine), MPI_CHAR, all.data(), sizeof(mine), MPI_CHAR, node_.get()),
              "MPI_Allgather");
    return static_cast<int>(std::ranges::count(all, mine));
  }
#endif

 private:
  communicator node_;
  int size_ = 1;
  int place_ = 0;
};

inline int process_count(MPI_Comm ranks) {
  if (!mpi_is_running()) fail(error_kind::mesh, "mesh: MPI is not running; call MPI_Init first, and MPI_Finalize last");
  if (ranks == MPI_COMM_NULL) fail(error_kind::mesh, "mesh: the communicator is MPI_COMM_NULL");
  int processes = 0;
  check_mpi(MPI_Comm_size(ranks, &processes), "MPI_Comm_size");
  return processes;
}

/// An error that every process of the job has.
struct shared_error : error {
  explicit shared_error(const error& cause) : error(cause) {}
};

/// Runs work that is outside any mesh. If it throws, this process joins the start of the next run to tell the others,
/// who would else wait for it there. All then throw one error.
template <class Work>
auto sharing_failure(const Work& work, seconds timeout = run_settings::default_timeout) {
  try {
    return work();
  } catch (const shared_error&) {
    throw;
  } catch (const std::exception& fault) {
    start_mpi(nullptr, nullptr);
    const auto* known = dynamic_cast<const error*>(&fault);
    const error cause(known != nullptr ? known->kind() : error_kind::rank_failed, fault.what());
    const grid all{{process_count(MPI_COMM_WORLD)}, {"processes"}};
    throw shared_error(mpi_watch(MPI_COMM_WORLD, all, timeout, true, &cause).abandon(cause));
  }
}

/// A mesh that the program owns may outlive MPI, but its messages and its courier's thread must not.
inline void retire_at_mpi_finalize(const std::shared_ptr<mpi_link>& link) {
  static std::mutex mutex;
  static auto& links = *new std::vector<std::weak_ptr<mpi_link>>;  // MPI may end at exit, after any static
  const auto retire_all = [] {
    // A rank that has timed out never settles, and nothing is lost by not waiting for one that is only late.
    constexpr seconds patience{5};
    try {
      for (const std::weak_ptr<mpi_link>& each : links) {
        const auto live = each.lock();
        if (live) live->watch->drain();
        if (live) live->watch->retire();
      }
      retired_estates::all().sweep(patience);
    } catch (const error& fault) {
      std::fprintf(stderr, "gshard: %s\n", fault.what());
    }
  };
  const std::scoped_lock lock(mutex);
  if (links.empty()) at_mpi_finalize(retire_all);
  std::erase_if(links, [](const auto& each) { return each.expired(); });
  links.push_back(link);
}

/// A collective over `ranks`. What it throws, it throws on all of them.
inline context_ptr join_mpi(MPI_Comm ranks, const grid& mesh, const run_settings& settings, engine_setup setup,
                            bool may_abort) {
  int rank = 0;
  check_mpi(MPI_Comm_rank(ranks, &rank), "MPI_Comm_rank");
  auto watch = std::make_unique<mpi_watch>(ranks, mesh, settings.timeout, may_abort);
  const mpi_node node(watch->everyone());
  context_ptr self;
  try {
    start_backend(node.place());
    // A rank's share of its node, within the cores that the launcher bound it to.
    const int share =
        std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / node.size(), 1, available_cores());
    setup.workers = settings.workers > 0 ? settings.workers : share;
    self = std::make_shared<context>(mesh, rank, setup);
  } catch (const std::exception& cause) {
    throw watch->abandon({error_kind::mesh, cause.what()});
  }
  watch->begin(self->space());
  self->overlap = {true, !settings.overlaps || !watch->moves_unattended()};
  self->pads_slots = settings.pads_slots.value_or(self->pads_slots);
  self->ranks_on_memory = self->processes_on_node = node.size();
  const auto link = std::make_shared<mpi_link>(
      mpi_link{std::move(watch), &self->space(), settings.mpi_message_bytes, settings.gpu_aware_mpi, {}});
  self->connect(std::make_unique<mpi_transport>(link));
  if (!may_abort) retire_at_mpi_finalize(link);
#ifdef GSHARD_DETAIL_GPU
  self->ranks_on_memory = node.ranks_on_gpu(self->space());
  // A mesh that the program owns ends whenever its last handle goes, which is not at one time on all ranks.
  if (auto teardown = link_gpus(*self, false, settings); teardown && !may_abort) at_mpi_finalize(std::move(teardown));
#endif
  return self;
}

inline void run_on_mpi(const mesh_request& asked, const run_settings& settings, rank_body body) {
  start_mpi(nullptr, nullptr);
  std::string trace_file;
  const grid mesh = sharing_failure(
      [&] {
        check_launcher(process_count(MPI_COMM_WORLD));
        grid sized = resolve(asked, process_count(MPI_COMM_WORLD));
        trace_file = claim_trace_file(settings);
        return sized;
      },
      settings.timeout);
  std::optional<error> fault;
  try {
    fault = run_rank(join_mpi(MPI_COMM_WORLD, mesh, settings, {}, true), body, trace_file, true);
  } catch (const error& cause) {
    fault = cause;
  }
  if (fault) throw shared_error(*fault);
}

template <class Communicator>
context_ptr borrow_mpi(Communicator ranks, const mesh_request& asked, const engine_setup& setup) {
  const run_settings settings;
  if (settings.dry_run_sizes != nullptr) return rank_that_prints_costs(asked, settings, setup);
  context_ptr self = join_mpi(ranks, resolve(asked, process_count(ranks)), settings, setup, false);
  start_trace(*self, claim_trace_file(settings), true);
  return self;
}

}  // namespace gshard::detail
