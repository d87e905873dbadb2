#pragma once

#include <exception>
#include <optional>

#include "gshard/base/function_ref.hpp"
#include "gshard/core/context.hpp"

namespace gshard::detail {

using rank_body = function_ref<void(const context_ptr&)>;

/// Runs a rank's body and then waits for the others, so that a rank that leaves early is found out. Returns the error
/// that poisoned the mesh, if one did.
inline std::optional<error> run_rank(const context_ptr& self, rank_body body) {
  std::optional<error> fault;
  try {
    body(self);
    self->barrier("the end of the run");
  } catch (const error& cause) {
    fault = cause;
  } catch (const std::exception& cause) {
    fault = error(error_kind::rank_failed, cause.what());
  } catch (...) {
    fault = error(error_kind::rank_failed, "an exception that is not a std::exception");
  }
  if (fault) fault = self->link().abandon(*fault);
  self->disconnect();
  return fault;
}

}  // namespace gshard::detail
