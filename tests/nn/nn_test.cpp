#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/gradients.hpp"

namespace test {
namespace {

namespace nn = gs::nn;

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

}  // namespace
}  // namespace test
