#include <cmath>

#include "support/moe_reference.hpp"

namespace test {
namespace {

using by_group = spec<x, whole, whole>;

auto one_group(const line& mesh, std::int64_t tokens, const numbers& values) {
  return gs::from_global<by_group>(mesh, {1, tokens, std::ssize(values) / tokens}, values);
}

void check_top2(const line& mesh, bool keyed, bool padded, bool biased, bool as_in_paper) {
  INFO(keyed, padded, biased, as_in_paper);
  const auto [for_logits, for_padding, for_route] = gs::random::split<3>(gs::random::key(11));
  const auto logits = gs::random::normal<double, by_group>(mesh, {5, 72, 6}, for_logits);
  const auto padding = gs::random::uniform<float, spec<x, whole>>(mesh, {5, 72}, for_padding) < 0.3 ||
                       gs::iota<std::int32_t, spec<x, whole>, 0>(mesh, {5, 72}) == 3;
  gs::moe::router_inputs<decltype(logits)> inputs;
  naive_options options{12, as_in_paper, {}, {}, {}};
  if (keyed) {
    inputs.key = for_route;
    options.draws = values_of(gs::random::uniform<float, spec<x, whole>>(mesh, {5, 72}, for_route));
  }
  if (padded) {
    inputs.padding = padding;
    options.padding = values_of(padding);
  }
  if (biased) {
    options.bias = {0.2, 0, 0, -0.3, 0, 0.1};
    inputs.bias = gs::from_global<spec<whole>>(mesh, {6}, options.bias);
  }
  const std::int64_t calls = mesh.traffic().total().calls;
  const auto route = gs::moe::top2{.capacity_factor = 0.5, .as_in_paper = as_in_paper}(
      logits, {inputs.key, inputs.padding, inputs.bias});
  CHECK(mesh.traffic().total().calls == calls);

  const naive_routing expected = naive_top2({{5, 72, 6}, values_of(logits)}, options);
  CHECK(expected.dropped > 0);
  CHECK(distance(values_of(route.combine_weights()), expected.combine.values) < 1e-14);
  CHECK(values_of(route.dispatch_mask<bool>()) == values_of(route.combine_weights<float>() > 0));
  CHECK(values_of(route.loads()) == expected.loads);
  CHECK(values_of(route.dropped()) == numbers{expected.dropped});
  CHECK(distance(values_of(route.balance_loss()), {expected.balance_loss}) < 1e-14);
  CHECK(distance(values_of(route.z_loss()), {expected.z_loss}) < 1e-14);
}

TEST_CASE("top2 matches a naive router, with every mix of key, padding, bias and the paper's option") {
  on_lines([](const line& mesh) {
    dirty_pool(mesh);
    for (unsigned mix = 0; mix < 16; ++mix)
      check_top2(mesh, (mix & 1U) != 0, (mix & 2U) != 0, (mix & 4U) != 0, (mix & 8U) != 0);
  });
}

TEST_CASE("the balance loss is 1 for a uniform load, and the second choice is kept at twice its gate") {
  on_line(2, [](const line& mesh) {
    const auto in_turn = gs::one_hot<float>(gs::iota<std::int32_t, spec<x, whole>, 1>(mesh, {2, 8}), 8);
    CHECK(distance(values_of(gs::moe::top2{}(in_turn).balance_loss()), {1}) < 1e-6);
    const auto same = gs::zeros<double, by_group>(mesh, {2, 5000, 2}) +
                      gs::from_global<spec<whole>>(mesh, {2}, numbers{std::log(4), 0});
    const numbers loads = values_of(gs::moe::top2{}(same, {.key = gs::random::key(1)}).loads());
    CHECK(loads[0] == 10000);
    CHECK(std::abs(loads[1] - 4000) < 4 * std::sqrt(10000 * 0.4 * 0.6));
  });
}

TEST_CASE("pitfall: capacity stays within 1..S, and rounding adds no slot") {
  on_line(1, [](const line& mesh) {
    const auto capacity = [&](const gs::moe::top2& router, int tokens, int experts) {
      return router(gs::zeros<float, by_group>(mesh, {1, tokens, experts})).capacity();
    };
    CHECK(capacity({.capacity_factor = 2}, 2, 2) == 2);
    CHECK(capacity({.capacity_factor = 1.1}, 100, 4) == 55);
    CHECK(capacity({.capacity_factor = 1.1F}, 100, 4) == 55);
    CHECK(capacity({.capacity_factor = 1.101}, 100, 4) == 56);
    CHECK(capacity({.capacity_factor = inf}, 7, 4) == 7);
    CHECK(capacity({.capacity = 9}, 2, 2) == 9);
    CHECK(capacity({}, 0, 2) == 1);
    const auto one = gs::zeros<float, by_group>(mesh, {1, 1, 1});
    CHECK(gs::moe::assign_slots(gs::zeros<float, by_group>(mesh, {1, 1, 8}), gs::cast<std::int32_t>(one), one,
                                {.capacity_factor = 1})
              .capacity() == 1);
    CHECK_ERROR(capacity({.capacity = 0}, 2, 2), invalid_argument, "moe::top2: the capacity is 0");
    CHECK_ERROR(capacity({.capacity_factor = nan}, 2, 2), invalid_argument, "capacity factor is nan");
    CHECK_ERROR(capacity({}, 2, 1), shape, "under 2 experts");
  });
}

TEST_CASE("pitfall: padding takes no slot, even if its logits are NaN") {
  on_line(2, [](const line& mesh) {
    const auto logits = one_group(mesh, 4, {nan, nan, 1, 0, 1, 0, 1, 0});
    const auto padding = gs::from_global<spec<x, whole>>(mesh, {1, 4}, std::array{true, true, false, false});
    const auto route = gs::moe::top2{.capacity = 2}(logits, {.padding = padding});
    CHECK(values_of(route.slots()) == numbers{-1, -1, -1, -1, 0, 0, 1, 1});
    CHECK(gs::item(route.dropped()) == 0);
    CHECK(distance(values_of(route.balance_loss()), {2 / (1 + std::exp(-1))}) < 1e-14);
    CHECK(distance(values_of(route.z_loss()), {std::pow(std::log(1 + std::exp(1)), 2)}) < 1e-14);
    const auto y = gs::moe::combine(gs::moe::dispatch<x>(one_group(mesh, 4, {nan, 5, 6, 7}), route), route);
    CHECK(distance(values_of(y), {0, 0, 6, 7}) < 1e-14);
    CHECK_ERROR(gs::moe::top2{}(one_group(mesh, 1, {1, 0}), {.padding = padding}), shape,
                "padding of [1, 1], not [1, 4]");
  });
}

TEST_CASE("pitfall: a router's ties are stable") {
  on_line(1, [](const line& mesh) {
    const auto route = gs::moe::top2{}(one_group(mesh, 3, {1, 2, 2, 2, 0, 0, 0, 0, nan, nan, nan, nan}));
    CHECK(values_of(route.choices()) == numbers{1, 2, 0, 1, 0, 1});
  });
}

TEST_CASE("pitfall: with bfloat16 logits, slots are still integers and gates float") {
  on_line(1, [](const line& mesh) {
    const auto route = gs::moe::top2{.capacity = 300}(gs::zeros<gs::bfloat16, by_group>(mesh, {1, 300, 2}));
    static_assert(std::same_as<gs::element_of<decltype(route.gates())>, float>);
    static_assert(std::same_as<gs::element_of<decltype(route.balance_loss())>, float>);
    static_assert(std::same_as<gs::element_of<decltype(route.dispatch_mask())>, gs::bfloat16>);
    CHECK(values_of(route.slots()) == values_of(gs::iota<std::int64_t, by_group, 1>(mesh, {1, 300, 2})));
    CHECK(values_of(route.loads()) == numbers{300, 300});
  });
}

TEST_CASE("pitfall: slots carry on after the second choice") {
  on_line(2, [](const line& mesh) {
    const auto logits = gs::zeros<double, by_group>(mesh, {1, 3, 3});
    const auto assign = [&](const numbers& choices) {
      return gs::moe::assign_slots(logits, gs::cast<std::int64_t>(one_group(mesh, 3, choices)), logits + 1);
    };
    CHECK(values_of(assign({0, 1, 2, 1, 2, 0, 2, 0, 1}).slots()) == numbers{0, 1, 2, 0, 1, 2, 0, 1, 2});
    CHECK(values_of(assign({0, -1, -1, -1, -1, -1, 0, 2, -1}).gates()) == numbers{1, 0, 0, 0, 0, 0, 1, 1, 0});
    CHECK_ERROR(assign({0, 1, 3, 1, 2, 0, 2, 2, 1}), invalid_argument, "2 tokens choose one expert twice, or one past");
    const auto stray = gs::cast<std::int64_t>(one_group(mesh, 3, {0, 3, 0}));
    CHECK(values_of(gs::moe::assign_slots(logits, stray, gs::cast<double>(stray), {.check_choices = false}).slots()) ==
          numbers{0, -1, 1});
    CHECK_ERROR(assign({0, 1, 2}), shape, "need gates of [1, 3, 1], not [1, 3, 3]");
  });
}

TEST_CASE("a router's inputs may be replicated, and an empty routing throws") {
  on_lines([](const line& mesh) {
    const auto logits = gs::zeros<float, by_group>(mesh, {3, 1, 2});
    const auto padding = gs::from_global<spec<whole, whole>>(mesh, {3, 1}, {false, true, false});
    const auto choices = gs::from_global<spec<whole, whole, whole>>(mesh, {3, 1, 1}, {0, 1, 1});
    gs::moe::routing<float, line, x> route;
    CHECK_ERROR(route.capacity(), invalid_argument, "moe::routing: it is empty");
    route = gs::moe::top2{}(logits, {.padding = padding});
    CHECK(values_of(route.loads()) == numbers{2, 2});
    route = gs::moe::assign_slots(logits, choices, gs::cast<float>(choices), {.padding = padding});
    CHECK(values_of(route.gates()) == numbers{0, 0, 1});
  });
}

}  // namespace
}  // namespace test
