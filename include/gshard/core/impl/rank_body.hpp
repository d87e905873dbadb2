#pragma once

#include <exception>
#include <optional>
#include <string>

#include "gshard/core/context.hpp"
#include "gshard/core/impl/settings.hpp"
#include "gshard/core/mesh_request.hpp"

namespace gshard::detail {

using rank_body = function_ref<void(const context_ptr&)>;

/// Where this run's trace goes, or nothing. It is called once for each run in a process.
std::string claim_trace_file(const run_settings& settings);
/// With a file, a collective.
void start_trace(context& ranks, const std::string& file, bool leads_process);
void finish_trace(const context_ptr& ranks);
void run_and_print_costs(const mesh_request& asked, const run_settings& settings, rank_body body);
/// For a mesh that the program owns. The costs are printed when the last handle goes.
context_ptr rank_that_prints_costs(const mesh_request& asked, const run_settings& settings, engine_setup setup);

/// Runs a rank's body and then waits for the others, so that a rank that leaves early is found out. Returns the error
/// that poisoned the mesh, if one did.
inline std::optional<error> run_rank(const context_ptr& self, rank_body body, const std::string& trace_file,
                                     bool leads_process) {
  std::optional<error> fault;
  try {
    start_trace(*self, trace_file, leads_process);
    body(self);
    self->unawaited.finish();
    self->barrier("the end of the run");
    finish_trace(self);
    self->link().close();
  } catch (const error& cause) {
    fault = cause;
  } catch (const std::exception& cause) {
    fault = error(error_kind::rank_failed, cause.what());
  } catch (...) {
    fault = error(error_kind::rank_failed, "an exception that is not a std::exception");
  }
  self->space().sink = nullptr;
  self->unawaited.forget();
  if (fault) fault = self->link().abandon(*fault);
  self->disconnect();
  return fault;
}

}  // namespace gshard::detail
