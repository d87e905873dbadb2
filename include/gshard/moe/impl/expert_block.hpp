#pragma once

// Takes rows through their experts' feed-forward blocks, a wave at a time, so that inference never holds all the hidden
// rows. Training keeps the activation's inputs, and works its output out again.

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "gshard/moe/activation.hpp"
#include "gshard/moe/impl/expert_products.hpp"
#include "gshard/moe/impl/token_rows.hpp"
#include "gshard/moe/impl/waves.hpp"
#include "gshard/ops/impl/math_functors.hpp"

namespace gshard::detail {

/// How the routing weights enter a backward pass whose `dy` does not have them yet. The gradient of one is dy·y. That
/// is the same as (dy·woᵀ)·hidden, which needs no y.
struct row_weighing {
  array weights;    // one accumulator for each row
  array gradients;  // the same, to be filled
  /// Takes them, dy, the hidden rows and their gradient, and multiplies the two gradients by the weights.
  void (*weigh)(const row_weighing&, interval rows, const array& dy, const array& hidden, const array& by_hidden);
};

/// The input and the output are each rows [R, features], or tokens [G, S, features] for a plan that keeps its rows in
/// waves.
class expert_block {
 public:
  /// `weights` are the activation's input projection [E, M, H], the linear one if there is one, and the output's [E, H,
  /// N].
  expert_block(const char* operation, activation kind, activation_routine routine,
               const std::shared_ptr<const dispatch_plan>& plan, dtype type, std::array<array, 3> weights)
      : operation_(operation),
        kind_(kind),
        activate_(routine),
        type_(type),
        plan_(plan),
        weights_(std::move(weights)),
        hidden_layout_{{axis_list{}, weights_[first].placed[2]}, 0},
        in_(operation, plan, type, weights_[first].shape[1], {}),
        out_(operation, plan, type, weights_[output].shape[1], hidden_layout_[1]) {}

  [[nodiscard]] const char* operation() const { return operation_; }

  /// The output as rows, with no storage.
  [[nodiscard]] array output_form() const { return in_.rows_form(addend_layout(), weights_[output].shape[2]); }

  /// Given a weight for each row, it gives each token's weighted sum. Only the input projections' gradients read x.
  array forward(const array& x, bool keep, bool keeps_input, const array& row_weights = {}) {
    if (is_tokens(x) || row_weights.ranks) tokens_ = tokens_of_rows(operation_, *plan_);
    waves_ = waves_of(*plan_, x.space(), weights_[first].local.shape[2] * bytes_of(type_));
    if (keep) {
      x_ = keeps_input ? x : form_of(x);
      kept_ = new_inputs(in_);
    }
    result y(*this, static_cast<bool>(row_weights.ranks), x, weights_[output].shape[2], row_weights);
    run_waves(x.space(), waves_, [&](std::size_t i) {
      const expert_products in = in_.only(waves_[i].experts);
      const array hidden = hidden_of(in, rows_of(x, in), keep);
      y.write(i, [&](const array& rows) { out_.only(waves_[i].experts).multiply(hidden, weights_[output], rows); });
    });
    return y.take();
  }

  /// The inputs are x and then the three weights.
  void backward(pullback& back, array dy, const row_weighing* weighing = nullptr) const {
    if (weighing != nullptr && !is_tokens(dy)) dy = writable(operation_, std::move(dy));
    std::optional<result> dx;
    if (back.wants(0)) dx.emplace(*this, is_tokens(x_), dy, weights_[first].shape[1], array{});
    std::array<array, 3> dw;
    for (std::size_t i = 0; i < dw.size(); ++i) {
      if (!back.wants(1 + i)) continue;
      dw[i] = i == output ? out_.new_weights(weights_[i], {}, 0) : in_.new_weights(weights_[i], hidden_layout_[1], 0);
    }
    run_waves(dy.space(), waves_, [&](std::size_t wave) {
      const expert_products in = in_.only(waves_[wave].experts);
      const std::array<array, 2> gradients =
          through_output(waves_[wave].experts, rows_of(dy, in), dw[output], weighing);
      const array x = dw[0].ranks || dw[1].ranks ? rows_of(x_, in) : array{};
      for (std::size_t i = 0; i < input_count(); ++i) {
        if (dw[i].ranks) in.weight_gradient(x, gradients[i], dw[i]);
      }
      if (!dx) return;
      dx->write(wave, [&](const array& rows) {
        for (std::size_t i = 0; i < input_count(); ++i) in.input_gradient(gradients[i], weights_[i], rows, i > 0);
      });
    });
    if (dx) back.give(0, dx->take());
    for (std::size_t i = 0; i < dw.size(); ++i) back.give(1 + i, std::move(dw[i]));
  }

 private:
  static constexpr std::size_t first = 0;
  static constexpr std::size_t output = 2;

  /// Where the waves' last products go.
  class result {
   public:
    /// A wave has read its rows of `spent` by the time that it writes its own, so they can take that memory.
    result(const expert_block& block, bool as_tokens, const array& spent, index_t features, const array& weights)
        : block_(&block), features_(features) {
      const dispatch_plan& plan = *block.plan_;
      const layout placed = block.addend_layout();
      if (as_tokens) {
        const array& slots = plan.table->slots;
        const layout of_tokens{{slots.placed[0], axis_list{}, axis_list{}}, placed.partial | plan.replicas};
        sums_.emplace(zero_filled(block.operation_, slots.ranks, accumulator_of(block.type_), of_tokens,
                                  with_size(slots.shape, 2, features)),
                      block.tokens_, weights, block.waves_.size());
      } else if (!is_tokens(spent) && spent.can_donate() && spent.shape[1] == features) {
        rows_ = spent;
        rows_.placed = placed;
      } else {
        rows_ = block.in_.new_rows(placed, features);
      }
    }

    void write(std::size_t wave, function_ref<void(const array&)> fill) {
      if (!sums_) return fill(rows_);
      array rows = block_->in_.only(block_->waves_[wave].experts).rows_form(layout::replicated(2), features_);
      rows.type = accumulator_of(rows.type);
      allocate(block_->operation_, rows);
      fill(rows);
      sums_->add(wave, std::move(rows));
    }

    [[nodiscard]] array take() { return sums_ ? sums_->take() : std::move(rows_); }

   private:
    const expert_block* block_;
    index_t features_;
    array rows_;
    std::optional<token_sums> sums_;
  };

  static bool is_tokens(const array& x) { return x.shape.size() == 3; }

  [[nodiscard]] layout addend_layout() const { return {layout::replicated(2).splits, hidden_layout_[1].set()}; }
  [[nodiscard]] std::size_t input_count() const { return kind_ == activation::swiglu ? 2 : 1; }

  [[nodiscard]] array new_hidden(const expert_products& experts) const {
    return experts.new_rows(hidden_layout_, weights_[first].shape[2]);
  }
  [[nodiscard]] std::array<array, 2> new_inputs(const expert_products& experts) const {
    return {new_hidden(experts), input_count() == 2 ? new_hidden(experts) : array{}};
  }

  /// An array that has at least these experts' rows.
  [[nodiscard]] array rows_of(const array& x, const expert_products& experts) const {
    if (!is_tokens(x)) return x;
    array rows = experts.new_rows(layout::replicated(2), x.shape[2]);
    gather_rows(*plan_, tokens_, x, rows);
    return rows;
  }

  [[nodiscard]] array hidden_of(const expert_products& in, const array& x, bool keep) const {
    const std::array<array, 2> inputs = keep ? kept_ : new_inputs(in);
    // ReLU's gradient can be read from its output.
    if (kind_ == activation::relu) {
      in.multiply(x, weights_[first], inputs[first], gemm_epilogue::applying<relu_op>(type_));
      return inputs[first];
    }
    array hidden = keep ? new_hidden(in) : inputs[first];
    for (std::size_t i = 0; i < input_count(); ++i) in.multiply(x, weights_[i], inputs[i]);
    run_activation(in.rows(), inputs, hidden, {});
    return hidden;
  }

  void run_activation(interval rows, const std::array<array, 2>& inputs, const array& hidden,
                      const std::array<array, 2>& gradients) const {
    box part = inputs[first].local;
    part.set(0, rows);
    const auto start = [&](const array& x) { return x.ranks ? x.data(part).data : nullptr; };
    activate_(inputs[first].space(), kind_, part.size(),
              {start(inputs[0]), start(inputs[1]), start(hidden), start(gradients[0]), start(gradients[1])});
  }

  /// Gives the gradients of the activation's inputs.
  [[nodiscard]] std::array<array, 2> through_output(interval experts, const array& dy, const array& dw,
                                                    const row_weighing* weighing) const {
    const expert_products out = out_.only(experts);
    std::array<array, 2> gradients = new_inputs(out);
    const array redone = kind_ == activation::relu ? array{} : new_hidden(out);
    const array& hidden = redone.ranks ? redone : kept_[first];
    out.input_gradient(dy, weights_[output], gradients[first]);
    if (weighing != nullptr) {
      if (redone.ranks) run_activation(out.rows(), kept_, redone, {});
      weighing->weigh(*weighing, out.rows(), dw.ranks ? dy : array{}, hidden, gradients[first]);
    }
    run_activation(out.rows(), kept_, weighing != nullptr ? array{} : redone, gradients);
    if (dw.ranks) out.weight_gradient(hidden, dy, dw);
    return gradients;
  }

  const char* operation_;
  activation kind_;
  activation_routine activate_;
  dtype type_;
  std::shared_ptr<const dispatch_plan> plan_;
  std::array<array, 3> weights_;
  layout hidden_layout_;
  expert_products in_;
  expert_products out_;
  std::vector<wave> waves_;
  array tokens_;  // of the rows, if the waves gather or sum them
  array x_;
  std::array<array, 2> kept_;
};

/// A block's output. `combine` does not read it, but runs the block for itself.
struct deferred_block final : deferred {
  std::shared_ptr<expert_block> block;
  array x;
  std::array<value_id, 4> sources;  // x and the weights
 private:
  array make(bool is_last_use) override {
    const operation_span span(x, block->operation());
    return block->forward(is_last_use ? std::exchange(x, {}) : array(x), any_traced(sources), sources[1] || sources[2]);
  }
};

}  // namespace gshard::detail
