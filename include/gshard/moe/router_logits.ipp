#pragma once

#include <array>
#include <utility>

#include "gshard/backend/gemm.hpp"
#include "gshard/moe/router_logits.hpp"

namespace gshard::detail {

/// The shard, with its leading dimensions as rows.
inline matrix as_matrix(const array& x) {
  return matrix::dense(x.storage.get(), x.type, product(x.local.shape, 0, x.shape.size() - 1), x.local.shape.back());
}

/// Fills c, which holds accumulators.
inline array product_of(const matrix& a, const matrix& b, array c) {
  gemm(c.space(), {std::array{matrix_product{a, b, as_matrix(c)}}, a.type});
  return c;
}

GSHARD_DETAIL_INLINE variable router_logits(const variable& x, const variable& w) {
  const dtype wide = accumulator_of(x.type);
  static constexpr const char* operation = "moe::layer";
  const operation_span span(x, operation);
  check_same_mesh(operation, x, w);
  if (x.shape[2] != w.shape[0]) {
    fail(error_kind::shape, operation, ": x is ", x.shape, " and the router matrix is ", w.shape,
         ", but they must be [G, S, M] and [M, E]");
  }
  array logits = uninitialized(operation, x.ranks, wide, x.placed, with_size(x.shape, 2, w.shape[1]));
  logits = product_of(as_matrix(x), as_matrix(w), std::move(logits));
  return recorded(std::move(logits), {source_of(x), source_of(w)},
                  [in = source_of(w) ? array(x) : form_of(x), router = array(w), wide](pullback& back) {
                    const array dy = converted(operation, back.take(), in.type);
                    if (back.wants(0)) {
                      back.give(0, product_of(as_matrix(dy), as_matrix(router).transposed(),
                                              uninitialized_like(operation, in, wide)));
                    }
                    if (back.wants(1)) {
                      const layout addends{router.placed.splits, in.placed.split_axes()};
                      back.give(1, product_of(as_matrix(in).transposed(), as_matrix(dy),
                                              uninitialized(operation, in.ranks, wide, addends, router.shape)));
                    }
                  });
}

}  // namespace gshard::detail
