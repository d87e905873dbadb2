#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <ostream>
#include <span>
#include <string>
#include <vector>

#include "gshard/sharding/layout.hpp"

namespace gshard {

enum class collective : std::uint8_t {
  all_reduce,
  reduce_scatter,
  all_gather,
  all_to_all,
  collective_permute,
  exchange,  ///< Each rank receives just the parts of its new shard that it lacks.
};

namespace detail {

inline constexpr std::array<const char*, 6> collective_names{"all_reduce", "reduce_scatter",     "all_gather",
                                                             "all_to_all", "collective_permute", "exchange"};

constexpr const char* name_of(collective kind) { return collective_names[static_cast<std::size_t>(kind)]; }

inline constexpr int the_result = -1;

/// One change of layout. A local step slices, or makes a value partial, and has no collective.
struct step {
  bool local = true;
  collective kind = collective::exchange;
  axis_set axes = 0;
  layout from;
  layout to;
  int operand = the_result;

  /// In an einsum, a permute stands for a loop that does a gather's or a reduce-scatter's work.
  [[nodiscard]] constexpr bool is_ring() const { return !local && kind == collective::collective_permute; }

  [[nodiscard]] constexpr bool reduces() const {
    return !local && (kind == collective::all_reduce || kind == collective::reduce_scatter);
  }
};

/// One line per collective.
std::vector<std::string> describe(std::span<const step> steps, axis_names names);

}  // namespace detail

inline std::ostream& operator<<(std::ostream& out, collective kind) { return out << detail::name_of(kind); }

/// The collectives of one operation, in the order they run. Those over axes of size 1 are skipped at run time.
template <std::size_t N>
class plan {
 public:
  /// Plans come from `einsum_plan` and `shard_plan`.
  constexpr plan(std::span<const detail::step> steps, detail::axis_names names) : names_(names) {
    std::size_t next = 0;
    for (const detail::step& move : steps) {
      if (!move.local) steps_.at(next++) = move;
    }
  }

  [[nodiscard]] constexpr std::size_t size() const { return N; }
  [[nodiscard]] constexpr bool empty() const { return N == 0; }
  constexpr collective operator[](std::size_t i) const { return steps_.at(i).kind; }

  /// The einsum operand that the i-th collective moves, or -1 for the result.
  [[nodiscard]] constexpr int operand(std::size_t i) const { return steps_.at(i).operand; }

  /// Whether the i-th collective runs along `Axis`.
  template <class Axis>
  [[nodiscard]] constexpr bool crosses(std::size_t i) const {
    for (std::size_t axis = 0; axis < names_.size(); ++axis) {
      if (names_[axis] == Axis::name) return detail::has(steps_.at(i).axes, static_cast<int>(axis));
    }
    return false;
  }

  [[nodiscard]] constexpr int count(collective kind) const {
    int found = 0;
    for (const detail::step& move : steps_) found += move.kind == kind ? 1 : 0;
    return found;
  }

  friend std::ostream& operator<<(std::ostream& out, const plan& p) {
    return out << (N == 0 ? "no communication" : detail::joined(detail::describe(p.steps_, p.names_), "\n"));
  }

 private:
  std::array<detail::step, N> steps_{};
  detail::axis_names names_;
};

namespace detail {

constexpr std::size_t count_collectives(std::span<const step> steps) {
  std::size_t count = 0;
  for (const step& move : steps) count += move.local ? 0 : 1;
  return count;
}

}  // namespace detail

}  // namespace gshard
