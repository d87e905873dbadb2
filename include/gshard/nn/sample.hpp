#pragma once

#include <cmath>
#include <cstdint>
#include <utility>

#include "gshard/ops/largest.hpp"
#include "gshard/ops/random.hpp"
#include "gshard/ops/softmax.hpp"

namespace gshard {

namespace nn {

/// The limits apply in this order, and keep all the tokens that tie with the last one.
struct sampling {
  /// Divides the logits. At 0 the likeliest token is always taken.
  double temperature = 1;
  /// Only so many of the likeliest tokens, or all for 0.
  std::int64_t top_k = 0;
  /// Of those, only the fewest that have this share of their probability.
  double top_p = 1;
};

}  // namespace nn

namespace detail {

void check_sampling(const nn::sampling& how);

/// Less each row's largest, or a large offset would round the noise away, and -infinity for the tokens left out.
template <class A>
array candidate_logits(array logits, const nn::sampling& how);

}  // namespace detail

namespace nn {

/// Draws an index along the last dimension from softmax(logits / temperature). It adds Gumbel noise and calls `argmax`,
/// so every mesh draws alike. A split vocabulary is all-gathered only for top-k or top-p.
template <tensor Logits>
[[nodiscard]] auto sample(const Logits& logits, const sampling& how, random::key key) {
  using A = accumulator_t<element_of<Logits>>;
  detail::check_sampling(how);
  auto scores = cast<A>(logits);
  if (how.temperature == 0) return argmax<Logits::ndim - 1>(scores);
  detail::variable& values = detail::access::held_by("nn::sample", scores);
  values = detail::candidate_logits<A>(std::move(values), how);
  const auto uniform = random::uniform<A, spec_of<Logits>>(logits.mesh(), logits.shape(), key);
  return argmax<Logits::ndim - 1>(std::move(scores) - how.temperature * log(-log(maximum(uniform, 1e-20))));
}

template <tensor Logits>
[[nodiscard]] auto sample(const Logits& logits, double temperature, random::key key) {
  return sample(logits, sampling{temperature}, key);
}

}  // namespace nn

}  // namespace gshard
