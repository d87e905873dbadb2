#pragma once

// Takes rows through their experts' feed-forward blocks, a wave at a time, so that inference never holds all the hidden
// rows. Training keeps the activation's inputs, and works its output out again.

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "gshard/moe/blocks.hpp"
#include "gshard/moe/impl/expert_products.hpp"
#include "gshard/moe/impl/row_exchange.hpp"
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

/// Of x, and then of the block's parts.
using block_sources = std::array<value_id, 7>;

/// The input and the output are each rows [R, features], or tokens [G, S, features] for a plan that keeps its rows in
/// waves. Rows are taken a chunk at a time, as they arrive. Given somewhere to go `home`, each chunk of the result is
/// sent back there as soon as it is made.
class expert_block {
 public:
  /// A bias is [E, 1, N], so that it is the weight of a feature that is always 1.
  expert_block(const char* operation, activation function, const std::shared_ptr<const dispatch_plan>& plan, dtype type,
               block_parts<array> weights)
      : operation_(operation),
        activation_(std::move(function)),
        type_(type),
        plan_(plan),
        weights_(std::move(weights)),
        hidden_layout_{{axis_list{}, weights_[first].placed[2]}, 0},
        in_(operation, plan, type, weights_[first].shape[1], {}),
        out_(operation, plan, type, weights_[output].shape[1], hidden_layout_[1]),
        constants_(operation, plan, type, 1, {}) {}

  [[nodiscard]] const char* operation() const { return operation_; }

  /// The output as rows, with no storage.
  [[nodiscard]] array output_form() const { return in_.rows_form(addend_layout(), weights_[output].shape[2]); }

  /// Given a weight for each row, it gives each token's weighted sum. Only the input projections' gradients read x.
  array forward(const row_exchange& input, bool keep, bool keeps_input, const array& row_weights = {},
                row_exchange* home = nullptr) {
    const array& x = input.rows();
    if (is_tokens(x) || row_weights.ranks) tokens_ = tokens_of_rows(operation_, *plan_);
    waves_.clear();
    for (const expert_rows& chunk : plan_->chunks)
      waves_.push_back(waves_of(*plan_, chunk, x.space(), weights_[first].local.shape[2] * bytes_of(type_)));
    if (std::ranges::any_of(std::span(weights_).subspan(biases), [](const array& b) { return b.ranks != nullptr; }))
      ones_ = constants_.ones();
    if (keep) {
      x_ = keeps_input ? x : form_of(x);
      kept_ = new_inputs(in_);
    }
    result y(*this, static_cast<bool>(row_weights.ranks), x, weights_[output].shape[2], row_weights);
    run_chunks(input, &y, home, [&](std::size_t number, const expert_rows& part) {
      const expert_products in = in_.only(part);
      const array hidden = hidden_of(in, rows_of(x, in), keep);
      y.write(number, part, [&](const array& rows) { project(out_.only(part), hidden, output, rows); });
    });
    return y.take();
  }

  /// The inputs are those of `block_sources`. With a `weighing`, rows of `gradient` are written over. With a `home`,
  /// the first input's gradient goes there instead.
  void backward(pullback& back, const row_exchange& gradient, const row_weighing* weighing = nullptr,
                row_exchange* home = nullptr) const {
    const array& dy = gradient.rows();
    std::optional<result> dx;
    if (back.wants(0)) dx.emplace(*this, is_tokens(x_), dy, weights_[first].shape[1], array{});
    block_parts<array> dw = new_gradients(back);
    run_chunks(gradient, dx ? &*dx : nullptr, home, [&](std::size_t number, const expert_rows& part) {
      const expert_products in = in_.only(part);
      const std::array<array, 2> gradients = through_output(part, rows_of(dy, in), dw, weighing);
      const array x = dw[0].ranks || dw[1].ranks ? rows_of(x_, in) : array{};
      for (std::size_t i = 0; i < input_count(); ++i) projection_gradient(in, x, i, gradients[i], dw);
      if (!dx) return;
      dx->write(number, part, [&](const array& rows) {
        for (std::size_t i = 0; i < input_count(); ++i) in.input_gradient(gradients[i], weights_[i], rows, i > 0);
      });
    });
    if (dx && home == nullptr) back.give(0, dx->take());
    for (std::size_t i = 0; i < dw.size(); ++i) {
      if (dw[i].ranks) back.give(1 + i, i < biases ? std::move(dw[i]) : squeezed(std::move(dw[i]), 1));
    }
  }

 private:
  static constexpr std::size_t first = 0;
  static constexpr std::size_t output = 2;
  static constexpr std::size_t biases = 3;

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
                      block.tokens_, weights, block.waves_.front().size());
      } else if (!is_tokens(spent) && spent.can_donate() && spent.shape[1] == features) {
        rows_ = spent;
        rows_.placed = placed;
      } else {
        rows_ = block.in_.new_rows(placed, features);
      }
    }

    void write(std::size_t wave, const expert_rows& part, function_ref<void(const array&)> fill) {
      if (!sums_) return fill(rows_);
      array rows = block_->in_.only(part).rows_form(layout::replicated(2), features_);
      rows.type = accumulator_of(rows.type);
      allocate(block_->operation_, rows);
      fill(rows);
      sums_->add(wave, std::move(rows));
    }

    [[nodiscard]] const array& rows() const { return rows_; }
    [[nodiscard]] array take() { return sums_ ? sums_->take() : std::move(rows_); }

   private:
    const expert_block* block_;
    index_t features_;
    array rows_;
    std::optional<token_sums> sums_;
  };

  /// Calls run(a wave's number in its chunk, its rows).
  void run_chunks(const row_exchange& input, const result* made, row_exchange* home,
                  function_ref<void(std::size_t, const expert_rows&)> run) const {
    for (std::size_t chunk = 0; chunk < waves_.size(); ++chunk) {
      input.await(chunk);
      run_waves(input.rows().space(), waves_[chunk], [&](std::size_t i) { run(i, waves_[chunk][i].part); });
      if (made != nullptr && home != nullptr)
        home->send("moe::combine", made->rows(), *plan_, false, static_cast<index_t>(chunk));
    }
  }

  static bool is_tokens(const array& x) { return x.shape.size() == 3; }

  [[nodiscard]] layout addend_layout() const { return {layout::replicated(2).splits, hidden_layout_[1].set()}; }
  [[nodiscard]] std::size_t input_count() const { return weights_[1].ranks ? 2 : 1; }

  [[nodiscard]] array new_hidden(const expert_products& experts) const {
    return experts.new_rows(hidden_layout_, weights_[first].shape[2]);
  }
  [[nodiscard]] std::array<array, 2> new_inputs(const expert_products& experts) const {
    return {new_hidden(experts), input_count() == 2 ? new_hidden(experts) : array{}};
  }

  [[nodiscard]] block_parts<array> new_gradients(const pullback& back) const {
    block_parts<array> dw;
    for (std::size_t i = 0; i < dw.size(); ++i) {
      if (!back.wants(1 + i)) continue;
      const expert_products& products = i >= biases ? constants_ : i == output ? out_ : in_;
      dw[i] = products.new_weights(weights_[i], i % biases == output ? axis_list{} : hidden_layout_[1], 0);
    }
    return dw;
  }

  /// An array that has at least these experts' rows.
  [[nodiscard]] array rows_of(const array& x, const expert_products& experts) const {
    if (!is_tokens(x)) return x;
    array rows = experts.new_rows(layout::replicated(2), x.shape[2]);
    gather_rows(*plan_, tokens_, x, rows);
    return rows;
  }

  /// y = x·w + bias, for the weights at this position.
  void project(const expert_products& products, const array& x, std::size_t position, const array& y,
               gemm_epilogue epilogue = {}) const {
    const array& bias = weights_[biases + position];
    epilogue.accumulate = bias.ranks != nullptr;
    if (bias.ranks) constants_.only(products.part()).multiply(ones_, bias, y);
    products.multiply(x, weights_[position], y, epilogue);
  }

  void projection_gradient(const expert_products& products, const array& x, std::size_t position, const array& dy,
                           const block_parts<array>& dw) const {
    const array& by_bias = dw[biases + position];
    if (dw[position].ranks) products.weight_gradient(x, dy, dw[position]);
    if (by_bias.ranks) constants_.only(products.part()).weight_gradient(ones_, dy, by_bias);
  }

  [[nodiscard]] array hidden_of(const expert_products& in, const array& x, bool keep) const {
    const std::array<array, 2> inputs = keep ? kept_ : new_inputs(in);
    // ReLU's gradient can be read from its output.
    if (activation_.is_relu) {
      project(in, x, first, inputs[first], gemm_epilogue::applying<relu_op>(type_));
      return inputs[first];
    }
    array hidden = keep ? new_hidden(in) : inputs[first];
    for (std::size_t i = 0; i < input_count(); ++i) project(in, x, i, inputs[i]);
    run_activation(in.rows(), inputs, hidden, {});
    return hidden;
  }

  void run_activation(interval rows, const std::array<array, 2>& inputs, const array& hidden,
                      const std::array<array, 2>& gradients) const {
    box part = inputs[first].local;
    part.set(0, rows);
    const auto start = [&](const array& x) { return x.ranks ? x.data(part).data : nullptr; };
    activation_.run(inputs[first].space(), activation_.functor.get(), part.size(),
                    {{start(inputs[0]), start(inputs[1])}, start(hidden), {start(gradients[0]), start(gradients[1])}});
  }

  /// Gives the routing weights their gradient, and multiplies the others by them. The output's bias adds dy·bias to it.
  void weigh(const row_weighing& weighing, const expert_rows& part, const array& dy, bool scales_dy,
             const array& hidden, const array& by_hidden) const {
    const expert_products constants = constants_.only(part);
    const array& bias = weights_[biases + output];
    array by_bias;
    if (bias.ranks) {
      by_bias = constants.rows_form(layout::replicated(2), 1);
      by_bias.type = weighing.gradients.type;
      allocate(operation_, by_bias);
      constants.input_gradient(dy, bias, by_bias);
    }
    weighing.weigh(weighing, constants.rows(), scales_dy ? dy : array{}, hidden, by_hidden);
    if (!bias.ranks) return;
    const view totals = weighing.gradients.data(by_bias.local);
    add_views(dy.space(), totals, totals, by_bias.data());
  }

  /// Gives the gradients of the activation's inputs.
  [[nodiscard]] std::array<array, 2> through_output(const expert_rows& part, const array& dy,
                                                    const block_parts<array>& dw, const row_weighing* weighing) const {
    const expert_products out = out_.only(part);
    std::array<array, 2> gradients = new_inputs(out);
    const array redone = activation_.is_relu ? array{} : new_hidden(out);
    const array& hidden = redone.ranks ? redone : kept_[first];
    out.input_gradient(dy, weights_[output], gradients[first]);
    if (weighing != nullptr) {
      if (redone.ranks) run_activation(out.rows(), kept_, redone, {});
      weigh(*weighing, part, dy, dw[output].ranks || dw[biases + output].ranks, hidden, gradients[first]);
    }
    run_activation(out.rows(), kept_, weighing != nullptr ? array{} : redone, gradients);
    projection_gradient(out, hidden, output, dy, dw);
    return gradients;
  }

  const char* operation_;
  activation activation_;
  dtype type_;
  std::shared_ptr<const dispatch_plan> plan_;
  block_parts<array> weights_;
  layout hidden_layout_;
  expert_products in_;
  expert_products out_;
  expert_products constants_;  // of `ones_` and the biases
  array ones_;
  std::vector<std::vector<wave>> waves_;  // of each chunk
  array tokens_;                          // of the rows, if the waves gather or sum them
  array x_;
  std::array<array, 2> kept_;
};

/// A block's output. `combine` does not read it, but runs the block for itself.
struct deferred_block final : deferred {
  std::shared_ptr<expert_block> block;
  row_exchange x;
  block_sources sources;
  std::optional<value_id> tokens;  // the dispatch's input, if x is on its way from there

 private:
  array make(bool is_last_use) override {
    const operation_span span(x.rows(), block->operation());
    return block->forward(is_last_use ? std::exchange(x, row_exchange()) : row_exchange(x), any_traced(sources),
                          sources[1] || sources[2]);
  }
};

}  // namespace gshard::detail
