#pragma once

#include <array>

#include "gshard/backend/map.hpp"
#include "gshard/ops/impl/index_check.hpp"
#include "gshard/ops/take_along.hpp"

namespace gshard::detail {

/// Where a global index lies in a shard.
struct indexed_dim {
  index_t size;
  interval held;
  index_t stride;

  indexed_dim(const array& x, int dim) : size(x.shape[dim]), held(x.local[dim]), stride(x.data().strides[dim]) {}

  /// -1 if this rank does not have it.
  [[nodiscard]] GSHARD_FUNCTION index_t offset_of(index_t index) const {
    if (index < 0) index += size;
    return index < held.offset || index - held.offset >= held.size ? -1 : (index - held.offset) * stride;
  }
};

/// Of the tensor with `dim` left out, the indices and the result.
inline std::array<dims, 3> take_along_strides(const array& x, int dim, const array& indices, const array& taken) {
  return {with_size(x.data().strides, dim, 0), indices.data().stretched(taken.local.shape).strides,
          taken.data().strides};
}

template <class Word>
struct take_along_kernel {
  strided_runs<3> runs;
  indexed_dim along;
  const Word* in;
  const index_t* indices;
  Word* out;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [first, length] = runs.at(item);
    for (index_t i = 0; i < length; ++i) {
      const index_t offset = along.offset_of(indices[first[1] + i * runs.stride(1)]);
      out[first[2] + i] = offset < 0 ? Word{0} : in[first[0] + i * runs.stride(0) + offset];
    }
  }
};

/// A work item has all the indices of one line along the dimension, so it needs no atomics.
template <class T>
struct add_along_kernel {
  strided_loops<3> lines;
  strided_loops<3>::loop line;
  indexed_dim along;
  accumulator_t<T>* totals;
  const index_t* indices;
  const T* addends;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto first = lines.at(item);
    for (index_t i = 0; i < line.extent; ++i) {
      const index_t offset = along.offset_of(indices[first[1] + i * line.strides[1]]);
      if (offset >= 0) totals[first[0] + offset] += widened(addends[first[2] + i * line.strides[2]]);
    }
  }
};

inline void take_along_gradient(const kernel_call& call, int dim) {
  const array& indices = call.inputs[1];
  const array& dy = call.incoming[0];
  call.results[0].type = accumulator_of(dy.type);
  const array& dx = call.allocated();
  clear(dx.space(), dx.data());
  const std::array<dims, 3> strides = take_along_strides(dx, dim, indices, dy);
  const strided_loops<3> lines(with_size(dy.local.shape, dim, 1), strides);
  const strided_loops<3>::loop line{dy.local.shape[dim], {0, strides[1][dim], strides[2][dim]}};
  with_floating(dy.type, [&]<class T>(T /*type*/) {
    dx.space().for_each(lines.size(), line.extent,
                        add_along_kernel<T>{lines, line, indexed_dim(dx, dim), dx.values<accumulator_t<T>>(),
                                            indices.values<index_t>(), dy.values<T>()});
  });
}

GSHARD_DETAIL_INLINE variable take_along_variable(const char* operation, const variable& x, int dim,
                                                  const array& indices) {
  const auto gather = [dim](const kernel_call& call) {
    const array& in = call.inputs[0];
    const array& chosen = call.inputs[1];
    check_index_range(call.operation, chosen, -in.shape[dim], in.shape[dim]);
    const array& out = call.allocated();
    const strided_runs<3> runs(out.local.shape, take_along_strides(in, dim, chosen, out));
    with_word(in.type, [&]<class Word>(Word /*type*/) {
      in.space().for_each(runs.size(), runs.cost(),
                          take_along_kernel<Word>{runs, indexed_dim(in, dim), in.values<Word>(),
                                                  chosen.values<index_t>(), out.values<Word>()});
    });
  };
  return run_operation(operation, take_along_signature(x.shape.size(), dim), std::array<variable, 2>{x, indices},
                       {gather, [dim](const kernel_call& call) { take_along_gradient(call, dim); }, only(1)})
      .front();
}

}  // namespace gshard::detail
