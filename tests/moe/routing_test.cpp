#include <cmath>

#include "support/moe_reference.hpp"

namespace test {
namespace {

using by_group = spec<x, whole, whole>;

auto one_group(const line& mesh, std::int64_t tokens, const numbers& values) {
  return gs::from_global<by_group>(mesh, {1, tokens, std::ssize(values) / tokens}, values);
}

using logits_type = gs::sharded_tensor<double, line, by_group>;
using any_router =
    std::function<gs::moe::routing<double, line, x>(const logits_type&, const gs::moe::router_inputs<logits_type>&)>;

/// Returns how many assignments were dropped.
double check_router(const line& mesh, const any_router& router, naive_options options, bool keyed, bool padded,
                    bool biased) {
  INFO(keyed, padded, biased, options.capacity, options.k);
  const auto [for_logits, for_padding, for_route] = gs::random::split<3>(gs::random::key(11));
  const auto logits = gs::random::normal<double, by_group>(mesh, {5, 72, 6}, for_logits);
  const auto padding = gs::random::uniform<float, spec<x, whole>>(mesh, {5, 72}, for_padding) < 0.3 ||
                       gs::iota<std::int32_t, spec<x, whole>, 0>(mesh, {5, 72}) == 3;
  gs::moe::router_inputs<logits_type> inputs;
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
  const auto route = router(logits, inputs);
  CHECK(mesh.traffic().total().calls == calls);

  const naive_routing expected = naive_route({{5, 72, 6}, values_of(logits)}, options);
  REQUIRE(route.capacity() == options.capacity);
  CHECK(distance(values_of(route.combine_weights()), expected.combine.values) < 1e-14);
  CHECK(values_of(route.dispatch_mask<bool>()) == values_of(route.combine_weights<float>() > 0));
  CHECK(values_of(route.loads()) == expected.loads);
  CHECK(values_of(route.dropped()) == numbers{expected.dropped});
  CHECK(distance(values_of(route.balance_loss()), {expected.balance_loss}) < 1e-14);
  CHECK(distance(values_of(route.z_loss()), {expected.z_loss}) < 1e-14);
  CHECK(distance(values_of(route.entropy()), {expected.entropy}) < 1e-14);
  return expected.dropped;
}

TEST_CASE("top2 matches a naive router, with every mix of key, padding, bias and the paper's option") {
  on_lines([](const line& mesh) {
    dirty_pool(mesh);
    for (unsigned mix = 0; mix < 16; ++mix) {
      const bool as_in_paper = (mix & 8U) != 0;
      CHECK(check_router(mesh, gs::moe::top2{.capacity_factor = 0.5, .as_in_paper = as_in_paper},
                         {12, as_in_paper, {}, {}, {}}, (mix & 1U) != 0, (mix & 2U) != 0, (mix & 4U) != 0) > 0);
    }
  });
}

TEST_CASE("the other routers match naive ones, with and without a capacity") {
  using namespace gs::moe;
  struct router_case {
    any_router router;
    naive_options naive;
    bool drops;
  };
  const std::vector<router_case> cases{
      {top2{.capacity_factor = dropless}, {72, false, {}, {}, {}}, false},
      {top1{}, {15, false, {}, {}, {}, 1, false}, true},
      {top1{.capacity_factor = dropless}, {72, false, {}, {}, {}, 1, false}, false},
      {top_k{.k = 4}, {72, false, {}, {}, {}, 4}, false},
      {top_k{.k = 3, .capacity_factor = 0.5, .normalize = false}, {18, false, {}, {}, {}, 3, false}, true},
      {grouped_sigmoid{.k = 3, .groups = 3, .kept_groups = 2, .scale = 2.5},
       {72, false, {}, {}, {}, 3, true, true, 2.5, 3, 2},
       false},
      {grouped_sigmoid{.groups = 2, .capacity = 9, .normalize = false},
       {9, false, {}, {}, {}, 2, false, true, 1, 2, 1},
       true},
      {grouped_sigmoid{.groups = 6, .kept_groups = 3}, {72, false, {}, {}, {}, 2, true, true, 1, 6, 3}, false},
      {expert_choice{.capacity_factor = 2}, {24, false, {}, {}, {}, 1, false, false, 1, 1, 1, true}, false},
      {expert_choice{.capacity = 80}, {80, false, {}, {}, {}, 1, false, false, 1, 1, 1, true}, false}};
  on_lines([&](const line& mesh) {
    dirty_pool(mesh);
    for (const auto& [router, naive, drops] : cases) {
      CHECK((check_router(mesh, router, naive, false, false, false) > 0) == drops);
      check_router(mesh, router, naive, false, true, true);
    }
  });
}

TEST_CASE("a router's options are checked against its logits") {
  on_line(1, [](const line& mesh) {
    using gs::moe::grouped_sigmoid;
    const auto logits = gs::zeros<float, by_group>(mesh, {1, 2, 6});
    CHECK_ERROR(gs::moe::top_k{.k = 0}(logits), invalid_argument, "moe::top_k: k is 0");
    CHECK_ERROR(gs::moe::top_k{.k = 7}(logits), shape, "under 7 experts");
    CHECK_ERROR(grouped_sigmoid{.groups = 4}(logits), invalid_argument, "6 experts do not divide into 4 groups");
    CHECK_ERROR(grouped_sigmoid{.kept_groups = 2}(logits), invalid_argument, "kept_groups is 2");
    CHECK_ERROR(grouped_sigmoid{.groups = 6}(logits), invalid_argument, "the kept groups have only 1");
    CHECK_ERROR(grouped_sigmoid{.scale = 0}(logits), invalid_argument, "the scale is 0");
    CHECK(gs::moe::top_k{}(gs::zeros<float, by_group>(mesh, {0, 0, 6})).slots().size() == 0);
    CHECK(gs::moe::expert_choice{}(gs::zeros<float, by_group>(mesh, {1, 0, 6})).slots().size() == 0);
  });
}

TEST_CASE("routing among 2,048 experts needs memory only in proportion to the logits") {
  on_line(1, [](const line& mesh) {
    const auto logits = gs::random::normal<float, by_group>(mesh, {1, 256, 2048}, gs::random::key(1));
    const std::int64_t logit_bytes = mesh.memory().bytes_in_use;
    CHECK(gs::item(gs::sum(gs::moe::top_k{.k = 8}(logits).loads())) == 8 * 256);
    CHECK(mesh.memory().peak_bytes < 3 * logit_bytes);
    CHECK(gs::item(gs::sum(gs::moe::expert_choice{.capacity = 64}(logits).loads())) == 64 * 2048);
    CHECK(mesh.memory().peak_bytes < 16 * logit_bytes);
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
    CHECK(gs::moe::top1{.capacity_factor = 1}(gs::zeros<float, by_group>(mesh, {1, 1, 8})).capacity() == 1);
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

TEST_CASE("pitfall: padding gets no gradient and spoils none, even if it is NaN") {
  on_line(2, [](const line& mesh) {
    const auto padding = gs::from_global<spec<x, whole>>(mesh, {1, 2}, std::array{true, false});
    const auto total = [](const auto& route) {
      return gs::sum(route.gates()) + route.balance_loss() + route.z_loss() + route.entropy();
    };
    const auto gradients = [&](double pad) {
      const auto of_router = [&](const auto& logits) { return total(gs::moe::top1{}(logits, {.padding = padding})); };
      const auto of_layer = [&](const auto& gate) {
        const gs::moe::layer<double, line, x, gs::moe::top1, std::identity> layer({}, gate, {});
        const auto out = layer(one_group(mesh, 2, {pad, 3}), {.padding = padding});
        return gs::sum(out.y) + total(out.route);
      };
      const auto gate = gs::from_global<spec<whole, whole>>(mesh, {1, 2}, numbers{1, 0});
      return std::pair(values_of(gs::value_and_grad(of_router, one_group(mesh, 2, {pad, pad, 1, 0})).gradients),
                       values_of(gs::value_and_grad(of_layer, gate).gradients));
    };
    const auto clean = gradients(5);
    CHECK((clean.first[0] == 0 && clean.first[1] == 0 && clean.first[2] > 0 && clean.second[0] > 0));
    CHECK((gradients(nan) == clean && gradients(-inf) == clean));
  });
}

TEST_CASE("pitfall: a router's ties are stable") {
  on_line(1, [](const line& mesh) {
    const auto route = gs::moe::top2{}(one_group(mesh, 3, {1, 2, 2, 2, 0, 0, 0, 0, nan, nan, nan, nan}));
    CHECK(values_of(route.choices()) == numbers{1, 2, 0, 1, 0, 1});
    const gs::moe::grouped_sigmoid by_pairs{.groups = 2};
    CHECK(values_of(by_pairs(one_group(mesh, 3, {1, 2, 2, 2, 0, 0, 0, 0, nan, nan, nan, nan})).choices()) ==
          numbers{2, 3, 0, 1, 0, 1});
    CHECK(values_of(gs::moe::expert_choice{}(one_group(mesh, 2, {0, 0, 0, 0})).choices()) == numbers{0, 1, -1, -1});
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
    CHECK_ERROR(values_of(assign({0, 1, 3, 1, 2, 0, 2, 2, 1}).slots()), invalid_argument,
                "2 tokens choose one expert twice, or one past");
    const auto stray = gs::cast<std::int64_t>(one_group(mesh, 3, {0, 3, 0}));
    CHECK(values_of(gs::moe::assign_slots(logits, stray, gs::cast<double>(stray), {.check_choices = false}).slots()) ==
          numbers{0, -1, 1});
    CHECK_ERROR(assign({0, 1, 2}), shape, "needs weights of [1, 3, 1], not [1, 3, 3]");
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
