#pragma once

// Kernels in which a team of threads shares each row, so that on a GPU neighbouring threads read neighbouring elements.
// Kokkos's hierarchical parallelism supplies the teams. On a CPU a team is one worker, unless a test asks for more.

#include <algorithm>
#include <array>
#include <cstddef>

#include "gshard/backend/arithmetic.hpp"
#include "gshard/backend/executor.hpp"
#include "gshard/backend/packs.hpp"

namespace gshard::detail {

#ifdef GSHARD_USE_KOKKOS
// The bound keeps a GPU's compiler to as few registers as the largest team can have.
using team_policy = Kokkos::TeamPolicy<Kokkos::DefaultExecutionSpace, Kokkos::LaunchBounds<largest_team, 1>>;
using team_member = team_policy::member_type;

template <class Op, class Value>
struct team_reducer {
  using reducer = team_reducer;
  using value_type = Value;
  using result_view_type = Kokkos::View<Value, Kokkos::HostSpace, Kokkos::MemoryTraits<Kokkos::Unmanaged>>;

  Op op;
  Value* result;

  GSHARD_FUNCTION void join(Value& total, const Value& more) const { total = op(total, more); }
  [[nodiscard]] GSHARD_FUNCTION Value& reference() const { return *result; }
};
#endif

/// One thread's place in its team. All the members must call `barrier`, `combined` and `scan` together.
class row_team {
 public:
  template <class Value>
  struct sums {
    Value before;  // of the members before this one
    Value total;
  };

  row_team() = default;
#ifdef GSHARD_USE_KOKKOS
  GSHARD_FUNCTION explicit row_team(const team_member& member)
      : member_(&member), rank_(member.team_rank()), size_(member.team_size()) {}
#endif

  [[nodiscard]] GSHARD_FUNCTION index_t rank() const { return rank_; }
  [[nodiscard]] GSHARD_FUNCTION index_t size() const { return size_; }
  [[nodiscard]] GSHARD_FUNCTION bool leads() const { return rank_ == 0; }

  /// This member's packs of a row start here, and are `step()` apart.
  [[nodiscard]] GSHARD_FUNCTION index_t first() const { return rank_ * pack_length; }
  [[nodiscard]] GSHARD_FUNCTION index_t step() const { return size_ * pack_length; }

  /// After it, each member sees what the others have written.
  GSHARD_FUNCTION void barrier() const {
#ifdef GSHARD_USE_KOKKOS
    if (member_ != nullptr) member_->team_barrier();
#endif
  }

  /// Folds the members' values, in an order that depends only on the team's size. All get the result.
  template <class Op, class Value>
  [[nodiscard]] GSHARD_FUNCTION Value combined([[maybe_unused]] const Op& op, Value own) const {
#ifdef GSHARD_USE_KOKKOS
    if (member_ != nullptr) member_->team_reduce(team_reducer<Op, Value>{op, &own});
#endif
    return own;
  }

  template <class Value>
  [[nodiscard]] GSHARD_FUNCTION sums<Value> scan(Value own) const {
#ifdef GSHARD_USE_KOKKOS
    if (member_ != nullptr) {
      const auto before = static_cast<Value>(member_->team_scan(wrapping(own)));
      Value total = add_op{}(before, own);
      member_->team_broadcast(total, size_ - 1);
      return {before, total};
    }
#endif
    return {0, own};
  }

 private:
#ifdef GSHARD_USE_KOKKOS
  const team_member* member_ = nullptr;
#endif
  int rank_ = 0;
  int size_ = 1;
};

/// Calls write(i, the sum of `total` and of all that is read before i, read(i)) for each i. Gives the whole sum.
template <class Sum, class Read, class Write>
GSHARD_FUNCTION Sum running_sums(const row_team& team, index_t length, Sum total, const Read& read,
                                 const Write& write) {
  constexpr index_t run = 4;  // neighbours that a member takes at once, so that the team meets less often
  for (index_t start = 0; start < length; start += run * team.size()) {
    const index_t first = start + run * team.rank();
    std::array<Sum, run> values{};
    Sum own = 0;
    for (index_t i = 0; i < run; ++i) {
      if (first + i < length) values[static_cast<std::size_t>(i)] = read(first + i);
      own = add_op{}(own, values[static_cast<std::size_t>(i)]);
    }
    const row_team::sums<Sum> all = team.scan(own);
    Sum before = add_op{}(total, all.before);
    for (index_t i = 0; i < run; ++i) {
      if (first + i < length) write(first + i, before, values[static_cast<std::size_t>(i)]);
      before = add_op{}(before, values[static_cast<std::size_t>(i)]);
    }
    total = team.size() == 1 ? before : add_op{}(total, all.total);  // alone, it adds strictly in order
  }
  return total;
}

template <class Kernel>
struct lone_kernel {
  Kernel kernel;

  GSHARD_FUNCTION void operator()(index_t row) const { kernel(row, row_team{}); }
};

#ifdef GSHARD_USE_KOKKOS
template <class Kernel>
struct team_kernel {
  Kernel kernel;
  index_t first_row;

  GSHARD_FUNCTION void operator()(const team_member& member) const {
    kernel(first_row + member.league_rank(), row_team(member));
  }
};
#endif

/// How many rows there are, and how they are shared.
struct team_rows {
  index_t count;
  index_t cost;  // roughly the elements that each row touches
  int team_size;
};

/// Calls kernel(row, team) in every member of a team for each row.
template <class Kernel>
void for_teams(executor& space, const team_rows& rows, const Kernel& kernel) {
#ifdef GSHARD_USE_KOKKOS
  if (rows.team_size > 1) {
    space.count_kernel(rows.count, rows.cost);
    constexpr index_t most_per_launch = index_t{1} << 30;  // Kokkos counts teams in an int
    for (index_t first = 0; first < rows.count && !space.is_dry(); first += most_per_launch) {
      const auto count = static_cast<int>(std::min(most_per_launch, rows.count - first));
      space.launch(team_policy(space.instance(), count, rows.team_size), team_kernel<Kernel>{kernel, first});
    }
    return;
  }
#endif
  space.for_each(rows.count, rows.cost, lone_kernel<Kernel>{kernel});
}

/// The same with teams that suit rows of this width.
template <class Kernel>
void for_teams(executor& space, index_t rows, index_t width, const Kernel& kernel) {
  for_teams(space, {rows, width, space.team_size(width)}, kernel);
}

}  // namespace gshard::detail
