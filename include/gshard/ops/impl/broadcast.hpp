#pragma once

#include <array>
#include <span>

#include "gshard/backend/map.hpp"
#include "gshard/ops/broadcast.hpp"

namespace gshard::detail {

/// Applies a functor's routine, and gives a result of this type. An empty functor needs no address.
array run_elementwise(const char* operation, map_routine routine, dtype type, const layout& placed,
                      std::span<array> operands, const void* functor = nullptr);

/// The same for accumulator types that are known.
template <class Op, class Out, class... In>
array map_arrays(const char* operation, const layout& placed, std::array<array, sizeof...(In)> operands,
                 dtype type = dtype_of<Out>) {
  return run_elementwise(operation, routine_of<Op, Out, In...>, type, placed, operands);
}

}  // namespace gshard::detail
