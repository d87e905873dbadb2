#pragma once

#include <utility>

#include "gshard/backend/gemm.hpp"
#include "gshard/core/tape.hpp"

namespace gshard::detail {

/// The shard, with its leading dimensions as rows.
template <class T>
matrix<T> as_matrix(const array& x) {
  const index_t columns = x.local.shape.back();
  return {x.values<T>(), product(x.local.shape, 0, x.shape.size() - 1), columns, columns, 1};
}

/// Fills c, which holds accumulators.
template <class T>
array product_of(const matrix<T>& a, const matrix<T>& b, array c) {
  using A = accumulator_t<T>;
  if (a.columns == 0) {
    clear(c.space(), c.data());
  } else if (c.local.size() > 0) {
    batched_gemm(c.space(), gemm_task<T, A>{a.read_only(), b.read_only(), as_matrix<A>(c)}, {}, {});
  }
  return c;
}

/// x [G, S, M] times a replicated w [M, E]. Unlike an einsum it gives its accumulators, so bfloat16 tokens get float
/// logits without being copied.
template <class T>
variable router_logits(const variable& x, const variable& w) {
  using A = accumulator_t<T>;
  static constexpr const char* operation = "moe::layer";
  const operation_span span(x, operation);
  check_same_mesh(operation, x, w);
  if (x.shape[2] != w.shape[0]) {
    fail(error_kind::shape, operation, ": x is ", x.shape, " and the gate is ", w.shape,
         ", but they must be [G, S, M] and [M, E]");
  }
  array logits = uninitialized(operation, x.ranks, dtype_of<A>, x.placed, with_size(x.shape, 2, w.shape[1]));
  logits = product_of(as_matrix<T>(x), as_matrix<T>(w), std::move(logits));
  return recorded(std::move(logits), {source_of(x), source_of(w)}, [in = array(x), gate = array(w)](pullback& back) {
    const array dy = converted(operation, back.take(), dtype_of<T>);
    if (back.wants(0)) {
      back.give(0, product_of(as_matrix<T>(dy), as_matrix<T>(gate).transposed(),
                              uninitialized_like(operation, in, dtype_of<A>)));
    }
    if (back.wants(1)) {
      const layout addends{gate.placed.splits, in.placed.split_axes()};
      back.give(1, product_of(as_matrix<T>(in).transposed(), as_matrix<T>(dy),
                              uninitialized(operation, in.ranks, dtype_of<A>, addends, gate.shape)));
    }
  });
}
GSHARD_DETAIL_COMPILED_FLOATS(router_logits)

}  // namespace gshard::detail
