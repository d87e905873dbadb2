#pragma once

// Element-wise passes over views. An operation is compiled only for accumulator types. A view's own type is read at run
// time, so narrow types share the code of their accumulators.

#include <array>
#include <concepts>
#include <span>

#include "gshard/backend/arithmetic.hpp"
#include "gshard/backend/copy.hpp"
#include "gshard/backend/loops.hpp"
#include "gshard/backend/packs.hpp"
#include "gshard/backend/platform.hpp"
#include "gshard/base/impl/with_type.hpp"

// Each defines `map_routine`, a pointer to a compiled operation, and `routine_of<Op, Out, In...>`.
#ifdef GSHARD_DETAIL_GPU
#include "gshard/backend/gpu/map.hpp"
#else
#include "gshard/backend/cpu/map.hpp"
#endif

namespace gshard::detail {

/// The operands have one shape, and the last is the output, which may be one of the inputs too. `op` points to the
/// functor, unless that is empty.
void run_map(executor& space, map_routine routine, const void* op, std::span<const view> operands);

/// From one type to another with the same accumulator, or between any two floating-point types.
map_routine conversion_routine(dtype to, dtype from);

/// out = op(in...), for views whose accumulators are those of `Out` and `In`.
template <class Out, class... In, class Op, std::same_as<view>... Views>
void map(executor& space, const Op& op, const view& out, const Views&... in) {
  run_map(space, routine_of<Op, accumulator_t<Out>, accumulator_t<In>...>, &op, std::array{in..., out});
}

/// For a trace.
inline index_t bytes_touched(const executor& space, std::span<const view> operands) {
  index_t bytes = 0;
  for (const view& operand : operands) bytes += space.sink ? operand.distinct_bytes() : 0;
  return bytes;
}

template <class A>
struct constant_op {
  A value;
  GSHARD_FUNCTION A operator()() const { return value; }
};

template <class T>
void fill(executor& space, const view& out, T value) {
  map<T>(space, constant_op<accumulator_t<T>>{widened(value)}, out);
}

}  // namespace gshard::detail
