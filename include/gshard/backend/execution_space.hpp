#pragma once

#include <cstdint>
#include <string>

#include "gshard/backend/executor.hpp"

namespace gshard {

/// "oneTBB", or "Kokkos" and the name of its default execution space.
[[nodiscard]] inline std::string backend_name() {
#ifdef GSHARD_USE_KOKKOS
  return std::string("Kokkos ") + Kokkos::DefaultExecutionSpace::name();
#else
  return "oneTBB";
#endif
}

/// Runs a user's kernels on one rank's share of the machine. `local_map` hands one over.
class execution_space {
 public:
  explicit execution_space(detail::executor& executor) : executor_(&executor) {}

  [[nodiscard]] int concurrency() const { return executor_->workers(); }

  /// Calls a copy of body(i) for each i below `count`, in any order and in parallel. On a GPU it returns before they
  /// have run, and `body` must be a GSHARD_LAMBDA or have a GSHARD_FUNCTION call operator.
  template <class Body>
  void parallel_for(std::int64_t count, const Body& body) const {
    constexpr std::int64_t unknown_cost = 1 << 20;
    executor_->for_each(count, unknown_cost, body, 8 * count);
  }

#ifdef GSHARD_USE_KOKKOS
  /// The rank's instance. Work on it is ordered with gshard's own.
  [[nodiscard]] Kokkos::DefaultExecutionSpace kokkos() const { return executor_->instance(); }
#endif

 private:
  detail::executor* executor_;
};

}  // namespace gshard
