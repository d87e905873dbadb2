#pragma once

#include <cmath>
#include <utility>

#include "gshard/ops/largest.hpp"
#include "gshard/ops/random.hpp"
#include "gshard/ops/softmax.hpp"

namespace gshard {

namespace detail {

/// Less each row's largest, or a large offset would round the noise away.
template <class A>
array lowered_logits(array logits);

}  // namespace detail

namespace nn {

/// Draws an index along the last dimension from softmax(logits / temperature), or takes the largest for 0. It adds
/// Gumbel noise and calls `argmax`, so no rank needs a split vocabulary whole, and every mesh draws alike.
template <tensor Logits>
[[nodiscard]] auto sample(const Logits& logits, double temperature, random::key key) {
  using A = accumulator_t<element_of<Logits>>;
  if (!(temperature >= 0) || std::isinf(temperature)) {
    detail::fail(error_kind::invalid_argument, "nn::sample: the temperature is ", temperature,
                 ", but must be finite and at least 0");
  }
  const auto uniform = random::uniform<A, spec_of<Logits>>(logits.mesh(), logits.shape(), key);
  auto lowered = cast<A>(logits);
  detail::variable& values = detail::access::held_by("nn::sample", lowered);
  if (temperature > 0) values = detail::lowered_logits<A>(std::move(values));
  return argmax<Logits::ndim - 1>(std::move(lowered) - temperature * log(-log(maximum(uniform, 1e-20))));
}

}  // namespace nn

}  // namespace gshard
