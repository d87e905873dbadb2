#pragma once

// The <cmath> functions and the activations, element by element.

#include "gshard/ops/operators.hpp"

namespace gshard {

namespace detail {

struct abs_op;
struct square_op;
struct sqrt_op;
struct rsqrt_op;
struct exp_op;
struct expm1_op;
struct log_op;
struct log1p_op;
struct sin_op;
struct cos_op;
struct tanh_op;
struct erf_op;
struct floor_op;
struct ceil_op;
struct round_op;
struct isnan_op;
struct isinf_op;
struct isfinite_op;
struct pow_op;
struct relu_op;
struct sigmoid_op;
struct softplus_op;
struct silu_op;
struct gelu_op;
struct gelu_tanh_op;

}  // namespace detail

GSHARD_DETAIL_UNARY(abs, "abs", abs_op, number, none)
GSHARD_DETAIL_UNARY(square, "square", square_op, number, none)
GSHARD_DETAIL_UNARY(sqrt, "sqrt", sqrt_op, floating, none)
GSHARD_DETAIL_UNARY(rsqrt, "rsqrt", rsqrt_op, floating, none)
GSHARD_DETAIL_UNARY(exp, "exp", exp_op, floating, none)
GSHARD_DETAIL_UNARY(expm1, "expm1", expm1_op, floating, none)
GSHARD_DETAIL_UNARY(log, "log", log_op, floating, none)
GSHARD_DETAIL_UNARY(log1p, "log1p", log1p_op, floating, none)
GSHARD_DETAIL_UNARY(sin, "sin", sin_op, floating, none)
GSHARD_DETAIL_UNARY(cos, "cos", cos_op, floating, none)
GSHARD_DETAIL_UNARY(tanh, "tanh", tanh_op, floating, none)
GSHARD_DETAIL_UNARY(erf, "erf", erf_op, floating, none)
GSHARD_DETAIL_UNARY(floor, "floor", floor_op, floating, none)
GSHARD_DETAIL_UNARY(ceil, "ceil", ceil_op, floating, none)
/// To the nearest whole number, and a half to the even one.
GSHARD_DETAIL_UNARY(round, "round", round_op, floating, none)
GSHARD_DETAIL_UNARY(isnan, "isnan", test_op<detail::isnan_op>, floating, none)
GSHARD_DETAIL_UNARY(isinf, "isinf", test_op<detail::isinf_op>, floating, none)
GSHARD_DETAIL_UNARY(isfinite, "isfinite", test_op<detail::isfinite_op>, floating, none)
GSHARD_DETAIL_BINARY(pow, "pow", pow_op, floating, none)

GSHARD_DETAIL_UNARY(relu, "relu", relu_op, number, none)
GSHARD_DETAIL_UNARY(sigmoid, "sigmoid", sigmoid_op, floating, none)
/// log(1 + exp(x)), which does not overflow.
GSHARD_DETAIL_UNARY(softplus, "softplus", softplus_op, floating, none)
/// x · sigmoid(x), also called swish.
GSHARD_DETAIL_UNARY(silu, "silu", silu_op, floating, none)
/// The exact form, by erf.
GSHARD_DETAIL_UNARY(gelu, "gelu", gelu_op, floating, none)
/// The approximation by tanh.
GSHARD_DETAIL_UNARY(gelu_tanh, "gelu_tanh", gelu_tanh_op, floating, none)

}  // namespace gshard
