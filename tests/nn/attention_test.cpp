#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/gradients.hpp"

namespace test {
namespace {

namespace nn = gs::nn;
using by_head = spec<a, whole, b, whole>;
using all_heads = spec<a, whole, whole, whole>;

struct seen_keys {
  bool causal = false;
  bool padded = false;  // every third key, from the first on, so a causal first query sees nothing
  std::optional<std::int64_t> window = std::nullopt;
  std::optional<position> counts = std::nullopt;

  [[nodiscard]] bool has(std::int64_t sequence, std::int64_t back_from_last, std::int64_t key,
                         std::int64_t keys) const {
    const std::int64_t count = counts ? (*counts)[static_cast<std::size_t>(sequence)] : keys;
    const std::int64_t age = count - 1 - back_from_last - key;
    return key < count && (!causal || age >= 0) && (!window || age < *window) &&
           (!padded || (sequence * keys + key) % 3 != 0);
  }

  template <class Q, class K>
  Q operator()(const Q& q, const K& k, const K& v) const {
    nn::attention_options<Q> options{.causal = causal, .key_counts = counts.value_or(position{}), .window = window};
    const auto places = gs::iota<std::int32_t, spec<a, whole>>(q.mesh(), {k.shape()[0], k.shape()[1]});
    if (padded) options.padding = places / 3 * 3 == places;
    return nn::attention(q, k, v, options);
  }
};

numbers naive_attention(const dense& q, const dense& k, const dense& v, const seen_keys& seen) {
  numbers all;
  each_position({q.shape[0], q.shape[1], q.shape[2]}, [&](const position& at) {
    const std::int64_t head = at[2] / (q.shape[2] / k.shape[2]);
    const double* query = &q.values[q.offset({at[0], at[1], at[2], 0})];
    numbers sums(static_cast<std::size_t>(v.shape[3]));
    double total = 0;
    for (std::int64_t key = 0; key < k.shape[1]; ++key) {
      if (!seen.has(at[0], q.shape[1] - 1 - at[1], key, k.shape[1])) continue;
      const std::int64_t row = (at[0] * k.shape[1] + key) * k.shape[2] + head;
      const double score = std::inner_product(query, query + q.shape[3], k.values.begin() + row * k.shape[3], 0.0);
      const double weight = std::exp(score / std::sqrt(q.shape[3]));
      total += weight;
      for (std::size_t e = 0; e < sums.size(); ++e)
        sums[e] += weight * v.values[static_cast<std::size_t>(row) * sums.size() + e];
    }
    for (const double sum : sums) all.push_back(total == 0 ? 0 : sum / total);
  });
  return all;
}

struct attention_case {
  std::int64_t queries, keys, heads, groups, depth = 4;
};

template <class T, class Keys>
void check_attention(const attention_case& c, const seen_keys& seen, double tolerance) {
  const dense q = smooth({2, c.queries, c.heads, c.depth}, 1);
  const dense k = smooth({2, c.keys, c.groups, c.depth}, 2);
  const dense v = smooth({2, c.keys, c.groups, 2}, 3);
  on_planes([&, expected = naive_attention(q, k, v, seen)](const plane& mesh) {
    dirty_pool(mesh);
    const auto y = seen(tensor_of<T, by_head>(mesh, q), tensor_of<T, Keys>(mesh, k), tensor_of<T, Keys>(mesh, v));
    if (std::same_as<Keys, all_heads> || c.groups == c.heads || c.groups % mesh.size<b>() == 0)
      CHECK(mesh.traffic().total().calls == 0);
    CHECK(distance(values_of(y), expected) < tolerance);
  });
}

TEST_CASE("attention matches a naive one, over one block of queries and several") {
  for (const seen_keys& seen : {seen_keys{false, false}, {true, false}, {true, true}, {false, true}}) {
    check_attention<double, by_head>({131, 131, 3, 3}, seen, 1e-14);
    check_attention<double, all_heads>({3, 20, 3, 1}, seen, 1e-14);
    check_attention<float, by_head>({1, 35, 3, 3}, seen, 1e-6);
    check_attention<gs::bfloat16, by_head>({19, 19, 3, 3}, seen, 3.0 / 256);
  }
}

TEST_CASE("attention's heads share keys in groups, which are split or replicated") {
  for (const attention_case& c : {attention_case{3, 5, 8, 4}, {3, 5, 9, 3}, {3, 5, 6, 1}, {1, 37, 10, 5, 16}}) {
    check_attention<double, by_head>(c, {true}, 1e-14);
    check_attention<double, all_heads>(c, {true, true}, 1e-14);
  }
  check_attention<gs::bfloat16, by_head>({1, 37, 4, 2, 16}, {true}, 3.0 / 256);
}

TEST_CASE("attention has a window and a length for each sequence, over several tiles of keys") {
  check_attention<double, by_head>({3, 1100, 2, 1}, {true, true}, 1e-14);
  check_attention<double, by_head>({131, 660, 2, 1}, {true, false, 450, position{660, 140}}, 1e-14);
  check_attention<float, all_heads>({4, 9, 4, 2}, {false, true, 2, position{0, 6}}, 1e-6);
  check_attention<double, by_head>({5, 5, 2, 2}, {true, false, 1}, 1e-14);
}

TEST_CASE("attention's running softmax follows a peak that comes in any tile") {
  on_plane(1, 1, [](const plane& mesh) {
    const auto places = gs::iota<float, by_head>(mesh, {1, 1500, 1, 1});
    const auto one = gs::full<float, by_head>(mesh, {1, 1, 1, 1}, 1);
    const auto late_start = gs::iota<std::int32_t, spec<a, whole>>(mesh, {1, 1500}) < 600;
    for (const double peak : {600, 1100, 1499}) {
      const auto scores = gs::abs(places - peak) * -300 - 1e6;
      CHECK(gs::item(nn::attention(one, scores, places, {.padding = late_start})) == peak);
    }
  });
}

TEST_CASE("attention neither multiplies nor reads the tiles that it hides") {
  on_plane(1, 1, [](const plane& mesh) {
    const auto t = gs::zeros<float, by_head>(mesh, {1, 1024, 1, 2});
    const auto flops_of = [&](const seen_keys& seen) {
      const double before = mesh.flops();
      static_cast<void>(seen(t, t, t));
      return mesh.flops() - before;
    };
    CHECK(flops_of({true}) < 0.6 * flops_of({}));
    CHECK(flops_of({true, false, 16}) < 0.15 * flops_of({}));
    const auto k = gs::from_global<by_head>(mesh, {2, 3, 1, 1}, numbers{1, nan, nan, 2, 2, 2});
    CHECK(values_of(nn::attention(gs::slice<1>(k, 0, 1), k, k, {.key_counts = {1, 3}})) == numbers{1, 2});
  });
}

TEST_CASE("the gradients of grouped, windowed and tiled attention") {
  const std::array inputs{smooth({2, 2, 6, 2}, 1), smooth({2, 4, 3, 2}, 2), smooth({2, 4, 3, 1}, 3)};
  const seen_keys some{true, false, 2, position{2, 4}};
  check_gradients<by_head, by_head, by_head>("split groups", inputs, some);
  check_gradients<by_head, all_heads, all_heads>("replicated groups", inputs, some);
  check_gradients<by_head, by_head, spec<b, whole, whole>>(
      "a bias", {inputs[0], inputs[1], smooth({6, 2, 4}, 4)}, [](const auto& q, const auto& k, const auto& bias) {
        return nn::attention(q, k, k, {.bias = bias, .key_counts = {3, 4}});
      });
  // Finite differences of so many keys would be slow, so this is against the same sums made by einsum.
  on_plane(1, 1, [](const plane& mesh) {
    const std::tuple qk{tensor_of<double, by_head>(mesh, smooth({1, 130, 1, 2}, 1)),
                        tensor_of<double, by_head>(mesh, smooth({1, 600, 1, 2}, 2))};
    const auto gradients_of = [&](const auto& attend) {
      const auto loss = [&](const auto& both) { return gs::sum(gs::sin(std::apply(attend, both))); };
      const auto [dq, dk] = gs::value_and_grad(loss, qk).gradients;
      return values_of(gs::concat<1>(dq, dk));
    };
    const auto tiled = [](const auto& q, const auto& k) { return nn::attention(q, k, k, {.scale = 3}); };
    const auto plain = [](const auto& q, const auto& k) {
      return gs::einsum<"bhqk,bkhd->bqhd">(gs::softmax<3>(gs::einsum<"bqhd,bkhd->bhqk">(q, k) * 3), k);
    };
    CHECK(distance(gradients_of(tiled), gradients_of(plain)) < 1e-13);
  });
}

TEST_CASE("attention's gradients") {
  const auto masked = seen_keys{true, true};
  check_gradients<by_head, by_head, by_head>(
      "masked", {smooth({2, 3, 3, 2}, 1), smooth({2, 3, 3, 2}, 2), smooth({2, 3, 3, 1}, 3)}, masked);
  check_gradients<by_head, all_heads, all_heads>(
      "one head", {smooth({2, 2, 3, 2}, 1), smooth({2, 4, 1, 2}, 2), smooth({2, 4, 1, 2}, 3)}, masked);
  check_gradients<by_head>("two blocks", {smooth({1, 130, 1, 1}, 1)},
                           [](const auto& t) { return nn::attention(t, t * 2, -t, {.causal = true, .scale = 0.7}); });
}

TEST_CASE("attention's memory is linear in the length, and its shapes are checked") {
  on_plane(1, 1, [](const plane& mesh) {
    const auto peak_after = [&](std::int64_t length) {
      const auto loss = [](const auto& t) { return gs::sum(nn::attention(t, t, t)); };
      static_cast<void>(gs::value_and_grad(loss, gs::zeros<float, by_head>(mesh, {1, length, 1, 4})));
      return mesh.memory().peak_bytes;
    };
    const std::int64_t shorter = peak_after(256);
    CHECK(peak_after(1024) <= 4 * shorter);
    const auto q = gs::zeros<float, by_head>(mesh, {1, 3, 2, 4});
    const auto k = gs::slice<1>(q, 0, 2);
    CHECK_ERROR(nn::attention(q, k, q), shape, "keys of [1, 2, 2, 4]");
    CHECK_ERROR(nn::attention(q, k, k, {.causal = true}), shape, "each of the 3 queries");
    CHECK_ERROR(nn::attention(q, q, q, {.causal = true, .key_counts = {2}}), shape, "there are 2");
    CHECK_ERROR(nn::attention(q, q, q, {.key_counts = {4}}), shape, "key_counts is 4");
    CHECK_ERROR(nn::attention(q, q, q, {.key_counts = {1, 1}}), shape, "2 key_counts");
    CHECK_ERROR(nn::attention(q, q, q, {.window = 0}), invalid_argument, "window is 0");
    CHECK_ERROR(nn::attention(gs::pad<2>(q, 0, 1), q, q), shape, "must divide");
  });
}

}  // namespace
}  // namespace test
