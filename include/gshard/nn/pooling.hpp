#pragma once

#include "gshard/nn/window.hpp"

namespace gshard {

namespace detail {

template <class T>
variable pool_variable(const char* operation, const variable& x, const nn::spatial& size, const nn::window& options,
                       bool takes_maximum);

template <class X>
X pool_tensor(const char* operation, const X& x, const nn::spatial& size, const nn::window& options,
              bool takes_maximum) {
  check_image<X>();
  return access::make<X>(
      pool_variable<floating_or_float<X>>(operation, access::get(operation, x), size, options, takes_maximum));
}

}  // namespace detail

namespace nn {

/// The largest element in each window of x [images, ..., channels], or −∞ if it has only padding. NaN is the largest,
/// and the first of equals gets the gradient. Split spatial dimensions cost one collective-permute of halos.
template <tensor X>
[[nodiscard]] X max_pool(const X& x, const spatial& size, const window& options = {}) {
  static_assert(!partial_tensor<X>,
                "nn::max_pool: the input is partial, and the operation is not linear; all_reduce it first");
  return detail::pool_tensor("nn::max_pool", x, size, options, true);
}

/// The mean of each window, in which padding counts as zeros.
template <tensor X>
[[nodiscard]] X avg_pool(const X& x, const spatial& size, const window& options = {}) {
  return detail::pool_tensor("nn::avg_pool", x, size, options, false);
}

}  // namespace nn

}  // namespace gshard
