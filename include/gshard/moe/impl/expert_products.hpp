#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "gshard/backend/gemm.hpp"
#include "gshard/core/impl/packed.hpp"
#include "gshard/moe/impl/dispatch_plan.hpp"

namespace gshard::detail {

/// Each expert's matrices in y = x·w, or in that product's gradients, as one group for GEMM. An array of rows need only
/// hold those of the experts that are asked for. The weights may have any floating-point type, and those of an idle
/// expert are not read.
class expert_products {
 public:
  /// This rank multiplies the part of K that `depth_split` gives it, for all its experts.
  expert_products(const char* operation, std::shared_ptr<const dispatch_plan> plan, dtype type, index_t depth,
                  axis_list depth_split)
      : operation_(operation),
        plan_(std::move(plan)),
        type_(type),
        part_{{0, plan_->experts.size}, {0, plan_->offsets.back()}},
        depth_split_(depth_split),
        depth_(ranks()->mesh().interval_of(ranks()->rank(), depth_split, depth)) {}

  /// The same for some of this rank's rows.
  [[nodiscard]] expert_products only(const expert_rows& part) const {
    expert_products some = *this;
    some.part_ = part;
    return some;
  }

  [[nodiscard]] const expert_rows& part() const { return part_; }
  [[nodiscard]] interval rows() const { return part_.rows; }

  /// These experts' rows, with no storage.
  [[nodiscard]] array rows_form(const layout& placed, index_t features) const {
    array result = outline(operation_, ranks(), type_, placed, {plan_->offsets.back(), features});
    result.local.set(0, rows());
    result.ragged = plan_->ragged;
    return result;
  }

  [[nodiscard]] array new_rows(const layout& placed, index_t features) const {
    array result = rows_form(placed, features);
    allocate(operation_, result);
    return result;
  }

  /// A single feature of 1 for each row.
  [[nodiscard]] array ones() const {
    array result = new_rows(layout::replicated(2), 1);
    with_floating_accumulator(type_, [&]<class A>(A /*type*/) { fill(result.space(), result.data(), A{1}); });
    return result;
  }

  /// Room for the gradient of w. Ranks that have the same experts and other groups hold addends.
  [[nodiscard]] array new_weights(const array& w, axis_list output_split, axis_set partial) const {
    const layout placed{{plan_->expert_split, depth_split_, output_split},
                        (plan_->ragged.axes & ~plan_->expert_split.set()) | partial};
    return uninitialized(operation_, w.ranks, type_, placed, w.shape);
  }

  void multiply(const array& x, const array& w, const array& y, const gemm_epilogue& epilogue = {}) const {
    run(epilogue, [&](index_t e) { return matrix_product{inputs(x, e), weights(w, e), outputs(y, e)}; });
  }

  void input_gradient(const array& dy, const array& w, const array& dx, bool accumulate = false) const {
    run({.accumulate = accumulate},
        [&](index_t e) { return matrix_product{outputs(dy, e), weights(w, e).transposed(), inputs(dx, e)}; });
  }

  /// The later rows of an expert add to what its first ones gave.
  void weight_gradient(const array& x, const array& dy, const array& dw) const {
    run({.accumulate = part_.rows.offset > plan_->rows_of(part_.experts).offset},
        [&](index_t e) { return matrix_product{inputs(x, e).transposed(), outputs(dy, e), weights(dw, e)}; });
  }

 private:
  [[nodiscard]] const context_ptr& ranks() const { return plan_->table->slots.ranks; }

  [[nodiscard]] matrix rows_of(const array& x, index_t expert, interval columns) const {
    const interval mine = overlap(plan_->rows_of({expert, 1}), part_.rows);
    return matrix_of(x, 0)
        .row_block(mine.offset - x.local.offset[0], mine.size)
        .column_block(columns.offset - x.local.offset[1], columns.size);
  }

  [[nodiscard]] matrix inputs(const array& x, index_t expert) const { return rows_of(x, expert, depth_); }

  [[nodiscard]] matrix outputs(const array& y, index_t expert) const { return rows_of(y, expert, y.local[1]); }

  [[nodiscard]] matrix weights(const array& w, index_t expert) const {
    const matrix all = matrix_of(w, plan_->experts.offset + expert - w.local.offset[0]);
    return w.packed ? all : all.row_block(depth_.offset - w.local.offset[1], depth_.size);
  }

  void run(const gemm_epilogue& epilogue, function_ref<matrix_product(index_t)> product_of) const {
    std::vector<matrix_product> products;
    products.reserve(static_cast<std::size_t>(part_.experts.size));
    for (index_t i = 0; i < part_.experts.size; ++i) products.push_back(product_of(part_.experts.offset + i));
    gemm(ranks()->space(), {products, type_, epilogue});
  }

  const char* operation_;
  std::shared_ptr<const dispatch_plan> plan_;
  dtype type_;
  expert_rows part_;
  axis_list depth_split_;
  interval depth_;
};

}  // namespace gshard::detail
