#pragma once

// Gathers split weights before they are asked for. A pass notes the order in which it gathers them, and the next pass
// over weights of the same shapes keeps a few gathers ahead of that order, for as long as it turns out to follow it.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "gshard/core/impl/reshard.hpp"
#include "gshard/core/leaves.hpp"

namespace gshard::detail {

struct weight_gather {
  index_t position;
  dtype type;
  std::vector<step> steps;
  const char* operation;

  [[nodiscard]] bool gives_the_same_as(const weight_gather& other) const {
    return position == other.position && type == other.type && steps.back().to == other.steps.back().to;
  }
};

struct gather_order {
  std::uint64_t weights;  // a hash of their types, shapes and layouts
  std::vector<weight_gather> gathers;
};

class weight_prefetch {
 public:
  /// Marks each weight, so that it is known wherever it is passed.
  weight_prefetch(context& ranks, index_t pass, std::span<array* const> weights) : ranks_(&ranks), pass_(pass) {
    hasher all;
    for (array* weight : weights) {
      weight->set_mark({pass, std::ssize(weights_)});
      weights_.push_back(*weight);
      all << weight->placed << static_cast<int>(weight->type) << product(weight->shape);
    }
    seen_.weights = all.value();
    for (const auto& known : ranks.gather_orders) {
      if (known->weights == seen_.weights) expected_ = known;
    }
  }

  /// The result of these steps, if x is a weight and its gather has started.
  std::optional<array> take(const char* operation, const array& x, std::span<const step> steps) {
    if (!is_worth_it(x, steps)) return std::nullopt;
    const std::size_t number = seen_.gathers.size();
    seen_.gathers.push_back({x.weight.position, x.type, {steps.begin(), steps.end()}, operation});
    if (expected_ &&
        (number == expected_->gathers.size() || !expected_->gathers[number].gives_the_same_as(seen_.gathers.back())))
      stop();
    if (!expected_) return std::nullopt;
    const std::size_t ahead = ranks_->overlap.is_on() ? most_ahead : 0;
    while (coming_.size() <= ahead && number + coming_.size() < expected_->gathers.size()) {
      const weight_gather& next = expected_->gathers[number + coming_.size()];
      array weight = converted(next.operation, weights_[static_cast<std::size_t>(next.position)], next.type);
      coming_.push_back(start_steps(next.operation, std::move(weight), next.steps, next.type));
    }
    array gathered = coming_.front().take();
    coming_.pop_front();
    if (!coming_.empty() && coming_.front().work.has_later_stages()) coming_.front().work.advance();
    return gathered;
  }

  /// Keeps the order for the next pass.
  void finish() {
    constexpr std::size_t most_orders = 8;
    stop();
    auto& known = ranks_->gather_orders;
    std::erase_if(known, [&](const auto& order) { return order->weights == seen_.weights; });
    if (known.size() == most_orders) known.erase(known.begin());
    if (!seen_.gathers.empty()) known.push_back(std::make_shared<const gather_order>(std::move(seen_)));
  }

 private:
  static constexpr std::size_t most_ahead = 4;  // about one layer's matrices

  [[nodiscard]] bool is_worth_it(const array& x, std::span<const step> steps) const {
    if (x.weight.pass != pass_ || !x.is_weight()) return false;
    const array& weight = weights_[static_cast<std::size_t>(x.weight.position)];
    const auto crosses = [&](const step& move) { return !move.local && ranks_->spans_ranks(move.axes); };
    return x.placed == weight.placed && x.shape == weight.shape && x.placed.partial == 0 &&
           std::ranges::any_of(steps, crosses) && shard_bytes(x, x.type) >= ranks_->overlap.piece_bytes / 64;
  }

  void stop() {
    expected_ = nullptr;
    coming_.clear();
  }

  context* ranks_;
  index_t pass_;
  std::vector<array> weights_;
  gather_order seen_{};
  std::shared_ptr<const gather_order> expected_;
  std::deque<arriving> coming_;
};

/// Null if the rank does not overlap.
inline std::shared_ptr<weight_prefetch> prefetch_for(context& ranks, index_t pass, const leaves& params) {
  if (!ranks.overlap.is_possible) return nullptr;
  std::vector<array*> weights;
  for (const leaf& param : params) {
    if (param.value->absent == absence::none && !param.value->packed) weights.push_back(param.value);
  }
  return std::make_shared<weight_prefetch>(ranks, pass, weights);
}

/// Lets a rank's gathers go through a pass's prefetch, if it has one, for a scope.
class prefetch_scope {
 public:
  prefetch_scope(context& ranks, weight_prefetch* weights)
      : ranks_(&ranks), before_(std::exchange(ranks.prefetch, weights)) {}
  prefetch_scope(const prefetch_scope&) = delete;
  prefetch_scope& operator=(const prefetch_scope&) = delete;
  ~prefetch_scope() { ranks_->prefetch = before_; }

 private:
  context* ranks_;
  weight_prefetch* before_;
};

}  // namespace gshard::detail
