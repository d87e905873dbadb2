#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iterator>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "gshard/testing/impl/host_tensor.hpp"
#include "gshard/train/remat.hpp"
#include "gshard/train/value_and_grad.hpp"

namespace gshard::detail {

/// A function's inputs on one rank of a mesh. Its loss is a weighted sum of its floating-point results.
class gradient_problem {
 public:
  static constexpr const char* operation = "check_gradients";

  gradient_problem(leaves inputs, function_ref<void(tree_visitor)> call) : inputs_(std::move(inputs)), call_(call) {
    for (const leaf& input : inputs_) {
      if (input.is_weight()) weights_.push_back(input);
    }
    if (weights_.empty()) fail(error_kind::invalid_argument, operation, ": no input has a gradient to check");
  }

  /// The results and then the gradients. The inputs are left as they were.
  [[nodiscard]] host_tree solved() const {
    const std::vector<variable> before = values_of(inputs_);
    host_tree all;
    std::vector<std::pair<value_id, array>> seeds;
    tape record = record_pass(operation, inputs_, [&] {
      call_([&](const leaves& results) {
        all = host_copies(operation, "the result", results);
        for (std::size_t i = 0; i < results.size(); ++i) {
          const variable& y = *results[i].value;
          if (source_of(y)) seeds.emplace_back(y.id, placed_like(operation, y, factors(all[i], i)));
        }
      });
    });
    pull_back(operation, record, inputs_, std::move(seeds));
    std::ranges::move(host_copies(operation, "the gradient of the input", weights_), std::back_inserter(all));
    for (std::size_t i = 0; i < inputs_.size(); ++i) *inputs_[i].value = before[i];
    return all;
  }

  /// Empty if the gradients match finite differences.
  [[nodiscard]] std::string disagreement(const testing::options& how) const {
    const host_tree all = solved();
    const host_tree centre = evaluated();
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      std::string found = disagreement(weights_[i], all[centre.size() + i], centre, how);
      if (!found.empty()) return found;
    }
    return {};
  }

 private:
  /// Multiples of 1/64, which every floating-point type holds.
  static std::vector<long double> factors(const host_tensor& result, std::size_t position) {
    std::mt19937 generator(static_cast<unsigned>(position));  // NOLINT(bugprone-random-generator-seed): it must repeat
    std::vector<long double> all(result.values.size());
    for (long double& factor : all) {
      const auto bits = generator();
      factor = static_cast<long double>(16 + bits % 64) / ((bits & 64U) == 0 ? 64 : -64);
    }
    return all;
  }

  [[nodiscard]] host_tree evaluated() const {
    host_tree results;
    call_([&](const leaves& tree) { results = host_copies(operation, "the result", tree); });
    for (const host_tensor& result : results) refuse_if_narrow(result);
    return results;
  }

  static void refuse_if_narrow(const host_tensor& x) {
    if (!is_floating(x.type) || !is_narrow(x.type)) return;
    fail(error_kind::invalid_argument, operation, ": ", x.name, " is ", name_of(x.type),
         ", which is too coarse for finite differences; use double or float");
  }

  struct estimate {
    long double value = 0;
    long double noise = 0;  // that rounding the results may have added
  };

  /// The loss with the inputs as they are, less that with the results `from`. What stays as it was, even if infinite,
  /// adds nothing.
  [[nodiscard]] estimate change_since(const host_tree& from, long double rounding) const {
    const host_tree to = evaluated();
    estimate change;
    for (std::size_t i = 0; i < from.size(); ++i) {
      if (to.size() != from.size() || to[i].shape != from[i].shape)
        fail(error_kind::invalid_argument, operation, ": the result's shape depends on the inputs' values");
      if (!is_floating(from[i].type)) continue;
      const std::vector<long double> weights = factors(from[i], i);
      long double changed = 1;
      for (std::size_t at = 0; at < weights.size(); ++at) {
        if (to[i].values[at] == from[i].values[at]) continue;
        change.value += weights[at] * (to[i].values[at] - from[i].values[at]);
        ++changed;
      }
      change.noise += rounding * from[i].magnitude() * std::sqrt(changed);
    }
    return change;
  }

  /// A derivative must lie between the differences on its two sides, as it does even next to a kink.
  [[nodiscard]] std::string disagreement(const leaf& input, const host_tensor& gradient, const host_tree& centre,
                                         const testing::options& how) const {
    refuse_if_narrow(gradient);
    const auto is_float = [](const host_tensor& x) { return x.type == dtype::f32; };
    const bool is_coarse = is_float(gradient) || std::ranges::any_of(centre, is_float);
    const variable before = *input.value;
    host_tensor x(operation, input.path, before);
    const auto slope_towards = [&](std::size_t at, long double direction) {
      const long double start = x.values[at];
      const long double moved = start + direction * (is_coarse ? 0x1p-8L : 0x1p-20L) * std::max(std::abs(start), 1.0L);
      x.values[at] = is_float(x) ? static_cast<float>(moved) : static_cast<double>(moved);
      *input.value = reshard(operation, placed_like(operation, before, x.values), before.placed);
      const estimate change = change_since(centre, is_coarse ? 0x1p-21L : 0x1p-48L);
      const long double step = std::exchange(x.values[at], start) - start;
      *input.value = before;
      return estimate{change.value / step, change.noise / std::abs(step)};
    };
    for (const std::size_t at : sampled(x.values.size(), static_cast<std::size_t>(how.most_elements))) {
      if (!std::isfinite(x.values[at])) continue;
      const auto [above, noise] = slope_towards(at, 1);
      const long double below = slope_towards(at, -1).value;
      const long double got = gradient.values[at];
      const long double allowed =
          tolerance{is_coarse ? 1e-2 : 1e-6, static_cast<double>(noise)}.allowance(gradient, how);
      if (got >= std::min(above, below) - allowed && got <= std::max(above, below) + allowed) continue;
      return text(gradient.element(at), " is ", with_digits(got, gradient.type), ", but finite differences give ",
                  with_digits((above + below) / 2, dtype::f32));
    }
    return {};
  }

  /// One position from each of so many equal stretches.
  static std::vector<std::size_t> sampled(std::size_t size, std::size_t most) {
    std::mt19937 generator(0);  // NOLINT(bugprone-random-generator-seed): it must repeat
    std::vector<std::size_t> positions(std::min(size, most));
    for (std::size_t i = 0; i < positions.size(); ++i) {
      const std::size_t first = i * size / positions.size();
      positions[i] = first + generator() % ((i + 1) * size / positions.size() - first);
    }
    return positions;
  }

  leaves inputs_;
  leaves weights_;  // those of them that have gradients
  function_ref<void(tree_visitor)> call_;
};

}  // namespace gshard::detail
