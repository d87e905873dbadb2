#pragma once

#include "gshard/backend/loops.hpp"
#include "gshard/base/impl/with_type.hpp"
#include "gshard/ops/triangle.hpp"

namespace gshard::detail {

template <class Word>
struct band_kernel {
  row_runs runs;
  interval rows;  // of each matrix, on this rank
  interval columns;
  index_t least;
  index_t most;
  const Word* in;
  Word* out;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [row, start, length] = runs.at(item);
    const index_t first_diagonal = columns.offset - rows.offset - row % rows.size;
    for (index_t column = start; column < start + length; ++column) {
      const index_t at = row * columns.size + column;
      out[at] = first_diagonal + column >= least && first_diagonal + column <= most ? in[at] : Word{0};
    }
  }
};

GSHARD_DETAIL_INLINE variable band_variable(const char* operation, const variable& x, index_t least, index_t most) {
  const int last = x.shape.size() - 1;
  // It is its own gradient.
  const auto keep_band = [=](const kernel_call& call) {
    const array& in = call.incoming.empty() ? call.inputs[0] : call.incoming[0];
    const array& out = call.allocated();
    const row_runs runs(product(in.local.shape, 0, last), in.local.shape[last]);
    with_word(in.type, [&]<class Word>(Word /*type*/) {
      in.space().for_each(runs.size(), runs.cost(),
                          band_kernel<Word>{runs, in.local[last - 1], in.local[last], least, most, in.values<Word>(),
                                            out.values<Word>()},
                          2 * in.data().bytes());
    });
  };
  return run_operation(operation, linear_signature(last + 1, dim_labels(last + 1)), x, {keep_band, keep_band});
}

}  // namespace gshard::detail
