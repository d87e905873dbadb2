#pragma once

#include <mpi.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <thread>

#include "gshard/backend/arena.hpp"
#include "gshard/comm/mpi.hpp"
#include "gshard/core/mesh.hpp"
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

/// A collective: how many of the ranks share this one's memory.
inline int ranks_on_node(MPI_Comm ranks) {
  communicator node;
  check_mpi(MPI_Comm_split_type(ranks, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, node.out()), "MPI_Comm_split_type");
  int count = 1;
  MPI_Comm_size(node.get(), &count);
  return count;
}

/// A collective over `ranks`.
template <class>
context_ptr join_mpi(MPI_Comm ranks, const grid& asked, const run_settings& settings, bool may_abort) {
  if (!mpi_is_running()) fail(error_kind::mesh, "mesh: MPI is not running; call MPI_Init first, and MPI_Finalize last");
  if (ranks == MPI_COMM_NULL) fail(error_kind::mesh, "mesh: the communicator is MPI_COMM_NULL");
  int processes = 0;
  int rank = 0;
  check_mpi(MPI_Comm_size(ranks, &processes), "MPI_Comm_size");
  check_mpi(MPI_Comm_rank(ranks, &rank), "MPI_Comm_rank");
  const grid mesh = resolve_sizes(asked, processes);
  auto watch = std::make_unique<mpi_watch>(ranks, mesh, settings.timeout, may_abort);
  // A rank's share of its node, within the cores that the launcher bound it to.
  const int share = std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / ranks_on_node(watch->everyone()),
                               1, available_cores());
  auto self = std::make_shared<context>(mesh, rank, settings.workers > 0 ? settings.workers : share);
  self->connect(std::make_unique<mpi_transport>(std::move(watch), self->space(), settings.max_mpi_count));
  return self;
}
GSHARD_COMPILED(join_mpi<>)

}  // namespace gshard::detail
