#pragma once

// A product with one element of its result for each work item, for what no library takes. It is fast only if thin.

#include "gshard/backend/any_element.hpp"
#include "gshard/backend/gemm.hpp"

namespace gshard::detail {

template <class A>
struct product_kernel {
  matrix_product product;
  strided_loops<3> batch;
  strided_loops<2> depth;
  device_cuts cuts;
  bool accumulate;

  GSHARD_FUNCTION void operator()(index_t item) const {
    using Sum = long_sum_t<A>;
    const auto& [a, b, c] = product;
    const index_t column = item % c.columns;
    const index_t row = item / c.columns % c.rows;
    const index_t repeat = item / c.columns / c.rows;
    auto start = batch.at(repeat);
    index_t first = 0;
    index_t stop = a.columns;
    if (cuts.along_depth) {
      first = cuts.offsets[repeat];
      stop = cuts.offsets[repeat + 1];
      start[2] += repeat * cuts.stride;
    } else if (cuts.offsets != nullptr) {
      start[1] += cuts.part_at(row) * cuts.stride;
    }
    const index_t result = start[2] + c.offset_of(row, column);
    Sum total = accumulate ? read_element<A>(c.data, c.type, result) : 0;
    for (index_t pass = 0; pass < depth.size(); ++pass) {
      const auto shift = depth.at(pass);
      for (index_t k = first; k < stop; ++k) {
        const Sum left = read_element<A>(a.data, a.type, start[0] + shift[0] + a.offset_of(row, k));
        const Sum right = read_element<A>(b.data, b.type, start[1] + shift[1] + b.offset_of(k, column));
        total = add_op{}(total, multiply_op{}(left, right));
      }
    }
    write_element(c.data, c.type, result, static_cast<A>(total));
  }
};

/// It leaves out the activation. A is the accumulator of all three matrices.
template <class A>
void multiply_plainly(executor& space, const gemm_problem& problem, const matrix_product& product,
                      const strided_loops<3>& batch) {
  const index_t repeats = problem.cuts.along_depth ? problem.cuts.count : batch.size();
  space.engine::for_each(repeats * product.c.rows * product.c.columns, product.a.columns,
                         product_kernel<A>{product, batch, problem.depth, problem.cuts, problem.epilogue.accumulate});
}

}  // namespace gshard::detail
