// Attention over a split sequence, against the same over a whole one, which attention_test.cpp holds to a naive
// reference.

#include <random>

#include "support/gradients.hpp"

namespace test {
namespace {

struct sequence_case {
  std::int64_t queries, keys, heads, groups;
  bool causal, has_padding, has_mask, has_bias;
  std::optional<std::int64_t> window;
  std::vector<std::int64_t> key_counts;
};

/// The result, and the gradients of q, k, v and the bias.
template <class T, class Positions, class Heads>
numbers attended(const plane& mesh, const sequence_case& c) {
  using placed = spec<whole, Positions, Heads, whole>;
  using A = gs::accumulator_t<T>;
  const auto keys = gs::random::split<7>(gs::random::key(5));
  const auto q = gs::random::normal<T, placed>(mesh, {2, c.queries, c.heads, 3}, keys[0]);
  const auto k = gs::random::normal<T, placed>(mesh, {2, c.keys, c.groups, 3}, keys[1]);
  const auto v = gs::random::normal<T, placed>(mesh, {2, c.keys, c.groups, 2}, keys[2]);
  const auto bias = gs::random::normal<A, spec<Heads, whole, whole>>(mesh, {c.heads, c.queries, c.keys}, keys[3]);
  gs::nn::attention_options<gs::sharded_tensor<T, plane, placed>> options{
      .causal = c.causal, .key_counts = c.key_counts, .window = c.window};
  if (c.has_padding) options.padding = gs::random::uniform<float, spec<whole, whole>>(mesh, {2, c.keys}, keys[4]) < 0.3;
  if (c.has_mask)
    options.mask = gs::random::uniform<float, spec<whole, whole, whole>>(mesh, {2, c.queries, c.keys}, keys[5]) < 0.3;
  const auto attend = [&](const auto& in) {
    auto own = options;
    if (c.has_bias) own.bias = std::get<3>(in);
    return gs::nn::attention(std::get<0>(in), std::get<1>(in), std::get<2>(in), own);
  };
  dirty_pool(mesh);
  const auto [y, pull] = gs::vjp(attend, std::tuple(q, k, v, bias));
  numbers found = values_of(y);
  gs::tree_for_each(
      [&](const std::string& /*path*/, const auto& gradient) {
        const numbers own = values_of(gradient);
        found.insert(found.end(), own.begin(), own.end());
      },
      pull(gs::random::normal<T, placed>(mesh, y.shape(), keys[6])));
  return found;
}

sequence_case random_sequence_case(std::mt19937& random) {
  const auto up_to = [&](std::int64_t most) {
    return static_cast<std::int64_t>(random() % static_cast<unsigned>(most + 1));
  };
  sequence_case c{};
  c.queries = 1 + up_to(12);
  c.keys = c.queries + (up_to(1) == 0 ? 0 : up_to(6));
  c.groups = 1 + up_to(2);
  c.heads = c.groups * (1 + up_to(2));
  c.causal = up_to(2) > 0;
  c.has_padding = up_to(2) == 0;
  c.has_mask = up_to(2) == 0;
  c.has_bias = up_to(2) == 0;
  if (up_to(2) == 0) c.window = 1 + up_to(c.keys);
  if (up_to(2) == 0) c.key_counts = {c.queries + up_to(c.keys - c.queries), c.keys};
  return c;
}

TEST_CASE("a split sequence gives a whole one's values and gradients, with every option") {
  on_planes([](const plane& mesh) {
    std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed): every rank draws the same cases
    for (int number = 0; number < 24; ++number) {
      INFO("case ", number);
      const sequence_case c = random_sequence_case(random);
      const numbers expected = attended<double, whole, whole>(mesh, c);
      const numbers found =
          number % 2 == 0 ? attended<double, a, b>(mesh, c) : attended<double, axes<b, a>, whole>(mesh, c);
      CHECK(distance(found, expected) < 1e-12);
    }
  });
}

TEST_CASE("the same over several tiles, and in bfloat16") {
  on_plane(2, 1, [](const plane& mesh) {
    sequence_case c{1100, 1100, 2, 1, true, true, false, false, {}, {}};
    CHECK(distance(attended<double, a, b>(mesh, c), attended<double, whole, whole>(mesh, c)) < 1e-12);
    c.queries = c.keys = 21;
    CHECK(distance(attended<gs::bfloat16, a, b>(mesh, c), attended<gs::bfloat16, whole, whole>(mesh, c)) < 0.02);
  });
}

TEST_CASE("an attention layer over a split sequence has the gradients of finite differences") {
  check_gradients<spec<whole, a, whole>>("attention_layer", {smooth({2, 5, 3}, 1)}, [](const auto& in) {
    const auto layer = gs::nn::attention_layer<double, plane, b>::random(in.mesh(), {3, 2, 2}, gs::random::key(1));
    const auto padding = gs::iota<float, spec<whole, whole>, 1>(in.mesh(), {2, 5}) == 3;
    return layer.self(in, {.causal = true, .padding = padding});
  });
}

TEST_CASE("an axis that splits the heads may split the layer's input along the sequence") {
  check_gradients<spec<whole, axes<a, b>, whole>>("attention_layer", {smooth({1, 5, 3}, 1)}, [](const auto& in) {
    return gs::nn::attention_layer<double, plane, b>::random(in.mesh(), {3, 2, 2}, gs::random::key(1))
        .self(in, {.causal = true});
  });
}

TEST_CASE("under a causal mask every rank does the same work, and holds no more as the ranks and the sequence grow") {
  const auto cost_on = [](int ranks, int rank) {
    const auto body = [](const line& mesh) {
      const auto q = gs::zeros<float, spec<whole, x, whole, whole>>(mesh, {1, 2048 * mesh.size(), 2, 64});
      static_cast<void>(
          gs::value_and_grad([](const auto& t) { return gs::sum(gs::nn::attention(t, t, t, {.causal = true})); }, q));
    };
    return gs::dry_run<line>({ranks}, gs::topology::named("h100"), body, {.rank = rank});
  };
  const gs::cost_report first = cost_on(4, 0);
  CHECK(first.step.flops == doctest::Approx(cost_on(4, 3).step.flops).epsilon(0.01));
  // Seven products of each query with half of the keys, and a little more on the diagonal.
  CHECK(first.step.flops < 1.1 * 7 * 2 * 2048 * 4096 * 128);
  CHECK(cost_on(8, 0).peak_bytes <= first.peak_bytes * 21 / 20);
}

}  // namespace
}  // namespace test
