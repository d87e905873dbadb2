#pragma once

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <type_traits>

#include "gshard/core/mesh.hpp"
#include "gshard/core/rank_body.hpp"
#include "gshard/core/tensor.hpp"
#include "gshard/core/thread_launcher.hpp"

namespace gshard {
namespace detail {

template <class = void>
void run_ranks(const grid& asked, const run_settings& settings, rank_body body) {
  if (under_mpi_launcher()) {
#ifdef GSHARD_HAS_MPI
    start_mpi(nullptr, nullptr);
    if (const auto fault = run_rank(join_mpi(MPI_COMM_WORLD, asked, settings, true), body)) throw error(*fault);
    return;
#else
    fail(error_kind::mesh, "mesh: an MPI launcher started this program, but gshard was built without MPI");
#endif
  }
  thread_launcher(resolve_sizes(asked, std::nullopt), settings).run(body);
}
GSHARD_COMPILED(run_ranks<>)

/// Under a launcher every process holds the same results and errors, so only the first prints them.
inline bool speaks_for_the_job() {
  int rank = 0;
#ifdef GSHARD_HAS_MPI
  if (under_mpi_launcher() && mpi_is_running()) MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#endif
  return rank == 0;
}

/// Turns a program's exceptions into a message and an exit code.
inline int exit_code_of([[maybe_unused]] int argc, [[maybe_unused]] char** argv, function_ref<void()> program) {
  try {
#ifdef GSHARD_HAS_MPI
    if (under_mpi_launcher()) start_mpi(&argc, &argv);
#endif
    program();
    return EXIT_SUCCESS;
  } catch (const std::exception& fault) {
    if (speaks_for_the_job()) std::fprintf(stderr, "gshard: %s\n", fault.what());
    return EXIT_FAILURE;
  }
}

}  // namespace detail

/// Calls `body(mesh)` on every rank: threads, or the processes of an MPI launcher. If any rank fails, this throws one
/// gshard::error that names it. If a rank stalls past the timeout, the process prints its name and exits.
template <class Mesh, class Body>
void run(const mesh_sizes<Mesh>& sizes, const Body& body) {
  static_assert(std::is_void_v<std::invoke_result_t<const Body&, const Mesh&>>,
                "run: the body returns a value, which would be lost; throw to report a failure");
  detail::run_ranks(detail::access::grid_of(sizes), {},
                    [&](const detail::context_ptr& self) { body(detail::access::make<const Mesh>(self)); });
}

/// Like `run`, but prints any error and returns an exit code for `main`.
template <class Mesh, class Body>
[[nodiscard]] int launch(int argc, char** argv, const mesh_sizes<Mesh>& sizes, const Body& body) {
  return detail::exit_code_of(argc, argv, [&] { run<Mesh>(sizes, body); });
}

}  // namespace gshard
