#pragma once

// Refuses a run that cannot fit in memory, by a dry run of its start, before it has taken any.

#include <cstdint>
#include <optional>

#include "common/pass.hpp"

namespace common {

/// Asks a program to make its weights and take one batch, with no output. It may stop once it is past the limit.
struct rehearsal {
  std::int64_t limit;

  template <class Mesh>
  [[nodiscard]] bool fits(const Mesh& mesh) const {
    return mesh.memory().peak_bytes <= limit;
  }
};

/// A device that takes the same paths as this build does. Its speeds do not matter.
gs::topology device_like_this(int workers);

[[noreturn]] void refuse_size(std::int64_t needed, std::int64_t limit);

/// A collective. `rehearse(mesh, rehearsal)` is called with a dry mesh of the same sizes, on the first rank of each of
/// a pipeline's `stages`, which are the first axis.
template <class... Axes, class Rehearse>
void check_memory(const gs::mesh<Axes...>& mesh, const Rehearse& rehearse, int stages = 1) {
  using same = gs::mesh<Axes...>;
  if (mesh.is_dry_run()) return;
  const std::int64_t limit = mesh.all_reduce(mesh.memory_limit(), gs::reduce_op::min);
  std::int64_t needed = 0;
  if (mesh.rank() % (mesh.size() / stages) == 0) {
    needed = gs::dry_run<same>({mesh.template size<Axes>()...}, device_like_this(mesh.space().concurrency()),
                               [&](const same& dry) { rehearse(dry, rehearsal{limit}); }, {.rank = mesh.rank()})
                 .peak_bytes;
  }
  needed = mesh.all_reduce(needed, gs::reduce_op::max);
  if (needed > limit) refuse_size(needed, limit);
}

}  // namespace common
