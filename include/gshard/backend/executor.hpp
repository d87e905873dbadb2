#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "gshard/backend/engine.hpp"
#include "gshard/backend/pool.hpp"
#include "gshard/base/config.hpp"
#include "gshard/base/function_ref.hpp"

namespace gshard {

/// "oneTBB", or "Kokkos" and the name of its default execution space.
[[nodiscard]] inline std::string backend_name() {
#ifdef GSHARD_USE_KOKKOS
  return std::string("Kokkos ") + Kokkos::DefaultExecutionSpace::name();
#else
  return "oneTBB";
#endif
}

namespace detail {

/// One rank's engine and memory. Outside kernels and GEMM, only to_host and to_device touch a tensor's memory.
class executor : public engine {
 public:
  explicit executor(const engine_setup& setup) : engine(setup) {}

  [[nodiscard]] memory_stats memory() const { return pool_->stats(); }
  void stop_recycling() { pool_->stop_recycling(); }
  buffer allocate(const char* operation, index_t bytes) { return pool_->allocate(*this, operation, bytes); }

  void to_host(void* to, const std::byte* from, index_t bytes) {
    ++reads_by_host_;
    if (bytes > 0) read(to, from, bytes);
  }

  /// Each makes the host wait for a GPU.
  [[nodiscard]] index_t reads_by_host() const { return reads_by_host_; }

  template <class T>
  buffer upload(const char* operation, std::span<const T> values) {
    const auto bytes = static_cast<index_t>(values.size_bytes());
    buffer copy = allocate(operation, bytes);
    to_device(copy.get(), values.data(), bytes);
    return copy;
  }

 private:
  std::shared_ptr<pool> pool_ = std::make_shared<pool>();
  index_t reads_by_host_ = 0;
};

}  // namespace detail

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
    executor_->for_each(count, unknown_cost, body);
  }

#ifdef GSHARD_USE_KOKKOS
  /// The rank's instance. Work on it is ordered with gshard's own.
  [[nodiscard]] Kokkos::DefaultExecutionSpace kokkos() const { return executor_->instance(); }
#endif

 private:
  detail::executor* executor_;
};

}  // namespace gshard
