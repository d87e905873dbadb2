#pragma once

#include <mpi.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <thread>
#include <vector>

#include "gshard/backend/runtime.hpp"
#include "gshard/comm/mpi.hpp"
#include "gshard/core/gpu_links.hpp"
#include "gshard/core/mesh.hpp"
#include "gshard/core/rank_body.hpp"
#include "gshard/core/settings.hpp"

namespace gshard::detail {

/// Starts MPI unless the program has, and in that case ends it at exit.
inline void start_mpi(int* argc, char*** argv) {
  int initialized = 0;
  MPI_Initialized(&initialized);
  if (initialized != 0) return;
  int provided = 0;
  check_mpi(MPI_Init_thread(argc, argv, MPI_THREAD_SERIALIZED, &provided), "MPI_Init_thread");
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
  [[nodiscard]] bool has_own_gpu(const executor& space) const {
    const gpu::bus_address mine = gpu::address_of(space.device());
    std::vector<gpu::bus_address> all(static_cast<std::size_t>(size_));
    check_mpi(MPI_Allgather(mine.data(), sizeof(mine), MPI_CHAR, all.data(), sizeof(mine), MPI_CHAR, node_.get()),
              "MPI_Allgather");
    return std::ranges::count(all, mine) == 1;
  }
#endif

 private:
  communicator node_;
  int size_ = 1;
  int place_ = 0;
};

/// A collective over `ranks`.
template <class = void>
context_ptr join_mpi(MPI_Comm ranks, const mesh_request& asked, const run_settings& settings, engine_setup setup,
                     bool may_abort) {
  if (!mpi_is_running()) fail(error_kind::mesh, "mesh: MPI is not running; call MPI_Init first, and MPI_Finalize last");
  if (ranks == MPI_COMM_NULL) fail(error_kind::mesh, "mesh: the communicator is MPI_COMM_NULL");
  int processes = 0;
  int rank = 0;
  check_mpi(MPI_Comm_size(ranks, &processes), "MPI_Comm_size");
  check_mpi(MPI_Comm_rank(ranks, &rank), "MPI_Comm_rank");
  const grid mesh = resolve(asked, processes);
  auto watch = std::make_unique<mpi_watch>(ranks, mesh, settings.timeout, may_abort);
  const mpi_node node(watch->everyone());
  start_backend(node.place());
  // A rank's share of its node, within the cores that the launcher bound it to.
  const int share =
      std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / node.size(), 1, available_cores());
  setup.workers = settings.workers > 0 ? settings.workers : share;
#ifdef GSHARD_DETAIL_GPU
  setup.place_on_node = Kokkos::device_id();  // which follows node.place(), unless the program chose
#endif
  auto self = std::make_shared<context>(mesh, rank, setup);
  self->pads_slots = settings.pads_slots.value_or(self->pads_slots);
  const bool through_host = !host_reads_tensors && !(on_gpu && settings.gpu_aware_mpi);
  self->connect(std::make_unique<mpi_transport>(std::move(watch), self->space(), settings.max_mpi_count, through_host));
#ifdef GSHARD_DETAIL_GPU
  link_gpus(*self, node.has_own_gpu(self->space()), false, settings.timeout);
#endif
  return self;
}
GSHARD_DETAIL_COMPILED(join_mpi<>)

template <class>
context_ptr borrow_mpi(MPI_Comm ranks, const mesh_request& asked, const engine_setup& setup) {
  const run_settings settings;
  if (settings.dry_run_sizes != nullptr) return rank_that_prints_costs(asked, settings, setup);
  context_ptr self = join_mpi(ranks, asked, settings, setup, false);
  start_trace(*self, claim_trace_file(settings), true);
  return self;
}
GSHARD_DETAIL_COMPILED(borrow_mpi<>)

}  // namespace gshard::detail
