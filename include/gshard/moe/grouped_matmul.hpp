#pragma once

#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "gshard/backend/gemm.hpp"
#include "gshard/moe/tokens.hpp"
#include "gshard/sharding/propagate.hpp"

namespace gshard {
namespace detail {

/// Each expert's matrices in y = x·w, or in that product's gradients.
template <class T>
class expert_products {
 public:
  static constexpr const char* operation = "moe::grouped_matmul";

  /// This rank multiplies the part of K that `depth_split` gives it.
  expert_products(const array& rows, axis_list depth_split)
      : trip_(std::static_pointer_cast<const itinerary>(rows.origin)),
        depth_split_(depth_split),
        depth_(rows.ranks->mesh().interval_of(rows.ranks->rank(), depth_split, rows.shape[1])) {}

  [[nodiscard]] array product(const array& x, const array& w, const layout& placed) const {
    array y = rows_like(x, placed, w.shape[2]);
    run(y, [&](index_t e) { return task(inputs(x, e), weights(w, e), outputs(y, e)); });
    return y;
  }

  [[nodiscard]] array input_gradient(const array& dy, const array& w) const {
    array dx = rows_like(dy, {{axis_list{}, depth_split_}, dy.placed[1].set() | w.placed.partial}, w.shape[1]);
    run(dx, [&](index_t e) { return task(outputs(dy, e), weights(w, e).transposed(), inputs(dx, e)); });
    return dx;
  }

  /// Ranks that have the same experts and other groups hold addends.
  [[nodiscard]] array weight_gradient(const array& x, const array& dy) const {
    const layout placed{{trip_->expert_split, depth_split_, dy.placed[1]},
                        (trip_->axes & ~trip_->expert_split.set()) | x.placed.partial};
    array dw =
        uninitialized(operation, x.ranks, x.type, placed, {trip_->table->router.experts, x.shape[1], dy.shape[1]});
    run(dw, [&](index_t e) { return task(inputs(x, e).transposed(), outputs(dy, e), weights(dw, e)); });
    return dw;
  }

 private:
  static gemm_task<T, T> task(const matrix<T>& a, const matrix<T>& b, const matrix<T>& c) {
    return {a.read_only(), b.read_only(), c};
  }

  static array rows_like(const array& model, const layout& placed, index_t features) {
    array result = uninitialized(operation, model.ranks, model.type, placed, {model.shape[0], features});
    result.origin = model.origin;
    return result;
  }

  [[nodiscard]] matrix<T> rows_of(const array& rows, index_t expert, interval columns) const {
    const index_t first = trip_->offsets[static_cast<std::size_t>(expert)];
    const index_t count = trip_->offsets[static_cast<std::size_t>(expert) + 1] - first;
    const view part = rows.data({{first, columns.offset}, {count, columns.size}});
    return {as<T>(part.data), count, columns.size, part.strides[0], 1};
  }
  [[nodiscard]] matrix<T> inputs(const array& x, index_t expert) const { return rows_of(x, expert, depth_); }
  [[nodiscard]] matrix<T> outputs(const array& y, index_t expert) const {
    return rows_of(y, expert, {y.local.offset[1], y.local.shape[1]});
  }
  [[nodiscard]] matrix<T> weights(const array& w, index_t expert) const {
    const view part = w.data(
        {{trip_->experts.offset + expert, depth_.offset, w.local.offset[2]}, {1, depth_.size, w.local.shape[2]}});
    return {as<T>(part.data), depth_.size, part.shape[2], part.strides[1], 1};
  }

  // A product with nothing to sum, such as an idle expert's gradient, is zero.
  void run(const array& result, function_ref<gemm_task<T, T>(index_t)> task_of) const {
    std::vector<gemm_task<T, T>> tasks;
    for (index_t expert = 0; expert < trip_->experts.size; ++expert) {
      const gemm_task<T, T> next = task_of(expert);
      if (next.c.rows == 0 || next.c.columns == 0) continue;
      if (next.a.columns > 0) {
        tasks.push_back(next);
      } else {
        const dims shape{next.c.rows, next.c.columns};
        clear(result.space(), view::dense(reinterpret_cast<std::byte*>(next.c.data), result.type, shape));
      }
    }
    grouped_gemm<T>(result.space(), tasks);
  }

  std::shared_ptr<const itinerary> trip_;
  axis_list depth_split_;
  interval depth_;
};

template <class T>
variable multiply_by_experts(const variable& rows, const variable& weights, axis_list depth_split,
                             const layout& placed) {
  constexpr const char* operation = expert_products<T>::operation;
  const index_t experts = itinerary_of(rows).table->router.experts;
  check_same_mesh(operation, rows, weights);
  if (weights.shape[0] != experts || weights.shape[1] != rows.shape[1]) {
    fail(error_kind::shape, operation, ": the weights are ", weights.shape, ", but there are ", experts,
         " experts and the tokens have ", rows.shape[1], " features");
  }
  const expert_products<T> products(rows, depth_split);
  return recorded(products.product(rows, weights, placed), {source_of(rows), source_of(weights)},
                  [products, x = array(rows), w = array(weights)](pullback& back) {
                    const array dy = back.take();
                    if (back.wants(0)) back.give(0, products.input_gradient(dy, w));
                    if (back.wants(1)) back.give(1, products.weight_gradient(x, dy));
                  });
}
GSHARD_COMPILED_FLOATS(multiply_by_experts)

/// The product is the einsum "rk,ekn->rn", in which the rows are split by the groups' and the experts' axes.
constexpr placement place_grouped_matmul(const layout& rows, const layout& weights, axis_list groups,
                                         axis_list experts) {
  const axis_set row_axes = groups.set() | experts.set();
  if (weights.ndim() != 3 || !experts.starts_with(weights[0])) return conflicting(conflict::splits_differ);
  if ((weights.without_dim(0).used_axes() & row_axes) != 0) return conflicting(conflict::axis_on_two_labels);
  return propagate(std::array{labels{'r', 'k'}, labels{'k', 'n'}}, std::array{rows, weights.without_dim(0)});
}

}  // namespace detail

namespace moe {

/// Multiplies each expert's rows by its own matrix of `weights` [E, K, N], with no communication. E is split as in the
/// dispatch, or less. Splitting N splits the features, and splitting K gives a partial.
template <class T, class Mesh, class Groups, class Experts, class Spec, tensor W>
[[nodiscard]] auto grouped_matmul(const tokens<T, Mesh, Groups, Experts, Spec>& x, const W& weights) {
  using namespace detail;
  constexpr bool types_fit = floating_element<T> && std::same_as<element_of<W>, T> && std::same_as<mesh_of<W>, Mesh>;
  constexpr placement where = place_grouped_matmul(
      spec_layout<Mesh, Spec>, layout_of<W>, spec_layout<Mesh, spec<Groups>>[0], spec_layout<Mesh, spec<Experts>>[0]);
  static_assert(types_fit,
                "moe::grouped_matmul: the tokens and weights need one mesh and one floating-point type; cast one");
  static_assert(where.clash == conflict::none,
                "moe::grouped_matmul: the weights must be [E, K, N], with E split as in the dispatch, K as the tokens' "
                "features, and N by an axis of its own or none; shard the weights");
  constexpr layout placed = where.result({'r', 'n'});
  using result = tokens<T, Mesh, Groups, Experts, spec_for<Mesh, placed>>;
  if constexpr (types_fit) {
    constexpr axis_list depth = where.splits['k'];
    return access::make<result>(multiply_by_experts<T>(access::get("moe::grouped_matmul", x),
                                                       access::get("moe::grouped_matmul", weights), depth, placed));
  } else {
    return result{};
  }
}

}  // namespace moe
}  // namespace gshard
