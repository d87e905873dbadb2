#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "gshard/backend/gemm.hpp"
#include "gshard/core/impl/packed.hpp"
#include "gshard/moe/impl/dispatch_plan.hpp"

namespace gshard::detail {

/// Each expert's matrices in y = x·w, or in that product's gradients, as one group for GEMM. An array of rows need only
/// hold those of the experts that are asked for. The weights may have any floating-point type. Those of an idle
/// expert are not read, unless the counts are on the device.
class expert_products {
 public:
  /// This rank multiplies the part of K that `depth_split` gives it, for all its experts.
  expert_products(const char* operation, std::shared_ptr<const dispatch_plan> plan, dtype type, index_t depth,
                  axis_list depth_split)
      : operation_(operation),
        plan_(std::move(plan)),
        type_(type),
        part_{{0, plan_->experts.size}, {0, plan_->incoming_rows}},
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
    array result = outline(operation_, ranks(), type_, placed, {plan_->incoming_rows, features});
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
    run(epilogue, w, false,
        [&](interval rows, const matrix& own) { return matrix_product{inputs(x, rows), own, outputs(y, rows)}; });
  }

  void input_gradient(const array& dy, const array& w, const array& dx, bool accumulate = false) const {
    run({.accumulate = accumulate}, w, false, [&](interval rows, const matrix& own) {
      return matrix_product{outputs(dy, rows), own.transposed(), inputs(dx, rows)};
    });
  }

  /// The later rows of an expert add to what its first ones gave.
  void weight_gradient(const array& x, const array& dy, const array& dw) const {
    const bool continues = part_.rows.offset > 0 && part_.rows.offset > plan_->rows_of(part_.experts).offset;
    run({.accumulate = continues}, dw, true, [&](interval rows, const matrix& own) {
      return matrix_product{inputs(x, rows).transposed(), outputs(dy, rows), own};
    });
  }

 private:
  [[nodiscard]] const context_ptr& ranks() const { return plan_->table->slots.ranks; }

  static matrix block_of(const array& x, interval rows, interval columns) {
    return matrix_of(x, 0)
        .row_block(rows.offset - x.local.offset[0], rows.size)
        .column_block(columns.offset - x.local.offset[1], columns.size);
  }

  [[nodiscard]] matrix inputs(const array& x, interval rows) const { return block_of(x, rows, depth_); }

  static matrix outputs(const array& y, interval rows) { return block_of(y, rows, y.local[1]); }

  [[nodiscard]] matrix weights(const array& w, index_t expert) const {
    const matrix all = matrix_of(w, plan_->experts.offset + expert - w.local.offset[0]);
    return w.packed ? all : all.row_block(depth_.offset - w.local.offset[1], depth_.size);
  }

  /// `product_of` takes an expert's rows and its matrix in `stack`, which is the result if the rows are summed over.
  void run(const gemm_epilogue& epilogue, const array& stack, bool sums_rows,
           function_ref<matrix_product(interval, const matrix&)> product_of) const {
    if (plan_->counts_on_device() && !stack.packed) {
      const std::array whole{product_of(part_.rows, weights(stack, 0))};
      const gemm_problem problem{.group = whole,
                                 .factor_type = type_,
                                 .epilogue = epilogue,
                                 .cuts = {plan_->device_offsets.values<index_t>(), part_.experts.size,
                                          product(stack.local.shape, 1), sums_rows}};
      if (takes_cuts(problem)) return gemm(ranks()->space(), problem);
    }
    std::vector<matrix_product> products;
    products.reserve(static_cast<std::size_t>(part_.experts.size));
    for (index_t e = part_.experts.offset; e < part_.experts.offset + part_.experts.size; ++e)
      products.push_back(product_of(overlap(plan_->rows_of({e, 1}), part_.rows), weights(stack, e)));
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
