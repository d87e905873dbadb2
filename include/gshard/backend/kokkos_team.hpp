#pragma once

#include <algorithm>
#include <exception>
#include <memory>
#include <mutex>

#include "gshard/backend/host_engine.hpp"
#include "gshard/backend/kokkos_runtime.hpp"

namespace gshard::detail {

struct team {
  instance_ptr instance;
  int size;
};

inline kokkos_space new_instance([[maybe_unused]] int workers) {
#ifdef KOKKOS_ENABLE_OPENMP
  // Unless OpenMP nests, partition_space gives back the default instance, on which the ranks would take turns.
  return Kokkos::OpenMP(workers);
#else
  return Kokkos::Experimental::partition_space(kokkos_space(), 1)[0];
#endif
}

template <class>
std::shared_ptr<team> make_team(const engine_setup& setup) {
  const kokkos_space instance = setup.borrowed != nullptr ? *setup.borrowed : new_instance(setup.workers);
  return std::make_shared<team>(team{instance_ptr(new kokkos_space(instance)), instance.concurrency()});
}
GSHARD_DETAIL_COMPILED(make_team<>)

template <class>
int size_of(const team& workers) {
  return workers.size;
}
GSHARD_DETAIL_COMPILED(size_of<>)

template <class>
kokkos_space instance_of(const team& workers) {
  return *workers.instance;
}
GSHARD_DETAIL_COMPILED(instance_of<>)

template <class>
void share_out(team& workers, index_t items, index_t grain, range_body body) {
  if (Kokkos::is_finalized()) fail(error_kind::mesh, "a tensor was used after Kokkos::finalize");
  constexpr index_t blocks_per_worker = 8;  // so that a worker that is held up leaves the rest something to take
  const index_t block = workers.size == 1 ? items : std::max(grain, ceil_div(items, blocks_per_worker * workers.size));
  using policy = Kokkos::RangePolicy<kokkos_space, Kokkos::IndexType<index_t>, Kokkos::Schedule<Kokkos::Dynamic>>;
  std::exception_ptr thrown;  // no exception may leave a parallel region
  std::once_flag first;
  Kokkos::parallel_for(policy(*workers.instance, 0, ceil_div(items, block), Kokkos::ChunkSize(1)), [&](index_t i) {
    try {
      body(i * block, std::min(items, (i + 1) * block));
    } catch (...) {
      std::call_once(first, [&] { thrown = std::current_exception(); });
    }
  });
  if (thrown) std::rethrow_exception(thrown);
}
GSHARD_DETAIL_COMPILED(share_out<>)

}  // namespace gshard::detail
