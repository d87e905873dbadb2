// What optimizers do around their rules, which transformer_test.cpp compares with PyTorch and Optax.

#include <cmath>

#include "support/reference.hpp"

namespace test {
namespace {

using vector = gs::sharded_tensor<float, line, spec<x>>;

vector vector_of(const line& mesh, const std::vector<float>& values) {
  return gs::from_global<spec<x>>(mesh, {std::ssize(values)}, values);
}

TEST_CASE("schedules") {
  const auto rates = [](const gs::schedule& rate) { return numbers{rate(0), rate(2), rate(4), rate(9), rate(16)}; };
  CHECK(distance(rates(gs::cosine_decay{.peak = 8, .warmup = 4, .steps = 14, .last = 2}), {0, 4, 8, 5, 2}) < 1e-15);
  CHECK(distance(rates(gs::linear_decay{.peak = 8, .warmup = 4, .steps = 12}), {0, 4, 8, 3, 0}) < 1e-15);
  CHECK(distance(rates(gs::inverse_sqrt_decay{.peak = 6, .warmup = 4}), {0, 3, 6, 4, 3}) < 1e-15);
  CHECK(rates(0.5) == numbers(5, 0.5));
  CHECK_ERROR(rates(gs::cosine_decay{.peak = 1, .steps = 0}), invalid_argument, "cosine_decay: steps is 0");
  CHECK_ERROR(rates(gs::linear_decay{.peak = 1, .warmup = 9, .steps = 5}), invalid_argument, "warm-up of 9");
}

TEST_CASE("accumulated gradients are averaged and then clipped") {
  on_lines([](const line& mesh) {
    vector w = vector_of(mesh, {0, 0});
    gs::optimizer descent(gs::sgd{.learning_rate = 1}, w, {.clip_norm = 2.5, .accumulate = 2});
    for (const double done : {1, 2}) {
      CHECK(descent.step(w, vector_of(mesh, {6, 0})).outcome == gs::step_outcome::accumulated);
      const gs::step_report report = descent.step(w, vector_of(mesh, {0, 8}));
      CHECK((report.outcome == gs::step_outcome::updated && report.gradient_norm == 5 && report.learning_rate == 1));
      CHECK(values_of(w) == numbers{-1.5 * done, -2 * done});
    }
    CHECK(descent.updates() == 2);
  });
}

TEST_CASE("a gradient that is not finite on one rank skips the step on all, and leaves no trace") {
  on_lines([](const line& mesh) {
    for (const double bad : {inf, nan}) {
      vector w = vector_of(mesh, {1, 1, 1});
      gs::optimizer adam(gs::adamw{.learning_rate = 0.5}, w);
      CHECK(adam.step(w, vector_of(mesh, {1, 1, static_cast<float>(bad)})).outcome == gs::step_outcome::skipped);
      CHECK((values_of(w) == numbers(3, 1) && adam.updates() == 0 && adam.skipped() == 1));
      adam.step(w, vector_of(mesh, {1, -1, 1}));
      CHECK(distance(values_of(w), {0.5, 1.5, 0.5}) < 1e-6);
    }
  });
}

TEST_CASE("queued steps skip on the device, and the schedule goes on from the last update") {
  on_lines([](const line& mesh) {
    vector w = vector_of(mesh, {0, 0});
    gs::optimizer descent(gs::sgd{.learning_rate = [](std::int64_t n) { return std::pow(10, n); }}, w);
    std::vector<gs::queued_step> steps;
    for (const double g : {1.0, inf, nan, 2.0, inf, 3.0})
      steps.push_back(descent.queue_step(w, vector_of(mesh, {static_cast<float>(g), 0})));
    CHECK(values_of(w) == numbers{-321, 0});
    numbers rates;
    for (const gs::queued_step& step : steps)
      rates.push_back(step.report().outcome == gs::step_outcome::updated ? step.report().learning_rate : 0);
    CHECK(rates == numbers{1, 0, 0, 10, 0, 100});
    gs::optimizer copy = descent;
    CHECK((descent.updates() == 3 && descent.skipped() == 3));
    CHECK(std::get<0>(copy.gshard_fields()) == 3);  // what a checkpoint would hold
    CHECK(copy.step(w, vector_of(mesh, {0, 1})).learning_rate == 1000);
  });
}

/// A float weight and a bfloat16 one, after five updates.
std::vector<numbers> after_five_updates(const line& mesh, const gs::detail::optimizer_rule& rule, bool has_skips) {
  const auto draw = [&](std::uint64_t seed, double scale) {
    const auto values = gs::random::normal<float, spec<x, whole>>(mesh, {3, 4}, gs::random::key(seed)) * scale;
    return std::pair(values, gs::cast<gs::bfloat16>(gs::sum<1>(values)));
  };
  auto w = draw(9, 1);
  gs::optimizer optimizer(rule, w, {.clip_norm = 2});
  for (std::uint64_t i = 0; i < 5; ++i) {
    if (has_skips) {
      optimizer.queue_step(w, draw(i, i % 2 == 0 ? inf : nan));
      optimizer.queue_step(w, draw(i, 1));
    } else {
      optimizer.step(w, draw(i, 1));
    }
  }
  return {values_of(w.first), values_of(w.second)};
}

TEST_CASE("with every rule, a run with skipped steps ends as one that never had them") {
  on_line(1, [](const line& mesh) {
    const gs::linear_decay rate{.peak = 0.1, .steps = 9};
    for (const auto& rule : std::vector<gs::detail::optimizer_rule>{
             gs::sgd{rate, 0.9, 0.1}, gs::adamw{.learning_rate = rate, .weight_decay = 0.1},
             gs::adafactor{.learning_rate = rate, .min_size_to_factor = 2, .momentum = 0.5, .weight_decay = 0.1}})
      CHECK(after_five_updates(mesh, rule, true) == after_five_updates(mesh, rule, false));
  });
}

TEST_CASE("any number of steps may go unread") {
  on_line(1, [](const line& mesh) {
    vector w = vector_of(mesh, {0});
    gs::optimizer descent(gs::sgd{.learning_rate = [](std::int64_t n) { return static_cast<double>(n); }}, w);
    const std::array gradients{vector_of(mesh, {-1}), vector_of(mesh, {static_cast<float>(nan)})};
    for (std::size_t i = 0; i < 2200; ++i) descent.queue_step(w, gradients.at(i % 2));
    CHECK(values_of(w) == numbers{1099.0 * 1100 / 2});
    CHECK((descent.updates() == 1100 && descent.skipped() == 1100));
  });
}

TEST_CASE("a bad index that a GPU has yet to report leaves the weights as they were") {
  on_line(1, [](const line& mesh) {
    vector w = vector_of(mesh, {1, 2});
    gs::optimizer descent(gs::sgd{.learning_rate = 1}, w);
    const auto indices = gs::iota<std::int32_t, spec<whole>>(mesh, {3});
    const auto loss = [&](const vector& at) { return gs::sum(gs::take<0>(gs::replicate(at), indices)); };
    CHECK_ERROR(descent.step(w, gs::value_and_grad(loss, w).gradients), invalid_argument, "the index 2");
    CHECK((values_of(w) == numbers{1, 2} && descent.updates() == 0));
  });
}

TEST_CASE("weights change in place unless shared, and state is split as they are") {
  on_line(4, [](const line& mesh) {
    vector w = gs::zeros<float, spec<x>>(mesh, {4096});
    gs::optimizer adam(gs::adamw{}, w);
    CHECK(mesh.memory().bytes_in_use == 3 * 4096);
    const vector gradient = w + 1;
    const float* memory = w.local().data();
    adam.step(w, gradient);
    CHECK(w.local().data() == memory);
    const vector earlier = w;
    adam.step(w, gradient);
    CHECK(distance(values_of(earlier * 2), values_of(w)) < 1e-8);
    CHECK(values_of(earlier) != values_of(w));
  });
}

TEST_CASE("pitfall: an idle expert still decays, unless a mask says otherwise") {
  on_lines([](const line& mesh) {
    std::array w{vector_of(mesh, {1}), vector_of(mesh, {1})};
    gs::optimizer adam(gs::adamw{.learning_rate = 0.1, .weight_decay = 0.5}, w,
                       {.decays = [](const std::string& path, int ndim) { return path == "0" && ndim == 1; }});
    adam.step(w, {w[0] * 0, w[1] * 0});
    CHECK(distance(values_of(gs::concat<0>(w[0], w[1])), {0.95, 1}) < 1e-7);
  });
}

TEST_CASE("pitfall: a float buffer in a bfloat16 model keeps its precision, and is not optimised") {
  on_lines([](const line& mesh) {
    std::pair model{gs::full<gs::bfloat16, spec<x>>(mesh, {1}, 1), gs::buffer<vector>{vector_of(mesh, {1})}};
    gs::optimizer descent(gs::sgd{.learning_rate = 1.0 / 16}, model);
    for (int i = 0; i < 10; ++i) {
      const auto loss = [](const auto& m) { return gs::sum(gs::cast<float>(m.first) + m.second.value); };
      descent.step(model, gs::value_and_grad(loss, model).gradients);
      model.second.value += 0.001;
    }
    CHECK(values_of(model.first) == numbers{0.375});
    CHECK(distance(values_of(model.second.value), {1.01}) < 1e-6);
  });
}

TEST_CASE("bad options and other trees are refused") {
  on_line(2, [](const line& mesh) {
    vector w = vector_of(mesh, {1, 2});
    CHECK_ERROR(gs::optimizer(gs::adamw{.beta2 = 1}, w), invalid_argument, "beta2 is 1");
    CHECK_ERROR(gs::optimizer(gs::sgd{.weight_decay = nan}, w), invalid_argument, "weight_decay");
    CHECK_ERROR(gs::optimizer(gs::adafactor{}, w, {.accumulate = 0}), invalid_argument, "accumulate is 0");
    CHECK_ERROR(gs::optimizer(gs::sgd{}, gs::sum<0>(w)), invalid_argument, "is partial");
    CHECK_ERROR(gs::optimizer(gs::sgd{.learning_rate = -1}, w).step(w, w), invalid_argument, "learning rate is -1");
    CHECK_ERROR(gs::optimizer(gs::sgd{}, w).step(w, vector_of(mesh, {1})), shape, "float[1]", "gradients");
    CHECK(values_of(w) == numbers{1, 2});
  });
}

}  // namespace
}  // namespace test
