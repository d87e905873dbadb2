#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/gradients.hpp"

namespace test {
namespace {

namespace nn = gs::nn;
using by_head = spec<a, whole, b, whole>;
using one_head = spec<a, whole, whole, whole>;

numbers by_rows(const dense& in, const std::function<numbers(const numbers&, std::size_t)>& function) {
  numbers all;
  const std::int64_t width = in.shape.back();
  for (auto start = in.values.begin(); start != in.values.end(); start += width) {
    const auto row = static_cast<std::size_t>((start - in.values.begin()) / width);
    for (const double value : function({start, start + width}, row)) all.push_back(value);
  }
  return all;
}

double mean_of(const numbers& row) { return std::reduce(row.begin(), row.end()) / static_cast<double>(row.size()); }

TEST_CASE("layer and RMS norms, over whole and split features") {
  const dense in = smooth({5, 37}, 1, 9, 11);
  const dense scale = smooth({37}, 2);
  const auto naive = [&](bool centred, double epsilon) {
    return by_rows(in, [&](numbers row, std::size_t /*number*/) {
      const double mean = centred ? mean_of(row) : 0;
      double squares = 0;
      for (const double value : row) squares += (value - mean) * (value - mean);
      for (std::size_t i = 0; i < row.size(); ++i)
        row[i] = scale.values[i] * (row[i] - mean) / std::sqrt(squares / 37 + epsilon);
      return row;
    });
  };
  on_planes([&](const plane& mesh) {
    const auto t = tensor_of<double, spec<a, b>>(mesh, in);
    const auto s = tensor_of<double, spec<a>>(mesh, scale);
    CHECK(distance(values_of(nn::layer_norm(t, s)), naive(true, 1e-5)) < 1e-13);
    CHECK(distance(values_of(nn::layer_norm(t, s, s * 2, 0.5) - gs::replicate(s) * 2), naive(true, 0.5)) < 1e-13);
    CHECK(distance(values_of(nn::layer_norm(gs::cast<float>(t), s)), naive(true, 1e-5)) < 1e-5);
    CHECK(distance(values_of(nn::rms_norm(t, s)), naive(false, 1e-6)) < 1e-13);
    CHECK(distance(values_of(nn::rms_norm(gs::cast<gs::bfloat16>(t), s)), naive(false, 1e-6)) < 2.0 / 256);
    CHECK_ERROR(nn::rms_norm(t, gs::slice<0>(s, 0, 3)), shape, "[5, 37]", "[3]");
  });
  check_gradients<spec<a, whole, b>, spec<whole>, spec<a>>(
      "norms", {smooth({3, 2, 5}, 1), smooth({5}, 2), smooth({5}, 3)}, [](const auto& t, const auto& s, const auto& c) {
        return nn::layer_norm(t, s, c) + nn::rms_norm(t, c) * nn::layer_norm(t, s);
      });
}

TEST_CASE("cross-entropy over a split vocabulary, which is never gathered") {
  const dense logits = smooth({5, 301}, 1, 700, 710);
  const std::vector labels{300, -1, 0, 150, 7};
  const numbers expected = by_rows(logits, [&](const numbers& row, std::size_t number) {
    if (labels[number] < 0) return numbers{0};
    double total = 0;
    for (const double value : row) total += std::exp(value - 700);
    const double log_total = 700 + std::log(total);
    const double target = 0.9 * row[static_cast<std::size_t>(labels[number])] + 0.1 * mean_of(row);
    return numbers{log_total - target + 1e-6 * log_total * log_total};
  });
  on_planes([&](const plane& mesh) {
    const auto t = tensor_of<double, spec<a, b>>(mesh, logits);
    const auto truth = gs::from_global<spec<a>>(mesh, {5}, labels);
    const nn::loss_options options{.label_smoothing = 0.1, .z_loss = 1e-6};
    const auto loss = gs::value_and_grad([&](const auto& z) { return nn::cross_entropy(z, truth, options); }, t).value;
    CHECK(mesh.traffic().total().bytes < 301 * 8);
    CHECK(distance(values_of(loss), {mean_of(expected) * 5 / 4}) < 1e-12);
    CHECK(distance(values_of(nn::token_losses(t, truth, options)), expected) < 1e-12);
    CHECK(gs::item(nn::cross_entropy(t, truth * 0 - 1)) == 0);
    CHECK_ERROR(nn::linear(t, t), shape, "nn::linear: x is [5, 301]");
    const auto masked = gs::where(gs::iota<std::int32_t, spec<a, b>, 1>(mesh, {5, 301}) < 2, t * 0, -inf);
    CHECK(distance(values_of(nn::cross_entropy(gs::cast<gs::bfloat16>(masked), truth * 0)), {std::log(2)}) < 1e-6);
    CHECK_ERROR(nn::cross_entropy(t, gs::slice<0>(truth, 0, 4)), shape, "the labels are [4]");
    CHECK_ERROR(nn::cross_entropy(t, truth, {.label_smoothing = 2}), invalid_argument, "label_smoothing");
  });
  check_gradients<spec<a, b>>("token_losses", {smooth({5, 3}, 1)}, [](const auto& t) {
    return nn::token_losses(t, gs::from_global<spec<whole>>(t.mesh(), {5}, std::array{2, -1, 0, 1, 2}),
                            {.label_smoothing = 0.2, .z_loss = 0.1});
  });
}

TEST_CASE("an embedding split by vocabulary and over the data") {
  const auto embedded = [](const on_ab<b, a>& table) {
    return nn::embed(table, gs::from_global<spec<a>>(table.mesh(), {4}, std::array{4, 0, 4, -1}));
  };
  on_planes([&](const plane& mesh) {
    CHECK(values_of(embedded(gs::iota<double, spec<b, a>>(mesh, {5, 2}))) == numbers{8, 9, 0, 1, 8, 9, 0, 0});
  });
  check_gradients<spec<b, a>>("embed", {smooth({5, 3}, 1)}, embedded);
}

TEST_CASE("dropout follows its key on every mesh") {
  on_planes([](const plane& mesh) {
    const gs::random::key key(5);
    const auto t = gs::full<float, spec<a, b>>(mesh, {7, 301}, 3);
    const auto draws = gs::random::uniform<float, spec<whole, whole>>(mesh, {7, 301}, key);
    CHECK(distance(values_of(nn::dropout(t, 0.25, key)), values_of(gs::cast<float>(draws >= 0.25) * 4)) < 1e-7);
    CHECK(values_of(nn::dropout(t, 0.25, std::nullopt)) == values_of(t));
    CHECK(values_of(nn::dropout(t, 1, key)) == values_of(t * 0));
    CHECK_ERROR(nn::dropout(t, -0.1, key), invalid_argument, "from 0 to 1");
  });
}

TEST_CASE("feed-forward blocks, with weights split over the data and the hidden width") {
  const std::array values{smooth({5, 3}, 1), smooth({3, 4}, 2), smooth({3, 4}, 3), smooth({4, 3}, 4)};
  const dense gate_logits = naive_einsum({"tm", "mh"}, "th", {values[0], values[1]});
  const dense hidden = naive_einsum({"tm", "mh"}, "th", {values[0], values[2]});
  const auto naive = [&](double (*activation)(double, double)) {
    dense active = hidden;
    std::ranges::transform(hidden.values, gate_logits.values, active.values.begin(), activation);
    return naive_einsum({"th", "hm"}, "tm", {active, values[3]}).values;
  };
  on_planes([&](const plane& mesh) {
    const auto t = tensor_of<double, spec<a, whole>>(mesh, values[0]);
    const auto gate = tensor_of<double, spec<a, b>>(mesh, values[1]);
    const auto wi = tensor_of<double, spec<a, b>>(mesh, values[2]);
    const auto wo = tensor_of<double, spec<b, a>>(mesh, values[3]);
    CHECK(distance(values_of(nn::relu_block(t, wi, wo)), naive([](double h, double) { return std::max(h, 0.0); })) <
          1e-14);
    CHECK(distance(values_of(nn::gelu_block(t, wi, wo)),
                   naive([](double h, double) { return h * std::erfc(-h / std::numbers::sqrt2) / 2; })) < 1e-14);
    CHECK(distance(values_of(nn::swiglu_block(t, gate, wi, wo)),
                   naive([](double h, double g) { return h * g / (1 + std::exp(-g)); })) < 1e-14);
  });
  check_gradients<spec<a, whole>, spec<a, b>, spec<a, b>, spec<b, a>>(
      "swiglu_block", values, [](const auto&... parts) { return nn::swiglu_block(parts...); });
}

/// Every third key is padding, from the first on, so a causal first query sees nothing.
numbers naive_attention(const dense& q, const dense& k, const dense& v, bool causal, bool padded) {
  numbers all;
  const std::int64_t keys = k.shape[1];
  each_position({q.shape[0], q.shape[1], q.shape[2]}, [&](const position& at) {
    const std::int64_t head = at[2] % k.shape[2];
    numbers sums(static_cast<std::size_t>(v.shape[3]));
    double total = 0;
    for (std::int64_t key = 0; key < (causal ? at[1] + keys - q.shape[1] + 1 : keys); ++key) {
      if (padded && (at[0] * keys + key) % 3 == 0) continue;
      double score = 0;
      for (std::int64_t d = 0; d < q.shape[3]; ++d)
        score += q.values[q.offset({at[0], at[1], at[2], d})] * k.values[k.offset({at[0], key, head, d})];
      const double weight = std::exp(score / std::sqrt(q.shape[3]));
      total += weight;
      for (std::size_t e = 0; e < sums.size(); ++e) sums[e] += weight * v.values[v.offset({at[0], key, head, 0}) + e];
    }
    for (const double sum : sums) all.push_back(total == 0 ? 0 : sum / total);
  });
  return all;
}

template <class Q, class K>
Q attend(const Q& q, const K& k, const K& v, bool causal, bool padded) {
  if (!padded) return nn::attention(q, k, v, {.causal = causal});
  const auto places = gs::iota<std::int32_t, spec<a, whole>>(q.mesh(), {k.shape()[0], k.shape()[1]});
  return nn::attention(q, k, v, {.causal = causal, .padding = places / 3 * 3 == places});
}

template <class T, class Keys>
void check_attention(std::int64_t queries, std::int64_t keys, double tolerance) {
  const std::int64_t heads = std::same_as<Keys, one_head> ? 1 : 3;
  const dense q = smooth({2, queries, 3, 4}, 1);
  const dense k = smooth({2, keys, heads, 4}, 2);
  const dense v = smooth({2, keys, heads, 2}, 3);
  for (const auto& [is_causal, is_padded] : {std::pair{false, false}, {true, false}, {true, true}, {false, true}}) {
    on_planes([&, causal = is_causal, padded = is_padded,
               expected = naive_attention(q, k, v, is_causal, is_padded)](const plane& mesh) {
      dirty_pool(mesh);
      const auto y = attend(tensor_of<T, by_head>(mesh, q), tensor_of<T, Keys>(mesh, k), tensor_of<T, Keys>(mesh, v),
                            causal, padded);
      CHECK(mesh.traffic().total().calls == 0);
      CHECK(distance(values_of(y), expected) < tolerance);
    });
  }
}

TEST_CASE("attention matches a naive one, over one block of queries and several") {
  check_attention<double, by_head>(131, 131, 1e-14);
  check_attention<double, one_head>(3, 20, 1e-14);
  check_attention<float, by_head>(1, 35, 1e-6);
  check_attention<gs::bfloat16, by_head>(19, 19, 3.0 / 256);
}

TEST_CASE("attention's gradients") {
  const auto masked = [](const auto& q, const auto& k, const auto& v) { return attend(q, k, v, true, true); };
  check_gradients<by_head, by_head, by_head>(
      "masked", {smooth({2, 3, 3, 2}, 1), smooth({2, 3, 3, 2}, 2), smooth({2, 3, 3, 1}, 3)}, masked);
  check_gradients<by_head, one_head, one_head>(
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
  });
}

}  // namespace
}  // namespace test
