#pragma once

// Chooses between threads, MPI and a dry run.

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <optional>

#include "gshard/core/impl/job_launcher.hpp"
#include "gshard/core/impl/mesh_request.hpp"
#include "gshard/core/impl/thread_launcher.hpp"
#include "gshard/core/launch.hpp"

#ifdef GSHARD_HAS_MPI
#include "gshard/core/impl/mpi_launcher.hpp"
#endif

namespace gshard::detail {

GSHARD_DETAIL_INLINE void run_ranks(const mesh_request& asked, const run_settings& settings, rank_body body) {
  if (settings.dry_run_sizes != nullptr) return run_and_print_costs(asked, settings, body);
  if (under_mpi_launcher()) {
#ifdef GSHARD_HAS_MPI
    return run_on_mpi(asked, settings, body);
#else
    fail(error_kind::mesh, "mesh: an MPI launcher started this program, but gshard was built without MPI");
#endif
  }
  check_launcher(1);
  thread_launcher(resolve(asked, std::nullopt), settings).run(body);
}

GSHARD_DETAIL_INLINE void run_as_set(const mesh_request& asked, rank_body body) {
#ifdef GSHARD_HAS_MPI
  if (under_mpi_launcher()) return run_ranks(asked, sharing_failure([] { return run_settings(); }), body);
#endif
  run_ranks(asked, {}, body);
}

GSHARD_DETAIL_INLINE void run_on_threads(const grid& mesh, rank_body body) { thread_launcher(mesh, {}).run(body); }

GSHARD_DETAIL_INLINE bool speaks_for_the_job() {
  int rank = 0;
#ifdef GSHARD_HAS_MPI
  try {
    if (mpi_is_running() && under_mpi_launcher()) MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  } catch (const error&) {
    return true;  // of its own bad GSHARD_MPI
  }
#endif
  return rank == 0;
}

GSHARD_DETAIL_INLINE int exit_code_of([[maybe_unused]] int argc, [[maybe_unused]] char** argv,
                                      function_ref<void()> program) {
  try {
#ifdef GSHARD_HAS_MPI
    if (under_mpi_launcher()) {
      start_mpi(&argc, &argv);
      constexpr seconds patience{5};  // the process is ending, and the others may never start another run
      sharing_failure(program, patience);
      return EXIT_SUCCESS;
    }
#endif
    program();
    return EXIT_SUCCESS;
  } catch (const std::exception& fault) {
    if (speaks_for_the_job()) std::fprintf(stderr, "gshard: %s\n", fault.what());
    return EXIT_FAILURE;
  }
}

}  // namespace gshard::detail
