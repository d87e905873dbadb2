#pragma once

#include "gshard/backend/loops.hpp"
#include "gshard/ops/create.hpp"

namespace gshard::detail {

/// Of the shard's first element.
index_t first_position(const array& x, const dims& strides);

/// out = generate(first + the element's offset in `strides`), a run at a time.
template <class T, class Generate>
struct generate_kernel {
  Generate generate;
  strided_runs<2> runs;
  index_t first;
  T* out;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [offsets, length] = runs.at(item);
    for (index_t i = 0; i < length; ++i) out[offsets[1] + i] = generate(first + offsets[0] + i * runs.stride(0));
  }
};

/// Fills an array from a function of each element's global position, which `strides` define.
template <class T, class Generate>
void generate(const array& out, const dims& strides, const Generate& function) {
  const index_t first = first_position(out, strides);
  const strided_runs<2> runs(out.local.shape, {strides, out.data().strides});
  out.space().for_each(runs.size(), runs.cost(), generate_kernel<T, Generate>{function, runs, first, out.values<T>()});
}

}  // namespace gshard::detail
