#pragma once

#include <optional>

#include "gshard/sharding/layout.hpp"
#include "gshard/sharding/plan.hpp"

namespace gshard::detail {

/// An axis takes part in at most two steps, and three more steps belong to no single axis.
constexpr int max_reshard_steps(int axes) { return 2 * axes + 3; }

/// The axes whose ranks hold something that `to` needs: those of `from` past the prefix that the two share.
constexpr axis_set axes_to_cross(const layout& from, const layout& to) {
  axis_set axes = 0;
  for (int d = 0; d < from.ndim(); ++d) axes |= from[d].after(from[d].shared_prefix(to[d]).size()).set();
  return axes;
}

/// Appends the steps from one layout to another. Whatever shrinks the shard goes first: slices and reduce-scatters,
/// then the all-reduce, and only then the movement of data.
template <class Steps>
class reshard_planner {
 public:
  constexpr reshard_planner(const layout& from, const layout& to, int operand, Steps& steps)
      : now_(from), to_(to), operand_(operand), steps_(&steps) {}

  constexpr void run() {
    while (slice() || scatter_in_place()) {
    }
    scatter_anywhere();
    if (const axis_set axes = to_reduce(); axes != 0) emit(collective::all_reduce, axes, now_.without(axes));
    move();
    if (now_ != to_) emit_local(to_);
  }

 private:
  [[nodiscard]] constexpr axis_set to_reduce() const { return now_.partial & ~to_.partial; }

  constexpr void emit(collective kind, axis_set axes, const layout& next) {
    steps_->push_back(step{false, kind, axes, now_, next, operand_});
    now_ = next;
  }

  constexpr void emit_local(const layout& next) {
    steps_->push_back(step{true, collective::exchange, 0, now_, next, operand_});
    now_ = next;
  }

  /// Extends each split towards the target's for as long as the next axis is one of `usable`.
  [[nodiscard]] constexpr layout extended_by(axis_set usable) const {
    layout next = now_;
    for (int d = 0; d < next.ndim(); ++d) {
      while (to_[d] != next[d] && to_[d].starts_with(next[d]) && has(usable, to_[d][next[d].size()])) {
        next = next.with_minor_split(d, to_[d][next[d].size()]);
      }
    }
    return next;
  }

  constexpr bool slice() {
    const layout next = extended_by(~now_.used_axes());
    if (next == now_) return false;
    emit_local(next);
    return true;
  }

  constexpr bool scatter(const layout& next) {
    if (next == now_) return false;
    emit(collective::reduce_scatter, now_.partial & ~next.partial, next);
    return true;
  }

  constexpr bool scatter_in_place() { return scatter(extended_by(to_reduce())); }

  // Scattering onto the right dimension in the wrong position still costs half of an all-reduce.
  constexpr void scatter_anywhere() {
    layout next = now_;
    for (int d = 0; d < next.ndim(); ++d) {
      for (int i = 0; i < to_[d].size(); ++i) {
        if (has(to_reduce(), to_[d][i])) next = next.with_minor_split(d, to_[d][i]);
      }
    }
    scatter(next);
  }

  /// The layout after one all-to-all, if there is one from which gathers alone reach the target.
  [[nodiscard]] constexpr std::optional<layout> after_all_to_all() const {
    for (int d = 0; d < now_.ndim(); ++d) {
      if (to_[d] == now_[d] || !to_[d].starts_with(now_[d])) continue;
      const axis_list moved = to_[d].after(now_[d].size());
      const int source = now_.dim_of(moved[0]);
      if (source < 0 || now_[source].size() < moved.size()) continue;
      const int kept = now_[source].size() - moved.size();
      layout next = now_;
      next[source] = now_[source].first(kept);
      next[d] = to_[d];
      if (now_[source].after(kept) == moved && next.refines(to_)) return next;
    }
    return std::nullopt;
  }

  // Named collectives are used only where they deliver nothing that the rank then throws away.
  constexpr void move() {
    if (const auto next = after_all_to_all()) emit(collective::all_to_all, axes_to_cross(now_, *next), *next);
    const layout target{to_.splits, now_.partial};
    if (now_ == target) return;
    emit(now_.refines(target) ? collective::all_gather : collective::exchange, axes_to_cross(now_, target), target);
  }

  layout now_;
  layout to_;
  int operand_;
  Steps* steps_;
};

template <class Steps>
constexpr void plan_reshard(const layout& from, const layout& to, int operand, Steps& steps) {
  reshard_planner<Steps>(from, to, operand, steps).run();
}

template <int Axes = max_axes>
constexpr auto plan_reshard(const layout& from, const layout& to) {
  fixed_vector<step, max_reshard_steps(Axes)> steps;
  plan_reshard(from, to, the_result, steps);
  return steps;
}

}  // namespace gshard::detail
