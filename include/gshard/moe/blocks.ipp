#pragma once

// Takes rows through their experts' feed-forward blocks, a few experts at a time, so that the hidden rows stay in the
// cache and inference never holds them all. Training keeps the activation's inputs, and works its output out again.

#include <array>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "gshard/moe/blocks.hpp"
#include "gshard/moe/impl/expert_products.hpp"
#include "gshard/ops/impl/math_functors.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE variable block_weights(const char* operation, const variable& weights, const layout& to,
                                            dtype type) {
  const operation_span span(weights, operation);
  const bool crosses = weights.ranks->spans_ranks(axes_to_cross(weights.placed, to));
  const bool narrows = crosses && bytes_of(type) < bytes_of(weights.type);
  return {reshard(operation, converted(operation, weights, narrows ? type : weights.type), to), weights.id};
}

class expert_block {
 public:
  /// `weights` are the activation's input projection [E, M, H], the linear one if there is one, and the output's [E, H,
  /// N].
  expert_block(const char* operation, activation kind, activation_routine routine,
               const std::shared_ptr<const dispatch_plan>& plan, const array& x, std::array<array, 3> weights)
      : kind_(kind),
        activate_(routine),
        plan_(plan),
        weights_(std::move(weights)),
        hidden_layout_{{axis_list{}, weights_[first].placed[2]}, 0},
        in_(operation, plan, x.type, x.shape[1], {}),
        out_(operation, plan, x.type, weights_[output].shape[1], hidden_layout_[1]) {}

  /// Only the input projections' gradients read x.
  array forward(const array& x, bool keep, bool keeps_input) {
    if (keep) {
      x_ = keeps_input ? x : form_of(x);
      kept_ = new_inputs(in_);
    }
    array y = rows_over(x, weights_[output].shape[2]);
    for (const interval wave : waves(x)) {
      const expert_products in = in_.only(wave);
      const std::array<array, 2> inputs = keep ? kept_ : new_inputs(in);
      // ReLU's gradient can be read from its output.
      const array hidden = keep && kind_ != activation::relu ? new_hidden(in) : inputs[first];
      if (kind_ == activation::relu) {
        in.multiply(x, weights_[first], hidden, gemm_epilogue::applying<relu_op>(x.type));
      } else {
        for (std::size_t i = 0; i < input_count(); ++i) in.multiply(x, weights_[i], inputs[i]);
        run_activation(wave, inputs, hidden, {});
      }
      out_.only(wave).multiply(hidden, weights_[output], y);
    }
    return y;
  }

  /// The inputs are x and then the three weights.
  void backward(pullback& back) const {
    const array dy = back.take();
    const array dx = back.wants(0) ? rows_over(dy, x_.shape[1]) : array{};
    std::array<array, 3> dw;
    for (std::size_t i = 0; i < dw.size(); ++i) {
      if (!back.wants(1 + i)) continue;
      dw[i] = i == output ? out_.new_weights(weights_[i], {}, 0) : in_.new_weights(weights_[i], hidden_layout_[1], 0);
    }
    for (const interval wave : waves(x_)) backward_wave(wave, dy, dx, dw);
    back.give(0, dx);
    for (std::size_t i = 0; i < dw.size(); ++i) back.give(1 + i, std::move(dw[i]));
  }

 private:
  static constexpr std::size_t first = 0;
  static constexpr std::size_t output = 2;

  [[nodiscard]] std::size_t input_count() const { return kind_ == activation::swiglu ? 2 : 1; }

  [[nodiscard]] array new_hidden(const expert_products& experts) const {
    return experts.new_rows(hidden_layout_, weights_[first].shape[2]);
  }
  [[nodiscard]] std::array<array, 2> new_inputs(const expert_products& experts) const {
    return {new_hidden(experts), input_count() == 2 ? new_hidden(experts) : array{}};
  }

  /// A wave has read its rows of `spent` by the time that it writes these, so they can take its memory.
  [[nodiscard]] array rows_over(const array& spent, index_t features) const {
    const layout placed{layout::replicated(2).splits, hidden_layout_[1].set()};
    if (!spent.can_donate() || spent.shape[1] != features) return in_.new_rows(placed, features);
    array result = spent;
    result.placed = placed;
    return result;
  }

  /// One worker wants its own cache to hold a wave. Several want enough experts to share out.
  [[nodiscard]] std::vector<interval> waves(const array& x) const {
    const dispatch_plan& plan = *plan_;
    const index_t workers = x.space().workers();
    const index_t enough_bytes = workers == 1 ? index_t{128} << 10 : workers * (index_t{16} << 20);
    const index_t row_bytes = weights_[first].local.shape[2] * bytes_of(x.type);
    std::vector<interval> found;
    for (index_t expert = 0; expert < plan.experts.size; ++expert) {
      const bool is_full =
          x.space().tiles_for_cache() && !found.empty() && plan.rows_of(found.back()).size * row_bytes >= enough_bytes;
      if (found.empty() || is_full) found.push_back({expert, 0});
      ++found.back().size;
    }
    return found;
  }

  void run_activation(interval wave, const std::array<array, 2>& inputs, const array& hidden,
                      const std::array<array, 2>& gradients) const {
    box part = inputs[first].local;
    part.set(0, plan_->rows_of(wave));
    const auto start = [&](const array& rows) { return rows.ranks ? rows.data(part).data : nullptr; };
    activate_(inputs[first].space(), kind_, part.size(),
              {start(inputs[0]), start(inputs[1]), start(hidden), start(gradients[0]), start(gradients[1])});
  }

  void backward_wave(interval wave, const array& dy, const array& dx, const std::array<array, 3>& dw) const {
    const expert_products in = in_.only(wave);
    const expert_products out = out_.only(wave);
    const std::array<array, 2> gradients = new_inputs(in);
    const array redone = kind_ == activation::relu ? array{} : new_hidden(in);
    out.input_gradient(dy, weights_[output], gradients[first]);
    run_activation(wave, kept_, redone, gradients);
    if (dw[output].ranks) out.weight_gradient(redone.ranks ? redone : kept_[first], dy, dw[output]);
    for (std::size_t i = 0; i < input_count(); ++i) {
      if (dw[i].ranks) in.weight_gradient(x_, gradients[i], dw[i]);
      if (dx.ranks) in.input_gradient(gradients[i], weights_[i], dx, i > 0);
    }
  }

  activation kind_;
  activation_routine activate_;
  std::shared_ptr<const dispatch_plan> plan_;
  std::array<array, 3> weights_;
  layout hidden_layout_;
  expert_products in_;
  expert_products out_;
  array x_;
  std::array<array, 2> kept_;
};

GSHARD_DETAIL_INLINE variable run_expert_block(const char* operation, activation kind, activation_routine routine,
                                               const std::shared_ptr<const dispatch_plan>& plan, const variable& x,
                                               const std::array<variable, 3>& weights) {
  const operation_span span(x, operation);
  const index_t experts = plan->table->router.experts;
  const dims in{experts, x.shape[1], weights[2].shape[1]};
  std::array<value_id, 4> sources{source_of(x)};
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (!weights[i].ranks) continue;
    check_same_mesh(operation, x, weights[i]);
    sources[1 + i] = source_of(weights[i]);
    if (i == 2 ? weights[i].shape[0] == experts : weights[i].shape == in) continue;
    fail(error_kind::shape, operation, ": the weights are ", weights[i == 2 ? 0 : i].shape, " in and ",
         weights[2].shape, " out, but must be [E, M, H] and [E, H, N] for ", experts, " experts and ", x.shape[1],
         " features");
  }
  expert_block block(operation, kind, routine, plan, x, {weights[0], weights[1], weights[2]});
  array y = block.forward(x, any_traced(sources), sources[1] || sources[2]);
  return recorded(std::move(y), sources, [block = std::move(block)](pullback& back) { block.backward(back); });
}

}  // namespace gshard::detail
