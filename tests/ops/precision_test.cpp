// Inputs on which a careless order of float arithmetic loses the answer.

#include <limits>
#include <numbers>

#include "support/reference.hpp"

namespace test {
namespace {

using gs::bfloat16;
using one_row = spec<whole>;

template <class X, class F>
numbers gradient_of(const X& at, const F& loss) {
  return values_of(gs::value_and_grad(loss, at).gradients);
}

TEST_CASE("an offset that all logits share changes no loss, gradient or sample") {
  on_lines([](const line& mesh) {
    const auto label = gs::zeros<std::int32_t, one_row>(mesh, {1});
    const auto equal = gs::full<float, spec<whole, x>>(mesh, {1, 2}, 1e8);
    const auto [loss, gradient] =
        gs::value_and_grad([&](const auto& t) { return gs::nn::cross_entropy(t, label); }, equal);
    CHECK(distance(values_of(loss), {std::numbers::ln2}) < 1e-6);
    CHECK(distance(values_of(gradient), {-0.5, 0.5}) < 1e-6);

    const auto logits = gs::from_global<spec<whole, x>>(mesh, {1, 3}, {0.0F, 2.0F, -1.0F});
    const auto smoothed = [&](const auto& t) { return gs::nn::cross_entropy(t, label, {.label_smoothing = 0.1}); };
    CHECK(values_of(smoothed(logits + 8e6)) == values_of(smoothed(logits)));
    CHECK(gradient_of(logits + 8e6, smoothed) == gradient_of(logits, smoothed));

    const auto flat = gs::zeros<float, spec<whole, x>>(mesh, {32, 4});
    const gs::random::key key(1);
    CHECK(values_of(gs::nn::sample(flat + 1e9, 1, key)) == values_of(gs::nn::sample(flat, 1, key)));
  });
}

TEST_CASE("round takes a half to the even number") {
  on_line(1, [](const line& mesh) {
    CHECK(values_of(gs::round(gs::from_global<one_row>(mesh, {5}, {0.5F, 1.5F, 2.5F, -2.5F, 2.6F}))) ==
          numbers{0, 2, 2, -2, 3});
  });
}

TEST_CASE("long sums do not drift") {
  on_line(1, [](const line& mesh) {
    constexpr int many = 2'000'000;
    const auto table = gs::zeros<float, spec<whole, whole>>(mesh, {1, 1});
    const auto ids = gs::zeros<std::int32_t, one_row>(mesh, {many});
    CHECK(distance(gradient_of(table, [&](const auto& t) { return gs::mean(gs::nn::embed(t, ids)); }), {1}) < 1e-6);

    const auto tenths = gs::full<float, one_row>(mesh, {many / 8}, 0.1);
    for (const int columns : {2, 16}) {
      const auto product =
          gs::einsum<"k,kb->b">(tenths, gs::full<float, spec<whole, whole>>(mesh, {many / 8, columns}, 1));
      CHECK(distance(values_of(product), numbers(static_cast<std::size_t>(columns), many / 80.0)) < 2e-5);
    }
    // The two summed labels do not merge, so this is many short products that are added up.
    const auto left = gs::full<float, spec<whole, whole, whole>>(mesh, {4000, 2, 32}, 0.1);
    const auto right = gs::full<float, spec<whole, whole, whole>>(mesh, {4000, 3, 32}, 1);
    CHECK(distance(values_of(gs::einsum<"pak,pbk->ab">(left, right)), numbers(6, 12800)) < 2e-5);

    const auto image = gs::full<float, spec<whole, whole, whole>>(mesh, {1, many / 8, 1}, 0.1);
    CHECK(distance(values_of(gs::nn::avg_pool(image, many / 8) * 10), {1}) < 1e-6);
  });
}

TEST_CASE("a tensor that is used many times gets all of its gradient") {
  on_line(1, [](const line& mesh) {
    const auto used = [](int times, double factor) {
      return [=](const auto& t) {
        auto total = gs::cast<float>(gs::sum(t * factor));
        for (int i = 1; i < times; ++i) total += gs::cast<float>(gs::sum(t * factor));
        return total;
      };
    };
    CHECK(gradient_of(gs::full<bfloat16, one_row>(mesh, {1}, 1), used(1000, 1)) == numbers{1000});
    CHECK(distance(gradient_of(gs::full<float, one_row>(mesh, {1}, 1), used(5000, 0.1)), {500}) < 1e-6);
  });
}

TEST_CASE("norms are right over the whole range of float") {
  on_lines([](const line& mesh) {
    for (const double size : {1e-30, 1e20, 1e38, 2.5e38}) {
      CAPTURE(size);
      const auto t = gs::from_global<spec<x>>(mesh, {4}, {1.0F, 1.0F, 1.0F, -1.0F}) * size;
      const auto ones = gs::full<float, one_row>(mesh, {4}, 1);
      const double third = 1 / std::numbers::sqrt3;
      if (2 * size < std::numeric_limits<float>::max())
        CHECK(distance({gs::item(gs::global_norm(t)) / size}, {2}) < 1e-6);
      CHECK(distance(values_of(gs::nn::rms_norm(t, ones, 0)), {1, 1, 1, -1}) < 1e-6);
      CHECK(distance(values_of(gs::nn::layer_norm(t, ones, 0.0)), {third, third, third, -3 * third}) < 1e-6);
    }
    const auto offset = gs::from_global<spec<x>>(mesh, {2}, {1e7F, 1e7F + 1});
    CHECK(values_of(gs::nn::layer_norm(offset, gs::full<float, one_row>(mesh, {2}, 1), 0.0)) == numbers{-1, 1});
  });
}

TEST_CASE("huge gradients are clipped, and skipped only if the rule could not square them") {
  on_lines([](const line& mesh) {
    const auto stepped = [&](const gs::detail::optimizer_rule& rule, double size, std::optional<double> clip) {
      auto w = gs::zeros<float, spec<x>>(mesh, {4});
      const auto report =
          gs::optimizer(rule, w, {.clip_norm = clip}).step(w, gs::full<float, spec<x>>(mesh, {4}, size));
      CHECK(distance({report.gradient_norm / size}, {2}) < 1e-6);
      return values_of(w);
    };
    CHECK(distance(stepped(gs::sgd{1.0}, 1e20, 1), numbers(4, -0.5)) < 1e-6);
    CHECK(distance(stepped(gs::sgd{1.0}, 3e38, 1), numbers(4, -0.5)) < 1e-6);
    CHECK(distance(stepped(gs::adamw{1.0}, 1e20, 1), numbers(4, -1)) < 1e-6);
    CHECK(distance(stepped(gs::adafactor{1000.0}, 1e20, 1), numbers(4, -1)) < 1e-6);
    CHECK(stepped(gs::adamw{1.0}, 1e20, std::nullopt) == numbers(4, 0));
  });
}

TEST_CASE("a bfloat16 weight keeps updates that are too small for it") {
  on_line(1, [](const line& mesh) {
    const auto one = gs::full<bfloat16, one_row>(mesh, {1}, 1);
    for (const gs::detail::optimizer_rule& rule : std::vector<gs::detail::optimizer_rule>{
             gs::adamw{}, gs::sgd{1e-3}, gs::adafactor{.learning_rate = 1e-3, .scale_by_weight = false}}) {
      auto w = one;
      gs::optimizer optimizer(rule, w);
      for (int step = 0; step < 100; ++step) optimizer.step(w, one);
      CHECK(gs::item(w) == bfloat16(0.9F));
    }
    auto w = one;
    gs::optimizer optimizer(gs::sgd{1e-3}, w);
    optimizer.step(w, one);
    w = one * 0;  // what was left over from 1 must not come back
    optimizer.step(w, one * 0);
    CHECK(values_of(w) == numbers{0});
  });
}

TEST_CASE("heavy batches do not overflow what is accumulated") {
  on_lines([](const line& mesh) {
    auto w = gs::zeros<float, spec<x>>(mesh, {4});
    gs::optimizer optimizer(gs::sgd{1.0}, w, {.clip_norm = 1, .accumulate = 2});
    for (const double weight : {4096, 100}) optimizer.step(w, gs::full<float, spec<x>>(mesh, {4}, 3e38), weight);
    CHECK(distance(values_of(w), numbers(4, -0.5)) < 1e-6);
  });
}

TEST_CASE("accumulated batches count by their weights, as one batch would") {
  on_lines([](const line& mesh) {
    const auto logits = gs::random::normal<double, spec<x, whole>>(mesh, {4, 3}, gs::random::key(2));
    const auto trained = [&](const std::vector<std::vector<std::int32_t>>& batches) {
      auto bias = gs::zeros<double, one_row>(mesh, {3});
      gs::optimizer optimizer(gs::sgd{1.0}, bias, {.accumulate = std::ssize(batches)});
      for (const auto& batch : batches) {
        const auto labels = gs::from_global<one_row>(mesh, {4}, batch);
        const auto loss = [&](const auto& w) { return gs::nn::cross_entropy(logits + w, labels); };
        optimizer.step(bias, gs::value_and_grad(loss, bias).gradients,
                       static_cast<double>(4 - std::ranges::count(batch, -1)));
      }
      CHECK_ERROR(optimizer.step(bias, bias, -1), invalid_argument, "weight is -1");
      return values_of(bias);
    };
    CHECK(distance(trained({{0, 1, 1, -1}, {-1, -1, -1, -1}, {-1, -1, -1, 2}}), trained({{0, 1, 1, 2}})) < 1e-14);
  });
  if (!can_run(2)) return;
  const auto disagree = [](const line& mesh) {
    auto w = gs::zeros<float, one_row>(mesh, {1});
    gs::optimizer optimizer(gs::sgd{}, w, {.accumulate = 2});
    for (int i = 0; i < 2; ++i) optimizer.step(w, w, 1 + mesh.rank());
  };
  CHECK_ERROR(on_line(2, disagree), collective_mismatch, "batch weights");
}

TEST_CASE("routers rank logits whose probabilities underflow or saturate") {
  on_line(1, [](const line& mesh) {
    const auto logits = [&](int tokens, const numbers& values) {
      return gs::cast<float>(
          gs::from_global<spec<whole, whole, whole>>(mesh, {1, tokens, std::ssize(values) / tokens}, values));
    };
    CHECK(values_of(gs::moe::top_k{.k = 2}(logits(1, {-inf, -inf, 0, -120})).choices()) == numbers{2, 3});
    CHECK(values_of(gs::moe::top2{}(logits(1, {-300, -200, 0, -250})).choices()) == numbers{2, 1});
    const auto bias = gs::zeros<float, one_row>(mesh, {4});
    CHECK(values_of(
              gs::moe::grouped_sigmoid{.k = 1, .groups = 2}(logits(1, {20, 30, 25, 40}), {.bias = bias}).choices()) ==
          numbers{3});
    CHECK(values_of(gs::moe::expert_choice{.capacity = 1}(logits(2, {0, -300, 0, -200})).choices()) ==
          numbers{0, -1, -1, 1});
  });
}

}  // namespace
}  // namespace test
