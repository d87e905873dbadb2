#include "support/moe_reference.hpp"

namespace test {
namespace {

namespace moe = gs::moe;
using by_group = spec<x, whole, whole>;

struct layer_case {
  dense tokens;
  dense wi;
  dense wo;
  moe::top2 router;
};

/// Groups, experts and the hidden width are split by any axes, or by none.
template <class T, class Groups, class Experts, class Hidden>
void check_layer(const plane& mesh, const layer_case& c, double tolerance) {
  const auto [for_logits, for_route] = gs::random::split<2>(gs::random::key(2));
  const position shape{c.tokens.shape[0], c.tokens.shape[1], c.wi.shape[0]};
  const auto logits =
      gs::random::normal<T, spec<Groups, whole, whole>>(mesh, {shape[0], shape[1], shape[2]}, for_logits);
  const auto tokens = tensor_of<T, spec<Groups, whole, whole>>(mesh, c.tokens);
  const auto wi = tensor_of<T, spec<Experts, whole, Hidden>>(mesh, c.wi);
  const auto wo = tensor_of<T, spec<Experts, Hidden, whole>>(mesh, c.wo);
  const auto route = c.router(logits, {.key = for_route});
  const numbers draws =
      values_of(gs::random::uniform<float, spec<whole, whole>>(mesh, {shape[0], shape[1]}, for_route));
  const numbers expected =
      naive_layer(naive_route({shape, values_of(logits)}, {route.capacity(), c.router.as_in_paper, draws, {}, {}}),
                  c.tokens, c.wi, c.wo);

  const auto hidden = gs::relu(moe::grouped_matmul(moe::dispatch<Experts>(tokens, route), wi));
  const auto sparse = moe::combine(moe::grouped_matmul(hidden, wo), route);
  static_assert(has_spec<decltype(sparse), partial<spec<Groups, whole, whole>, Hidden>>);
  CHECK(distance(values_of(sparse), expected) <= tolerance);

  const auto in = gs::split<0, Experts>(gs::einsum<"GSEC,GSM->EGCM">(route.dispatch_mask(), tokens));
  const auto out = gs::einsum<"EGCH,EHM->GECM">(gs::relu(gs::einsum<"EGCM,EMH->EGCH">(in, wi)), wo);
  const auto paper = gs::einsum<"GSEC,GECM->GSM", spec<Groups, whole, whole>>(route.combine_weights(), out);
  CHECK(distance(values_of(paper), expected) <= tolerance);
}

layer_case uneven_case(const moe::top2& router, std::int64_t experts) {
  return {dense::random({5, 12, 7}, 1), dense::random({experts, 7, 9}, 2), dense::random({experts, 9, 7}, 3), router};
}

TEST_CASE("the dense and sparse forms match a naive layer, however it is split") {
  on_planes([](const plane& mesh) {
    dirty_pool(mesh);
    for (const layer_case& c : {uneven_case({.capacity = 3}, 5), uneven_case({.capacity_factor = 100}, 2),
                                uneven_case({.capacity = 4, .as_in_paper = true}, 11)}) {
      check_layer<double, axes<a, b>, axes<b, a>, whole>(mesh, c, 1e-12);
      check_layer<double, axes<a, b>, b, whole>(mesh, c, 1e-12);
      check_layer<double, a, axes<b, a>, whole>(mesh, c, 1e-12);
      check_layer<double, a, a, b>(mesh, c, 1e-12);
      check_layer<double, whole, a, b>(mesh, c, 1e-12);
      check_layer<float, b, whole, a>(mesh, c, 1e-4);
    }
  });
}

TEST_CASE("a bfloat16 layer is right to its precision") {
  layer_case c = uneven_case({}, 4);
  for (dense* positive : {&c.tokens, &c.wi, &c.wo}) {
    for (double& value : positive->values) value = std::abs(value);  // so that no sum cancels
  }
  on_planes([&](const plane& mesh) { check_layer<gs::bfloat16, a, a, b>(mesh, c, 5.0 / 256); });
}

/// Routes tokens of one feature, each to one expert.
auto route_to(const line& mesh, const std::vector<int>& experts, int groups, double gate, std::int64_t capacity) {
  const gs::shape<3> shape{groups, std::ssize(experts) / groups, 1};
  return moe::assign_slots(gs::zeros<float, by_group>(mesh, {shape[0], shape[1], 2}),
                           gs::from_global<by_group>(mesh, shape, experts),
                           gs::full<float, by_group>(mesh, shape, gate), {.capacity = capacity});
}

TEST_CASE("pitfall: a rank with no tokens, coming or going, hangs nobody") {
  on_lines([](const line& mesh) {
    dirty_pool(mesh);
    const auto tokens = gs::iota<float, by_group>(mesh, {2, 2, 1}) + 1;
    const auto w = gs::from_global<by_group>(mesh, {2, 1, 1}, std::array{2.0F, 5.0F});
    const auto layer = [&](const std::vector<int>& experts) {
      const auto route = route_to(mesh, experts, 2, 1, 2);
      return values_of(moe::combine(moe::grouped_matmul(moe::dispatch<x>(tokens, route), w), route));
    };
    CHECK(layer({0, 0, 0, 0}) == numbers{2, 4, 6, 8});
    CHECK(layer({1, 0, -1, -1}) == numbers{5, 4, 0, 0});
    CHECK(layer({-1, -1, -1, -1}) == numbers{0, 0, 0, 0});
  });
}

TEST_CASE("pitfall: a dropped token is zero") {
  on_lines([](const line& mesh) {
    dirty_pool(mesh);
    const auto route = route_to(mesh, {1, 1, 1}, 1, 0.75, 2);
    const auto tokens = gs::iota<float, by_group>(mesh, {1, 3, 1}) + 1;
    CHECK(values_of(moe::combine(moe::dispatch<x>(tokens, route) * 10, route)) == numbers{7.5, 15, 0});
    CHECK(gs::item(route.dropped()) == 1);
  });
}

TEST_CASE("tokens are grouped by expert, only real ones travel, and two dispatches do not mix") {
  on_line(2, [](const line& mesh) {
    const auto route = route_to(mesh, {1, 0, 1, 1, 1, 0}, 2, 1, 100);
    const auto tokens = gs::iota<float, spec<whole, whole, whole>>(mesh, {2, 3, 1});
    const gs::traffic before = mesh.traffic();
    const auto rows = moe::dispatch<x>(tokens, route);
    CHECK((mesh.traffic() - before).total().bytes == 8 + (mesh.rank() == 0 ? 4 : 8));  // a count, and the rows
    CHECK(local_values(rows) == (mesh.rank() == 0 ? numbers{1, 5} : numbers{0, 2, 3, 4}));
    CHECK((rows.first_expert() == mesh.rank() && rows.features() == 1 && rows.offsets().size() == 2));
    CHECK(rows.offsets().back() == rows.local().shape()[0]);

    const auto shaped = gs::where(rows > 2, rows * rows, gs::full<float, spec<whole>>(mesh, {1}, -1));
    CHECK(values_of(moe::combine(gs::cast<double>(shaped), route)) == numbers{-1, -1, -1, 9, 16, 25});

    const auto other = route_to(mesh, {1, 0, 1, 1, 1, 0}, 2, 1, 100);
    CHECK_ERROR(rows + moe::dispatch<x>(tokens, route), invalid_argument, "different dispatches");
    CHECK_ERROR(moe::combine(rows, other), invalid_argument, "different routing");
    CHECK_ERROR(moe::dispatch<x>(gs::zeros<float, by_group>(mesh, {2, 4, 1}), route), shape, "2 groups of 3 tokens");
    CHECK_ERROR(moe::grouped_matmul(rows, gs::zeros<float, by_group>(mesh, {3, 1, 1})), shape, "there are 2 experts");
  });
}

TEST_CASE("features may be split on the way to the experts") {
  on_planes([](const plane& mesh) {
    const layer_case c = uneven_case({}, 3);
    const auto route =
        c.router(gs::random::normal<double, spec<a, whole, whole>>(mesh, {5, 12, 3}, gs::random::key(4)));
    const auto w = tensor_of<double, spec<whole, whole, whole>>(mesh, c.wi);
    const auto through = [&](const auto& tokens) {
      return values_of(moe::combine(moe::grouped_matmul(moe::dispatch<a>(tokens, route), w), route));
    };
    const dense gates{{5, 12, 3, route.capacity()}, values_of(route.combine_weights())};
    CHECK(distance(through(tensor_of<double, spec<a, whole, b>>(mesh, c.tokens)),
                   naive_einsum({"gsec", "gsm", "emh"}, "gsh", {gates, c.tokens, c.wi}).values) < 1e-12);
  });
}

TEST_CASE("a warm step takes every buffer from the pool, and the sparse form builds no [G, S, E, C] tensor") {
  on_lines([](const line& mesh) {
    const auto key = gs::random::key(9);
    const auto tokens = gs::random::normal<float, by_group>(mesh, {8, 1024, 4}, key);
    const auto wg = gs::random::normal<float, spec<whole, whole>>(mesh, {4, 16}, key);
    const auto w = gs::random::normal<float, by_group>(mesh, {16, 4, 4}, key);
    const auto step = [&] {
      const auto route = moe::top2{}(gs::einsum<"GSM,ME->GSE">(tokens, wg), {.key = key});
      return gs::item(gs::sum(moe::combine(gs::relu(moe::grouped_matmul(moe::dispatch<x>(tokens, route), w)), route)) +
                      route.balance_loss());
    };
    const float first = step();
    step();
    const std::int64_t warm = mesh.memory().system_allocations;
    for (int i = 0; i < 3; ++i) CHECK(step() == first);
    CHECK(mesh.memory().system_allocations == warm);
    const std::int64_t dense_as_bools = tokens.local_shape()[0] * 1024 * 16 * 128;
    CHECK(mesh.memory().peak_bytes - mesh.memory().bytes_in_use < dense_as_bools);
  });
}

TEST_CASE("ranks that combine different dispatches get an error") {
  if (!can_run(2)) return;
  const auto swapped = [](const line& mesh) {
    const auto tokens = gs::iota<float, by_group>(mesh, {2, 2, 1});
    const std::array routes{route_to(mesh, {0, 0, 0, 0}, 2, 1, 2), route_to(mesh, {1, 1, 1, 1}, 2, 1, 2)};
    const std::array rows{moe::dispatch<x>(tokens, routes[0]), moe::dispatch<x>(tokens, routes[1])};
    const auto mine = static_cast<std::size_t>(mesh.rank());
    static_cast<void>(moe::combine(rows.at(mine), routes.at(mine)));
  };
  CHECK_ERROR(on_line(2, swapped), collective_mismatch, "moe::combine");
}

TEST_CASE("partial tokens are all-reduced, whatever their number") {
  on_planes([](const plane& mesh) {
    const auto tokens = gs::full<float, spec<a, whole, b>>(mesh, {3, 5, 4}, 1);
    const auto route = moe::top2{.capacity = 5}(gs::zeros<float, spec<a, whole, whole>>(mesh, {3, 5, 3}));
    const auto addends =
        moe::grouped_matmul(moe::dispatch<a>(tokens, route), gs::full<float, spec<a, b, whole>>(mesh, {3, 4, 2}, 1));
    const auto squares = gs::square(gs::all_reduce<b>(addends));
    CHECK(values_of(moe::combine(squares, route)) == numbers(30, 16));
    CHECK(text(squares).starts_with("tokens of float spec<whole, whole>, rank "));
  });
}

}  // namespace
}  // namespace test
