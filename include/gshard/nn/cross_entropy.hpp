#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "gshard/ops/shard.hpp"
#include "gshard/ops/softmax.hpp"
#include "gshard/ops/sum.hpp"

namespace gshard {

namespace nn {

struct loss_options {
  /// The share of the target that is spread evenly over all classes.
  double label_smoothing = 0;
  /// The weight of logsumexp(logits)². PaLM's is 1e-4.
  double z_loss = 0;
};

}  // namespace nn

namespace detail {

template <class T>
variable token_loss_variable(const char* operation, const variable& logits, const array& truth,
                             const nn::loss_options& options);

}  // namespace detail

namespace nn {

/// The cross-entropy of each row of `logits` [..., V] with its label, in float or double. A negative label is ignored
/// and gives 0; one past the last class throws. A split V costs three all-reduces of one value
/// per row.
template <tensor Logits, tensor Labels>
[[nodiscard]] auto token_losses(const Logits& logits, const Labels& labels, const loss_options& options = {}) {
  using namespace detail;
  using T = floating_or_float<Logits>;
  constexpr bool scores = floating_element<element_of<Logits>> && !partial_tensor<Logits> && Logits::ndim > 0;
  constexpr layout rows = layout_of<Logits>.summed().without_dim(std::max(layout_of<Logits>.ndim() - 1, 0));
  constexpr bool fits = same_mesh<Logits, Labels> && integer_element<element_of<Labels>> && !partial_tensor<Labels> &&
                        layout_of<Labels>.ndim() == rows.ndim() && rows.refines(layout_of<Labels>);
  static_assert(scores,
                "nn::cross_entropy or token_losses: the logits must be floating-point [..., V], and not partial; cast "
                "or all_reduce them");
  static_assert(fits || !scores,
                "nn::cross_entropy or token_losses: the labels must be integers over the logits' leading dimensions, "
                "split as those are "
                "or less; cast or shard them");
  using result = tensor_for<accumulator_t<T>, mesh_of<Logits>, rows>;
  if constexpr (scores && fits) {
    constexpr const char* operation = "nn::cross_entropy";
    return access::make<result>(
        token_loss_variable<T>(operation, access::get(operation, logits),
                               access::get(operation, cast<index_t>(shard<spec_of<result>>(labels))), options));
  } else {
    return result{};
  }
}

/// The mean of `token_losses` over the labels that are not ignored, as a replicated scalar. It is 0 if all are.
template <tensor Logits, tensor Labels>
[[nodiscard]] auto cross_entropy(const Logits& logits, const Labels& labels, const loss_options& options = {}) {
  auto total = sum(token_losses(logits, labels, options));
  if constexpr (detail::integer_element<element_of<Labels>> && !partial_tensor<Labels> &&
                detail::same_mesh<Logits, Labels>) {
    return std::move(total) / cast<element_of<decltype(total)>>(maximum(sum(cast<std::int64_t>(labels >= 0)), 1));
  } else {
    return total;
  }
}

}  // namespace nn

}  // namespace gshard
