#pragma once

#include <type_traits>

#include "gshard/core/tensor.hpp"

namespace gshard {

namespace detail {

struct run_settings;

void run_ranks(const mesh_request& asked, const run_settings& settings, function_ref<void(const context_ptr&)> body);
/// The same with the environment's settings.
void run_as_set(const mesh_request& asked, function_ref<void(const context_ptr&)> body);

/// The same on threads, whatever started the process.
void run_on_threads(const grid& mesh, function_ref<void(const context_ptr&)> body);

/// Under a launcher every process holds the same results and errors, so only the first prints them.
bool speaks_for_the_job();
/// Turns a program's exceptions into a message and an exit code.
int exit_code_of(int argc, char** argv, function_ref<void()> program);

}  // namespace detail

/// Calls `body(mesh)` on every rank: threads, or the processes of an MPI launcher. If any rank fails, this throws one
/// gshard::error that names it. If a rank stalls past the timeout, the process prints its name and exits.
template <class Mesh, class Body>
void run(const mesh_sizes<Mesh>& sizes, const Body& body) {
  static_assert(std::is_void_v<std::invoke_result_t<const Body&, const Mesh&>>,
                "launch or run: the body returns a value, which would be lost; throw to report a failure");
  detail::run_as_set(detail::access::grid_of(sizes),
                     [&](const detail::context_ptr& self) { body(detail::access::make<const Mesh>(self)); });
}

/// Like `run`, but prints any error and returns an exit code for `main`.
template <class Mesh, class Body>
[[nodiscard]] int launch(int argc, char** argv, const mesh_sizes<Mesh>& sizes, const Body& body) {
  return detail::exit_code_of(argc, argv, [&] { run<Mesh>(sizes, body); });
}

}  // namespace gshard
