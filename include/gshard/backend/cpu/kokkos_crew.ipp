#pragma once

#include <algorithm>
#include <exception>
#include <memory>
#include <mutex>

#include "gshard/backend/cpu/engine.hpp"
#include "gshard/backend/cpu/kernel_set.hpp"
#include "gshard/backend/kokkos_runtime.hpp"
#include "gshard/base/impl/environment.hpp"

namespace gshard::detail {

struct crew {
  instance_ptr instance;
};

inline kokkos_space new_instance([[maybe_unused]] int workers) {
#ifdef KOKKOS_ENABLE_OPENMP
  // Unless OpenMP nests, partition_space gives back the default instance, on which the ranks would take turns.
  return Kokkos::OpenMP(workers);
#else
  return Kokkos::Experimental::partition_space(kokkos_space(), 1)[0];
#endif
}

GSHARD_DETAIL_INLINE engine::engine(const engine_setup& setup)
    : crew_(new crew{
          instance_ptr(new kokkos_space(setup.borrowed != nullptr ? *setup.borrowed : new_instance(setup.workers)))}),
      workers_(crew_->instance->concurrency()),
      team_size_(static_cast<int>(number_setting("GSHARD_TEST_TEAM_SIZE", 1, largest_team).value_or(1))),
      kernels_(kernels_for(setup)) {}

GSHARD_DETAIL_INLINE kokkos_space engine::instance() const { return *crew_->instance; }

GSHARD_DETAIL_INLINE void engine::share_out(index_t items, index_t grain, range_body body) {
  if (Kokkos::is_finalized()) fail(error_kind::mesh, "a tensor was used after Kokkos::finalize");
  constexpr index_t blocks_per_worker = 8;  // so that a worker that is held up leaves the rest something to take
  const index_t block = workers_ == 1 ? items : std::max(grain, ceil_div(items, blocks_per_worker * workers_));
  using policy = Kokkos::RangePolicy<kokkos_space, Kokkos::IndexType<index_t>, Kokkos::Schedule<Kokkos::Dynamic>>;
  std::exception_ptr thrown;  // no exception may leave a parallel region
  std::once_flag first;
  Kokkos::parallel_for(policy(*crew_->instance, 0, ceil_div(items, block), Kokkos::ChunkSize(1)), [&](index_t i) {
    try {
      body(i * block, std::min(items, (i + 1) * block));
    } catch (...) {
      std::call_once(first, [&] { thrown = std::current_exception(); });
    }
  });
  if (thrown) std::rethrow_exception(thrown);
}

}  // namespace gshard::detail
