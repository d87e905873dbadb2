#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ostream>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "gshard/backend/execution_space.hpp"
#include "gshard/core/device_assignment.hpp"
#include "gshard/core/mesh_request.hpp"
#include "gshard/core/reductions.hpp"

namespace gshard {

namespace detail {

struct access;

/// A collective: gives every rank the text of one.
std::string text_of_rank(const char* operation, const context_ptr& ranks, int sender, std::string own);

void run_on_first_rank(context& ranks, function_ref<void()> work);

std::int64_t memory_share(context& ranks);

/// What an MPI may define MPI_Comm as. Naming that here would make every user parse <mpi.h>.
template <class T>
concept mpi_handle = (std::is_pointer_v<T> && std::is_class_v<std::remove_pointer_t<T>>) || std::same_as<T, int>;

/// It exists for MPI_Comm alone.
template <class Communicator>
context_ptr borrow_mpi(Communicator ranks, const mesh_request& asked, const engine_setup& setup);

template <class Names>
constexpr bool all_distinct(const Names& names) {
  for (std::size_t i = 0; i < names.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) {
      if (names[i] == names[j]) return false;
    }
  }
  return true;
}

/// Minima and maxima go as integers in the same order, because MPI leaves their NaNs unspecified.
template <class T>
T all_reduce_scalar(context& ranks, T value, reduce_op op) {
  const auto reduce = [&](auto number) { return all_reduce_host(ranks, "mesh.all_reduce", number, op); };
  if constexpr (std::floating_point<T>) {
    const auto wide = static_cast<double>(value);
    if (op == reduce_op::sum) return static_cast<T>(reduce(wide));
    const auto ordered = [](std::int64_t bits) { return bits < 0 ? bits ^ INT64_MAX : bits; };
    const double signed_nan = std::copysign(wide, op == reduce_op::max ? 1.0 : -1.0);
    const auto bits = std::bit_cast<std::int64_t>(std::isnan(wide) ? signed_nan : wide);
    return static_cast<T>(std::bit_cast<double>(ordered(reduce(ordered(bits)))));
  } else {
    const std::int64_t flip = std::unsigned_integral<T> && op != reduce_op::sum ? INT64_MIN : 0;
    return static_cast<T>(reduce(static_cast<std::int64_t>(value) ^ flip) ^ flip);
  }
}

}  // namespace detail

/// One size per axis of a mesh, such as `{2, 4}` or `{rest, 4}`.
template <class Mesh>
class mesh_sizes {
 public:
  template <std::integral... Sizes>
  mesh_sizes(Sizes... sizes) {
    static_assert(sizeof...(Sizes) == detail::names_of<Mesh>.size(),
                  "mesh: the number of sizes differs from the number of axes; give one size per axis");
    (grid_.sizes.push_back(static_cast<int>(std::clamp<double>(static_cast<double>(sizes), INT_MIN, INT_MAX))), ...);
    grid_.names = decltype(grid_.names)::from(detail::names_of<Mesh>);
  }

  template <std::integral Size, std::size_t N>
  mesh_sizes(const std::array<Size, N>& sizes) : mesh_sizes(std::make_from_tuple<mesh_sizes>(sizes)) {}

  /// With the ranks in another order than row-major: `{{2, 4}, on_nodes<model>(4)}`.
  mesh_sizes(mesh_sizes sizes, device_assignment order) : grid_(std::move(sizes.grid_)) {
    grid_.assign_ranks = [assign = std::move(order)](detail::grid& sized) { assign(sized); };
  }

 private:
  friend struct detail::access;
  friend Mesh;

  detail::mesh_request grid_;
};

/// One rank's handle on a mesh, which `launch` and `run` pass to their body. Copies refer to the same rank.
template <class... Axes>
class mesh {
 public:
  using gshard_axes = detail::type_list<Axes...>;

  static_assert((mesh_axis<Axes> && ...), "mesh: a parameter is not an axis; declare it as struct x : axis<\"x\"> {}");
  static_assert(!(mesh_axis<Axes> && ...) || detail::all_distinct(detail::axis_names_in(gshard_axes{})),
                "mesh: two axes have the same name; list each axis once, under a name of its own");
  static_assert(sizeof...(Axes) <= detail::max_axes, "mesh: a mesh has at most 15 axes; merge some");

#ifdef GSHARD_HAS_MPI
  /// For a program that owns MPI. A collective over `ranks`, an MPI_Comm, which is duplicated. After a timeout gshard
  /// throws, and the program should call MPI_Abort.
  template <detail::mpi_handle Communicator>
  mesh(Communicator ranks, const mesh_sizes<mesh>& sizes) : context_(detail::borrow_mpi(ranks, sizes.grid_, {})) {}

#ifdef GSHARD_USE_KOKKOS
  /// For a program that owns Kokkos too. This rank's kernels and collectives are queued on `instance`.
  template <detail::mpi_handle Communicator>
  mesh(Communicator ranks, const mesh_sizes<mesh>& sizes, const Kokkos::DefaultExecutionSpace& instance)
      : context_(detail::borrow_mpi(ranks, sizes.grid_, {.borrowed = &instance})) {}
#endif
#endif

  /// The number of the thread or MPI process, wherever a device assignment puts it.
  [[nodiscard]] int rank() const { return context_->rank(); }
  [[nodiscard]] int size() const { return context_->mesh().size(); }

  template <class Axis>
  [[nodiscard]] int size() const {
    return context_->mesh().size(split<Axis>().set());
  }

  /// This rank's place along an axis, or along `axes<...>`.
  template <class Axis>
  [[nodiscard]] int index() const {
    return static_cast<int>(context_->mesh().shard_index(rank(), split<Axis>()));
  }

  /// A collective: waits until every rank has finished its work so far.
  void fence() const { context_->barrier("fence"); }

  /// A collective: gives every rank the sum, minimum or maximum of the ranks' values. A NaN always wins.
  template <class T>
    requires std::is_arithmetic_v<T>
  [[nodiscard]] T all_reduce(T value, reduce_op op = reduce_op::sum) const {
    return detail::all_reduce_scalar(*context_, value, op);
  }

  /// A collective: gives every rank what rank 0 passes, such as a line that only it can read.
  [[nodiscard]] std::string broadcast(std::string bytes) const {
    return detail::text_of_rank("mesh.broadcast", context_, 0, std::move(bytes));
  }

  /// A collective: rank 0 calls `work`, and the others wait for it however long it takes, as reading a keyboard may.
  /// `work` runs on another thread, and must not use the mesh. What it throws is thrown on rank 0.
  template <std::invocable Work>
  void run_on_first(const Work& work) const {
    detail::run_on_first_rank(*context_, [&] { work(); });
  }

  /// This rank's even share, in bytes, of the memory where tensors live: its GPU's, or its node's.
  [[nodiscard]] std::int64_t memory_limit() const { return detail::memory_share(*context_); }

  [[nodiscard]] gshard::traffic traffic() const { return context_->traffic(); }
  [[nodiscard]] memory_stats memory() const { return context_->space().memory(); }

  /// In this rank's matrix products, convolutions and `apply` so far, with a multiplication and an addition as two.
  [[nodiscard]] double flops() const { return context_->space().flops(); }

  /// If so, tensors read as zeros, and a program should leave its own files alone.
  [[nodiscard]] bool is_dry_run() const { return context_->space().is_dry(); }

  /// Tells a dry run or a trace where a step starts. If it is never called, they go by `value_and_grad`.
  void begin_step() const { context_->space().report(detail::step_event::marked); }

  /// Where this rank's kernels run.
  [[nodiscard]] execution_space space() const { return execution_space(context_->space()); }

  /// "threads", "MPI", "NCCL" or "dry run".
  [[nodiscard]] std::string_view transport() const { return context_->link().name(); }

  friend std::ostream& operator<<(std::ostream& out, const mesh& m) {
    return out << "mesh<" << describe(m.context_->mesh()) << '>';
  }

 private:
  friend struct detail::access;

  explicit mesh(detail::context_ptr context) : context_(std::move(context)) {}

  template <class Axis>
  static constexpr detail::axis_list split() {
    return detail::spec_layout<mesh, spec<Axis>>[0];
  }

  detail::context_ptr context_;
};

}  // namespace gshard
