#include <cmath>

#include "support/gradients.hpp"

namespace test {
namespace {

namespace moe = gs::moe;
using by_group = spec<x, whole, whole>;

/// Tokens are dropped, second choices are drawn, and some tokens are padding.
template <class X, class Gate>
auto route_of(const X& tokens, const Gate& wg) {
  const auto logits = gs::einsum<"GSM,ME->GSE">(tokens, wg);
  const auto [for_padding, for_route] = gs::random::split<2>(gs::random::key(3));
  using per_token = gs::spec_of<decltype(gs::sum<2>(logits))>;
  return moe::top2{.capacity = 2}(
      logits,
      {.key = for_route, .padding = gs::random::uniform<float, per_token>(wg.mesh(), {3, 5}, for_padding) < 0.2});
}

template <class Groups, class Experts, class Hidden>
void check_layer() {
  using groups = spec<Groups, whole, whole>;
  const auto check = [](const char* name, auto f) {
    check_gradients<groups, spec<whole, whole>, spec<Experts, whole, Hidden>, spec<Experts, Hidden, whole>>(
        name, {smooth({3, 5, 2}, 1), smooth({2, 3}, 2), smooth({3, 2, 3}, 3), smooth({3, 3, 2}, 4)}, f);
  };
  check("sparse", [](const auto& tokens, const auto& wg, const auto& wi, const auto& wo) {
    const auto route = route_of(tokens, wg);
    const auto hidden = gs::relu(moe::grouped_matmul(moe::dispatch<Experts>(tokens, route), wi));
    return gs::replicate(moe::combine(moe::grouped_matmul(hidden, wo), route)) + route.balance_loss() +
           route.z_loss() / 3;
  });
  check("dense", [](const auto& tokens, const auto& wg, const auto& wi, const auto& wo) {
    const auto route = route_of(tokens, wg);
    const auto in = gs::split<0, Experts>(gs::einsum<"GSEC,GSM->EGCM">(route.dispatch_mask(), tokens));
    const auto out = gs::einsum<"EGCH,EHM->GECM">(gs::relu(gs::einsum<"EGCM,EMH->EGCH">(in, wi)), wo);
    return gs::einsum<"GSEC,GECM->GSM", groups>(route.combine_weights(), out);
  });
}

TEST_CASE("the layer's gradients, in both forms, with its gates and losses") {
  check_layer<axes<a, b>, b, whole>();
  check_layer<a, a, b>();
  check_layer<whole, a, b>();
}

TEST_CASE("gradients through arithmetic on tokens, split features and a router of one's own") {
  check_gradients<spec<a, whole, b>, spec<a, whole, whole>, spec<a, b, whole>, spec<whole>>(
      "own", {smooth({3, 4, 3}, 1), smooth({3, 4, 5}, 2), smooth({5, 3, 2}, 3), smooth({2}, 4)},
      [](const auto& tokens, const auto& logits, const auto& w, const auto& bias) {
        const auto [gates, choices] = gs::largest<2>(gs::softmax<2>(logits), 3);
        const auto route = moe::assign_slots(logits, choices, gates, {.capacity = 2});
        const auto hidden = gs::all_reduce<b>(moe::grouped_matmul(moe::dispatch<a>(tokens, route), w));
        return moe::combine(gs::silu(hidden + bias) * hidden, route) + gs::sum(route.gates()) + route.balance_loss();
      });
}

TEST_CASE("every router's gates have gradients") {
  const auto check = [](const char* name, const auto& router) {
    check_gradients<spec<a, whole, whole>>(name, {smooth({3, 4, 6}, 5)}, [&](const auto& logits) {
      const auto route =
          router(logits, {.padding = gs::iota<std::int32_t, spec<a, whole>>(logits.mesh(), {3, 4}) == 5});
      return route.gates() + route.entropy();
    });
  };
  check("top1", moe::top1{});
  check("expert_choice", moe::expert_choice{});
  for (const bool normalize : {false, true}) {
    check("top_k", moe::top_k{.k = 3, .capacity = 2, .normalize = normalize});
    check("grouped_sigmoid", moe::grouped_sigmoid{3, 3, 2, 2.5, 2, moe::dropless, normalize});
  }
}

using experts = gs::sharded_tensor<float, line, by_group>;

/// Tokens 1, 2, 3 and so on, of one feature, go to one expert each with gate 1. Expert e multiplies by w[e].
experts through(const experts& w, const std::vector<int>& chosen, int groups) {
  const line mesh = w.mesh();
  const gs::shape<3> shape{groups, std::ssize(chosen) / groups, 1};
  const auto route = moe::assign_slots(gs::zeros<float, by_group>(mesh, {shape[0], shape[1], w.shape()[0]}),
                                       gs::from_global<by_group>(mesh, shape, chosen),
                                       gs::full<float, by_group>(mesh, shape, 1), {.capacity = 4});
  return moe::combine(moe::grouped_matmul(moe::dispatch<x>(gs::iota<float, by_group>(mesh, shape) + 1, route), w),
                      route);
}

numbers gradient_of_sum(const experts& weights, const std::vector<int>& chosen, int groups) {
  dirty_pool(weights.mesh());
  return values_of(
      gs::value_and_grad([&](const experts& w) { return gs::sum(through(w, chosen, groups)); }, weights).gradients);
}

TEST_CASE("pitfall: the mesh does not scale the experts' gradients") {
  on_lines([](const line& mesh) {
    const auto loss = [](const auto& p) { return gs::mean(p.second * through(p.first, {0, 1, 0, 1}, 2)); };
    const std::pair params{gs::full<float, by_group>(mesh, {2, 1, 1}, 1), gs::full<float, spec<>>(mesh, {}, 1)};
    const auto [dw, ds] = gs::value_and_grad(loss, params).gradients;
    CHECK(values_of(dw) == numbers{1, 1.5});
    CHECK(values_of(ds) == numbers{2.5});
  });
}

TEST_CASE("pitfall: ranks and experts with no tokens get zeros, and hang nobody") {
  on_lines([](const line& mesh) {
    const auto w = gs::from_global<by_group>(mesh, {2, 1, 1}, std::array{2.0F, 5.0F});
    CHECK(gradient_of_sum(w, {0, 0, 0, 0}, 2) == numbers{10, 0});
    CHECK(gradient_of_sum(w, {1, 0, -1, -1}, 2) == numbers{2, 1});
    CHECK(gradient_of_sum(w, {-1, -1, -1, -1}, 2) == numbers{0, 0});
    CHECK(gradient_of_sum(gs::full<float, by_group>(mesh, {3, 1, 1}, 1), {0, 0, 2}, 1) == numbers{3, 0, 3});
  });
}

TEST_CASE("pitfall: a top-1 router has a gradient") {
  on_lines([](const line& mesh) {
    const auto output = [&](const auto& logits) {
      const auto route = moe::top1{}(logits);
      return gs::sum(moe::combine(moe::dispatch<x>(gs::full<double, by_group>(mesh, {1, 1, 1}, 1), route), route));
    };
    const auto [y, gradient] =
        gs::value_and_grad(output, gs::from_global<by_group>(mesh, {1, 1, 2}, numbers{std::log(3), 0}));
    CHECK(distance(values_of(y), {0.75}) < 1e-15);
    CHECK(distance(values_of(gradient), {0.1875, -0.1875}) < 1e-15);
  });
}

TEST_CASE("pitfall: unused slots do not poison the backward pass, and padding gets no gradient") {
  on_lines([](const line& mesh) {
    const auto padding = gs::iota<std::int32_t, spec<x, whole>>(mesh, {1, 4}) != 2;
    const auto loss = [&](const std::array<experts, 3>& p) {
      const auto route = moe::top2{.capacity = 4}(p[1], {.padding = padding});
      const auto rows = moe::grouped_matmul(moe::dispatch<x>(p[0], route), p[2]);
      dirty_pool(mesh);
      return gs::sum(moe::combine(gs::log(rows), route)) + route.balance_loss() + route.z_loss();
    };
    dirty_pool(mesh);
    const std::array params{gs::full<float, by_group>(mesh, {1, 4, 1}, 2), gs::iota<float, by_group>(mesh, {1, 4, 3}),
                            gs::full<float, by_group>(mesh, {3, 1, 1}, 1)};
    const auto gradients = gs::value_and_grad(loss, params).gradients;
    CHECK(std::isfinite(gs::item(gs::global_norm(gradients))));
    CHECK(distance(values_of(gradients[0]), {0, 0, 0.5, 0}) < 1e-6);
    CHECK(values_of(gs::sum<2>(gs::abs(gradients[1])) > 0) == numbers{0, 0, 1, 0});
  });
}

}  // namespace
}  // namespace test
