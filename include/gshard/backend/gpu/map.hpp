#pragma once

// On a GPU each operation is a kernel, in which a thread takes one element.

#include <array>
#include <cstddef>
#include <span>
#include <utility>

#include "gshard/backend/any_element.hpp"
#include "gshard/backend/executor.hpp"
#include "gshard/backend/loops.hpp"
#include "gshard/backend/packs.hpp"
#include "gshard/backend/view.hpp"

namespace gshard::detail {

using map_routine = void (*)(executor& space, const void* op, std::span<const view> operands, index_t bytes);

template <class Op, class Out, class... In>
struct map_kernel {
  static constexpr std::size_t arity = sizeof...(In);

  Op op;
  strided_runs<arity + 1> runs;
  std::array<std::byte*, arity + 1> data;
  std::array<dtype, arity + 1> types;

  GSHARD_FUNCTION void operator()(index_t item) const { run(item, std::index_sequence_for<In...>{}); }

  template <std::size_t... I>
  GSHARD_FUNCTION void run(index_t item, std::index_sequence<I...> /*inputs*/) const {
    const auto at = runs.at(item).offsets;
    const auto result = apply_to_packs(op, pack<In>{read_element<In>(data[I], types[I], at[I])}...);
    write_element(data[arity], types[arity], at[arity], convert<Out>(result[0]));
  }
};

template <class Op, class Out, class... In>
void routine_of(executor& space, const void* op, std::span<const view> operands, index_t bytes) {
  constexpr std::size_t count = sizeof...(In) + 1;
  std::array<dims, count> strides{};
  std::array<std::byte*, count> data{};
  std::array<dtype, count> types{};
  for (std::size_t i = 0; i < count; ++i) {
    strides[i] = operands[i].strides;
    data[i] = operands[i].data;
    types[i] = operands[i].type;
  }
  const strided_runs<count> runs(operands.back().shape, strides);
  space.for_each(runs.size(), runs.cost(), map_kernel<Op, Out, In...>{functor_at<Op>(op), runs, data, types}, bytes);
}

map_routine identity_routine(dtype type);

}  // namespace gshard::detail
