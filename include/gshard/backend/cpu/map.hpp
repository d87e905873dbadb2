#pragma once

// On the CPU an operation is only a loop over dense packs. One driver, in map.ipp, serves all of them: it deals with
// strides, broadcasting, narrow types and short tails.

#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

#include "gshard/backend/packs.hpp"
#include "gshard/backend/view.hpp"

namespace gshard::detail {

/// `count` is a multiple of the length of a pack, and the operands are dense accumulators.
using map_routine = void (*)(const void* op, std::byte* const* operands, index_t count);

template <class Op, class Out, class... In, std::size_t... I>
void map_packs(const Op op, std::byte* const* operands, index_t count, std::index_sequence<I...> /*inputs*/) {
  [[maybe_unused]] const std::array<std::byte*, sizeof...(In)> inputs{operands[I]...};
  Out* const out = as<Out>(operands[sizeof...(In)]);
  for (index_t at = 0; at < count; at += pack_length) {
    copy_lanes(out + at, apply_to_packs(op, load_pack(as<const In>(inputs[I]) + at)...).data());
  }
}

// With every call inlined, packs stay in registers.
template <class Op, class Out, class... In>
[[gnu::flatten]] void routine_of([[maybe_unused]] const void* op, std::byte* const* operands, index_t count) {
  static_assert(sizeof...(In) < most_map_operands && !(is_narrow(dtype_of<Out>) || ... || is_narrow(dtype_of<In>)));
  map_packs<Op, Out, In...>(functor_at<Op>(op), operands, count, std::index_sequence_for<In...>{});
}

/// The driver needs no loop to copy.
inline map_routine identity_routine(dtype /*type*/) { return nullptr; }

/// One of the two sides is dense accumulators, and `stride` is the other's.
using run_mover = void (*)(std::byte* to, std::byte* from, index_t stride, index_t count);

/// From elements of this type to their accumulators, and back.
run_mover gatherer_of(dtype type);
run_mover scatterer_of(dtype type);

/// `run_map` on the calling thread, which is inside a kernel.
void map_here(map_routine routine, const void* op, std::span<const view> operands);

}  // namespace gshard::detail
