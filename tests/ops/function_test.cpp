// A user's element-wise function, against the same written in tensors' operations.

#include <cmath>
#include <gshard/elementwise.hpp>

#include "support/gradients.hpp"

namespace test {
namespace {

/// Every function that a dual has. It takes tensors too.
struct all_functions {
  template <class V>
  GSHARD_FUNCTION V operator()(const V& p, const V& q) const {
    const V positive = gs::square(p) + 0.5;
    V y = gs::sqrt(positive) * gs::rsqrt(1 + positive) - gs::log(positive) / gs::exp(q) + gs::pow(positive, q);
    y += gs::expm1(p) * gs::log1p(positive) + gs::sin(p) * gs::cos(q) + gs::tanh(-p) * gs::erf(q) + gs::pow(p, 2);
    y -= gs::relu(p) * gs::sigmoid(q) + gs::softplus(p) * gs::silu(q) + gs::gelu(p) * gs::gelu_tanh(q);
    y *= gs::abs(p) + gs::minimum(p, q) + gs::maximum(0.25, q) + gs::clamp(p, q, 0.5);
    y /= 9 + gs::cast<double>(p > 0) + gs::floor(3 * p) + gs::ceil(3 * q) + gs::round(p);
    const auto is_chosen = (p < q && !(p <= -0.5)) || q >= 0.7 || p == q || gs::isnan(p) || gs::isinf(p);
    return gs::where(is_chosen && p != 2 && gs::isfinite(q) && 3 > q, y, 2 * y);
  }
};

TEST_CASE("a function's values and dual derivatives are those of its steps") {
  const auto fused = [](const auto& p, const auto& q) { return gs::elementwise(all_functions{}, p, q); };
  check_gradients<spec<a, b>, spec<whole>>("all", {smooth({3, 7}, 1), smooth({7}, 2)}, fused);
  on_line(2, [&](const line& mesh) {
    const auto p = tensor_of<double, spec<x>>(mesh, smooth({75}, 1));
    const auto q = tensor_of<double, spec<x>>(mesh, smooth({75}, 2));
    CHECK(distance(values_of(fused(p, q)), values_of(all_functions{}(p, q))) < 1e-14);
  });
}

struct scaled_product {
  double scale;

  template <class V>
  GSHARD_FUNCTION V operator()(const V& p, const V& q, const V& r, const V& s) const {
    return scale * p * q + r * gs::stop_gradient(s);
  }
};

TEST_CASE("a function is one pass in the accumulator, reuses a donated operand, and keeps its fields") {
  on_lines([](const line& mesh) {
    auto t = gs::full<gs::bfloat16, spec<x>>(mesh, {4096}, 3);
    const std::int64_t before = mesh.memory().peak_bytes;
    t = gs::elementwise(scaled_product{257}, std::move(t), 1, -770, 1);
    CHECK(mesh.memory().peak_bytes - before < 512);
    CHECK(values_of(t) == numbers(4096, 1));  // 771 is no bfloat16
    const auto loss = [](const auto& v) { return gs::sum(gs::elementwise(scaled_product{5}, v, 2, 3, v)); };
    CHECK(values_of(gs::value_and_grad(loss, t).gradients) == numbers(4096, 10));
  });
}

struct guarded_roots {
  template <class V>
  GSHARD_FUNCTION V operator()(const V& p, const V& q) const {
    return gs::where(p > 0, gs::sqrt(p), 0) + gs::minimum(gs::exp(p), 5) + gs::sqrt(q);
  }
};

TEST_CASE("an infinite slope that does not reach the result leaves its derivative alone") {
  on_line(1, [](const line& mesh) {
    const std::pair inputs(gs::from_global<spec<x>>(mesh, {3}, numbers{-1, 0, 1e4}),
                           gs::zeros<double, spec<x>>(mesh, {3}));
    const auto loss = [](const auto& v) { return gs::sum(gs::elementwise(guarded_roots{}, v.first, v.second)); };
    CHECK(distance(values_of(gs::value_and_grad(loss, inputs).gradients.first), {std::exp(-1), 1, 0.005}) < 1e-15);
  });
}

struct straight_through {
  template <class V>
  GSHARD_FUNCTION V operator()(const V& v) const {
    return gs::round(v);
  }
  template <class V>
  [[nodiscard]] GSHARD_FUNCTION auto derivative(const V& v) const {
    return gs::abs(v) < 3;
  }
};

struct plain_hypot {
  template <std::floating_point T>
  GSHARD_FUNCTION T operator()(T p, T q) const {
    return std::sqrt(p * p + q * q);
  }
};

struct differentiable_hypot : plain_hypot {
  [[nodiscard]] GSHARD_FUNCTION std::pair<double, double> derivative(double p, double q) const {
    return {p / (*this)(p, q), q / (*this)(p, q)};
  }
};

TEST_CASE("a derivative that is given is used, and a function of plain numbers has no other") {
  check_gradients<spec<a, b>, spec<a, whole>>(
      "hypot", {smooth({3, 4}, 1), smooth({3, 1}, 2)},
      [](const auto& p, const auto& q) { return gs::elementwise(differentiable_hypot{}, p, q); });
  on_line(2, [](const line& mesh) {
    const auto t = gs::full<float, spec<x>>(mesh, {3}, 2.75);
    const auto rounded =
        gs::value_and_grad([](const auto& v) { return gs::sum(gs::elementwise(straight_through{}, v)); }, t);
    CHECK((gs::item(rounded.value) == 9 && values_of(rounded.gradients) == numbers(3, 1)));
    const auto total = [](const auto& v) { return gs::sum(gs::elementwise(plain_hypot{}, v + 0.25, 4)); };
    CHECK(gs::item(total(t)) == 15);
    CHECK_ERROR(gs::value_and_grad(total, t), invalid_argument, "elementwise: it has no gradient", "`derivative`");
  });
}

struct squared_relu {
  template <class V>
  GSHARD_FUNCTION V operator()(const V& v) const {
    return gs::square(gs::relu(v));
  }
};

TEST_CASE("a block takes a user's activation and biases, whether or not it is fused with the combine") {
  namespace moe = gs::moe;
  const auto layers = [](const auto& in, const auto& wi, const auto& bi, const auto& wo, const auto& bo) {
    const auto logits = tensor_of<double, spec<a, whole, whole>>(in.mesh(), smooth({2, 4, 3}, 9)) + in;
    const auto route = moe::top_k{.k = 2, .capacity = 3}(logits);
    const auto rows = moe::dispatch<a>(in, route);
    const moe::biased first{wi, bi};
    const moe::biased last{wo, bo};
    const auto inputs = moe::grouped_matmul(rows, wi) + moe::per_expert(rows, bi);
    const auto out = [&](const auto& hidden) {
      return moe::combine(gs::all_reduce<b>(moe::grouped_matmul(hidden, wo)) + moe::per_expert(rows, bo), route);
    };
    const auto settled = [&](auto tokens) { return gs::all_reduce<b>(moe::combine(std::move(tokens), route)); };
    const auto own = settled(moe::block(rows, squared_relu{}, first, last));
    const auto rectified = settled(moe::relu_block(rows, first, last) * 1);
    CHECK(distance(values_of(own), values_of(out(gs::elementwise(squared_relu{}, inputs)))) < 1e-14);
    CHECK(distance(values_of(rectified), values_of(out(gs::relu(inputs)))) < 1e-14);
    CHECK_ERROR(moe::relu_block(rows, moe::biased{wi, bo}, wo), shape, "a bias is [3, 3], but must be [E, N]");
    return own + rectified + settled(moe::block(rows, differentiable_hypot{}, wi, first, wo));
  };
  check_gradients<spec<a, whole, whole>, spec<a, whole, b>, spec<whole, b>, spec<a, b, whole>, spec<a, whole>>(
      "blocks",
      {smooth({2, 4, 3}, 1), smooth({3, 3, 2}, 2), smooth({3, 2}, 3), smooth({3, 2, 3}, 4), smooth({3, 3}, 5)}, layers);
}

}  // namespace
}  // namespace test
