#pragma once

// Whether an update is made, and with what rate, is decided on the device, so that the host need not wait for the
// gradients' norm. Nor does the host then know how many updates have been made. It works out each step's schedule as if
// none had been skipped since it last looked, and the device takes the entry for the true number.

#include <array>
#include <cmath>

#include "gshard/base/config.hpp"
#include "gshard/base/shape.hpp"

namespace gshard::detail {

/// The entries in the table of schedules. The host catches up when they run out.
inline constexpr index_t most_unread_steps = 1024;

/// What depends on the number of updates so far.
struct step_schedule {
  double learning_rate;
  std::array<double, 2> factors;  // a rule's own
};

/// Zeros, which a dry run reads, stand for an update.
struct step_verdict {
  bool is_skipped;
  index_t skips;  // since the host last caught up
  double gradient_norm;
  std::array<double, 2> gradient_scales;  // for clipping: two, because a float may be unable to hold their product
  step_schedule schedule;
};

struct verdict_kernel {
  const double* squares;
  double clip_norm;
  double largest_usable_norm;
  index_t unread;
  step_schedule next;
  step_schedule* table;  // null if none is unread, like the next
  const step_verdict* previous;
  step_verdict* out;

  GSHARD_FUNCTION void operator()(index_t /*item*/) const {
    const index_t skips = previous == nullptr ? 0 : previous->skips;
    if (unread == 1) table[0] = previous->schedule;
    if (unread > 0) table[unread] = next;
    const double norm = std::sqrt(*squares);
    const double clipped = norm > clip_norm ? clip_norm : norm;
    const bool is_usable = std::isfinite(norm) && clipped < largest_usable_norm;
    const double scale = clipped < norm ? clipped / norm : 1;
    const bool is_tiny = scale < 1e-18;
    out->is_skipped = !is_usable;
    out->skips = is_usable ? skips : skips + 1;
    out->gradient_norm = norm;
    out->gradient_scales[0] = is_tiny ? std::sqrt(scale) : scale;
    out->gradient_scales[1] = is_tiny ? std::sqrt(scale) : 1;
    out->schedule = skips == 0 ? next : table[unread - skips];
  }
};

/// A verdict in the type that a rule works in.
template <class A>
struct step_values {
  A learning_rate;
  std::array<A, 2> factors;
  std::array<A, 2> scales;

  GSHARD_FUNCTION explicit step_values(const step_verdict& verdict)
      : learning_rate(static_cast<A>(verdict.schedule.learning_rate)),
        factors{static_cast<A>(verdict.schedule.factors[0]), static_cast<A>(verdict.schedule.factors[1])},
        scales{static_cast<A>(verdict.gradient_scales[0]), static_cast<A>(verdict.gradient_scales[1])} {}

  /// A gradient must be clipped before it is squared.
  [[nodiscard]] GSHARD_FUNCTION A clipped(A gradient) const { return gradient * scales[0] * scales[1]; }
};

}  // namespace gshard::detail
