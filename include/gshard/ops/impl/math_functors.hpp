#pragma once

// The functors of math.hpp, and their gradients.

#include <cmath>
#include <concepts>
#include <cstddef>
#include <limits>
#include <numbers>

#include "gshard/base/impl/eigen.hpp"
#include "gshard/ops/impl/operator_functors.hpp"

namespace gshard::detail {

/// Eigen's vector form of a function, with `exact` for the rare lanes outside (low, high), where Eigen clamps.
template <class A, class Fast, class Exact>
GSHARD_FUNCTION pack<A> by_eigen(const pack<A>& x, [[maybe_unused]] A low, [[maybe_unused]] A high,
                                 [[maybe_unused]] Fast fast, Exact exact) {
  if constexpr (on_gpu) {
    return apply_to_packs(exact, x);
  } else {
    using vector = Eigen::Array<A, pack_length, 1>;
    pack<A> y;
    Eigen::Map<vector>(y.data()) = fast(Eigen::Map<const vector>(x.data()));
    int inside = 0;
    for (const A lane : x) inside += static_cast<int>(lane > low) & static_cast<int>(lane < high);
    for (std::size_t i = 0; inside != pack_length && i < lanes; ++i) {
      if (!(x[i] > low && x[i] < high)) y[i] = exact(x[i]);
    }
    return y;
  }
}

struct exp_op : pack_op {
  template <class A>
  GSHARD_FUNCTION pack<A> operator()(const pack<A>& x) const {
    constexpr A limit = std::same_as<A, float> ? 87 : 708;
    // Masked logits are far below the limit, and common enough to keep away from the library call.
    const auto unless_masked = [](A logit, A value) { return choose(logit < -2 * limit, A{0}, value); };
    const pack<A> y = by_eigen(
        apply_to_packs(unless_masked, x, x), -limit, limit, [](const auto& v) { return v.exp(); },
        [](A v) { return std::exp(v); });
    return apply_to_packs(unless_masked, x, y);
  }
};

struct log_op : pack_op {
  template <class A>
  GSHARD_FUNCTION pack<A> operator()(const pack<A>& x) const {
    using limits = std::numeric_limits<A>;
    return by_eigen(
        x, limits::min(), limits::max(), [](const auto& v) { return v.log(); }, [](A v) { return std::log(v); });
  }
};

/// To within a few units in the last place. std::sqrt sets errno, which keeps it from being vectorised.
template <class A>
GSHARD_FUNCTION pack<A> fast_sqrt(const pack<A>& x) {
  using limits = std::numeric_limits<A>;
  return by_eigen(
      x, limits::min(), limits::max(), [](const auto& v) { return v.sqrt(); }, [](A v) { return std::sqrt(v); });
}

struct tanh_op : pack_op {
  template <class A>
  GSHARD_FUNCTION pack<A> operator()(const pack<A>& x) const {
    constexpr A limit = 7;
    return by_eigen(x, -limit, limit, [](const auto& v) { return v.tanh(); }, [](A v) { return std::tanh(v); });
  }
};

/// scale / (1 + exp(-x)).
template <class A>
GSHARD_FUNCTION pack<A> scaled_sigmoid(const pack<A>& scale, const pack<A>& x) {
  return apply_to_packs([](A s, A e) { return s / (1 + e); }, scale, exp_op{}(apply_to_packs(negate_op{}, x)));
}

struct sigmoid_op : pack_op {
  template <class A>
  GSHARD_FUNCTION pack<A> operator()(const pack<A>& x) const {
    return scaled_sigmoid(uniform_pack<A>(1), x);
  }
};

struct silu_op : pack_op {
  template <class A>
  GSHARD_FUNCTION pack<A> operator()(const pack<A>& x) const {
    return scaled_sigmoid(x, x);
  }
};

struct silu_gradient : pack_op {
  template <class A>
  GSHARD_FUNCTION pack<A> operator()(const pack<A>& dy, const pack<A>& x) const {
    return apply_to_packs([](A d, A v, A s) { return d * s * (1 + v * (1 - s)); }, dy, x, sigmoid_op{}(x));
  }
};

/// (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its precision for large negative u.
struct gelu_tanh_op : pack_op {
  template <class A>
  static constexpr A scale = 2 * std::numbers::sqrt2_v<A> * std::numbers::inv_sqrtpi_v<A>;
  template <class A>
  static constexpr A cubic = static_cast<A>(0.044715);

  template <class A>
  GSHARD_FUNCTION static pack<A> twice_u(const pack<A>& x) {
    return apply_to_packs([](A v) { return scale<A> * (v + cubic<A> * v * v * v); }, x);
  }

  template <class A>
  GSHARD_FUNCTION pack<A> operator()(const pack<A>& x) const {
    return scaled_sigmoid(x, twice_u(x));
  }
};

struct gelu_tanh_gradient : pack_op {
  template <class A>
  GSHARD_FUNCTION pack<A> operator()(const pack<A>& dy, const pack<A>& x) const {
    const auto slope = [](A d, A v, A s) {
      return d * s * (1 + (1 - s) * v * gelu_tanh_op::scale<A> * (1 + 3 * gelu_tanh_op::cubic<A> * v * v));
    };
    return apply_to_packs(slope, dy, x, sigmoid_op{}(gelu_tanh_op::twice_u(x)));
  }
};

/// The standard normal distribution at x.
template <class A>
struct normal_curve {
  pack<A> bell;   // exp(-x² / 2)
  pack<A> below;  // the probability

  GSHARD_FUNCTION explicit normal_curve(const pack<A>& x)
      : bell(exp_op{}(apply_to_packs([](A v) { return v * v / -2; }, x))),
        below(apply_to_packs(probability{}, x, bell)) {}

 private:
  // No C library vectorises erfc. In float the tail is bell · t · p(t), with t = 1 / (1 + |x| / 3) and p fitted by
  // least squares to a relative error under 3e-7.
  struct probability {
    GSHARD_FUNCTION A operator()(A x, [[maybe_unused]] A height) const {
      if constexpr (std::same_as<A, float>) {
        const A t = 1 / (1 + std::abs(x) * (1.0F / 3));
        const A high = (((-0.0212279204F * t + 0.122751176F) * t - 0.258418262F) * t + 0.20568648F) * t - 0.0451776721F;
        const A p = (((high * t + 0.116824478F) * t + 0.113112211F) * t + 0.133490443F) * t + 0.132959172F;
        const A tail = height * t * p;
        return choose(x < 0, tail, 1 - tail);
      } else {
        return std::erfc(-x / std::numbers::sqrt2_v<A>) / 2;
      }
    }
  };
};

struct gelu_op : pack_op {
  template <class A>
  GSHARD_FUNCTION pack<A> operator()(const pack<A>& x) const {
    return apply_to_packs(multiply_op{}, x, normal_curve<A>(x).below);
  }
};

struct gelu_gradient : pack_op {
  template <class A>
  GSHARD_FUNCTION pack<A> operator()(const pack<A>& dy, const pack<A>& x) const {
    const normal_curve<A> curve(x);
    const auto slope = [](A d, A v, A below, A bell) {
      return d * (below + v * bell * (std::numbers::inv_sqrtpi_v<A> / std::numbers::sqrt2_v<A>));
    };
    return apply_to_packs(slope, dy, x, curve.below, curve.bell);
  }
};

struct pow_op {
  template <class A>
  GSHARD_FUNCTION A operator()(A base, A exponent) const {
    return std::pow(base, exponent);
  }
};

#define GSHARD_SCALAR_OP(name, value)            \
  struct name {                                  \
    template <class A>                           \
    GSHARD_FUNCTION auto operator()(A x) const { \
      return value;                              \
    }                                            \
  };

GSHARD_SCALAR_OP(abs_op, x <= 0 ? subtract_op{}(A{0}, x) : x)
GSHARD_SCALAR_OP(square_op, multiply_op{}(x, x))
GSHARD_SCALAR_OP(sqrt_op, std::sqrt(x))
GSHARD_SCALAR_OP(rsqrt_op, 1 / std::sqrt(x))
GSHARD_SCALAR_OP(expm1_op, std::expm1(x))
GSHARD_SCALAR_OP(log1p_op, std::log1p(x))
GSHARD_SCALAR_OP(sin_op, std::sin(x))
GSHARD_SCALAR_OP(cos_op, std::cos(x))
GSHARD_SCALAR_OP(erf_op, std::erf(x))
GSHARD_SCALAR_OP(floor_op, std::floor(x))
GSHARD_SCALAR_OP(ceil_op, std::ceil(x))
GSHARD_SCALAR_OP(round_op, std::nearbyint(x))
GSHARD_SCALAR_OP(isnan_op, std::isnan(x))
GSHARD_SCALAR_OP(isinf_op, std::isinf(x))
GSHARD_SCALAR_OP(isfinite_op, std::isfinite(x))
GSHARD_SCALAR_OP(relu_op, x < 0 ? A{0} : x)
GSHARD_SCALAR_OP(softplus_op, (x < 0 ? A{0} : x) + std::log1p(std::exp(-std::abs(x))))
#undef GSHARD_SCALAR_OP

// `read` is 0 if the gradient is a function of the operand, and the_result if of the result. Either is called v.
#define GSHARD_SCALAR_GRADIENT(name, read, value)   \
  struct name##_gradient {                          \
    template <class A>                              \
    GSHARD_FUNCTION A operator()(A dy, A v) const { \
      return value;                                 \
    }                                               \
  };                                                \
  template <>                                       \
  inline constexpr auto gradient_of<name##_op> = type_list<via<name##_gradient, (read)>>{};

GSHARD_SCALAR_GRADIENT(abs, 0, v == 0 ? 0 : (v < 0 ? -dy : dy))
GSHARD_SCALAR_GRADIENT(square, 0, 2 * v * dy)
GSHARD_SCALAR_GRADIENT(sqrt, the_result, dy / (2 * v))
GSHARD_SCALAR_GRADIENT(rsqrt, the_result, (-dy * v * v * v / 2))
GSHARD_SCALAR_GRADIENT(exp, the_result, (dy * v))
GSHARD_SCALAR_GRADIENT(expm1, 0, (dy * std::exp(v)))
GSHARD_SCALAR_GRADIENT(log, 0, dy / v)
GSHARD_SCALAR_GRADIENT(log1p, 0, dy / (1 + v))
GSHARD_SCALAR_GRADIENT(sin, 0, (dy * std::cos(v)))
GSHARD_SCALAR_GRADIENT(cos, 0, (-dy * std::sin(v)))
GSHARD_SCALAR_GRADIENT(tanh, the_result, (1 - v * v) * dy)
GSHARD_SCALAR_GRADIENT(erf, 0, 2 * std::numbers::inv_sqrtpi_v<A> * std::exp(-v * v) * dy)
GSHARD_SCALAR_GRADIENT(relu, the_result, v <= 0 ? 0 : dy)
GSHARD_SCALAR_GRADIENT(sigmoid, the_result, (1 - v) * v * dy)
GSHARD_SCALAR_GRADIENT(softplus, 0, dy / (1 + std::exp(-v)))
#undef GSHARD_SCALAR_GRADIENT

struct base_gradient {
  template <class A>
  GSHARD_FUNCTION A operator()(A dy, A base, A exponent) const {
    return exponent == 0 ? 0 : dy * exponent * std::pow(base, exponent - 1);
  }
};

struct exponent_gradient {
  template <class A>
  GSHARD_FUNCTION A operator()(A dy, A base, A power) const {
    return base == 0 ? 0 : dy * power * std::log(base);
  }
};

template <>
inline constexpr auto gradient_of<pow_op> =
    type_list<via<base_gradient, 0, 1>, via<exponent_gradient, 0, the_result>>{};
template <>
inline constexpr auto gradient_of<silu_op> = type_list<via<silu_gradient, 0>>{};
template <>
inline constexpr auto gradient_of<gelu_op> = type_list<via<gelu_gradient, 0>>{};
template <>
inline constexpr auto gradient_of<gelu_tanh_op> = type_list<via<gelu_tanh_gradient, 0>>{};

}  // namespace gshard::detail
