// Sampling, the cache, and generating from prompts.

#include <algorithm>
#include <cmath>
#include <set>

#include "support/gradients.hpp"

namespace test {
namespace {

namespace nn = gs::nn;
using token_lists = std::vector<std::vector<std::int32_t>>;

TEST_CASE("top-k and top-p draw from what they keep, in its own proportions, and alike on every mesh") {
  constexpr std::int64_t draws = 600;
  numbers shares(19, 0.01);  // those below come to 0.85
  for (const auto& [token, share] : {std::pair{17U, 0.4}, {2U, 0.25}, {9U, 0.1}, {18U, 0.1}}) shares[token] = share;
  const auto drawn = [&](const plane& mesh, const nn::sampling& how) {
    const auto row = gs::log(gs::cast<float>(gs::from_global<spec<b>>(mesh, {19}, shares))) + 50;
    return values_of(nn::sample(gs::zeros<float, spec<a, b>>(mesh, {draws, 19}) + row, how, gs::random::key(1)));
  };
  const std::vector<std::pair<nn::sampling, std::set<double>>> cases{{{.top_k = 2}, {17, 2}},
                                                                     {{.top_k = 3}, {17, 2, 9, 18}},
                                                                     {{.top_p = 0}, {17}},
                                                                     {{.top_p = 0.64}, {17, 2}},
                                                                     {{.top_p = 0.66}, {17, 2, 9, 18}},
                                                                     {{.top_k = 2, .top_p = 0.6}, {17}},
                                                                     {{.temperature = 0.5, .top_p = 0.6}, {17}}};
  on_planes([&](const plane& mesh) {
    for (const auto& [how, kept] : cases) {
      const numbers tokens = drawn(mesh, how);
      CHECK(std::set(tokens.begin(), tokens.end()) == kept);
    }
    const numbers two = drawn(mesh, {.top_k = 2});
    CHECK(std::abs(static_cast<double>(std::ranges::count(two, 17)) / draws - 0.4 / 0.65) < 0.06);
    CHECK(drawn(mesh, {.top_k = 100}) == drawn(mesh, {}));
    CHECK_ERROR(drawn(mesh, {.top_p = 1.5}), invalid_argument, "top_p is 1.5");
  });
}

TEST_CASE("a cache can be reserved, cut back, and written at each sequence's own end") {
  on_planes([](const plane& mesh) {
    using heads = on_ab<a, whole, b, whole>;
    const auto counting = [&](std::int64_t length, double first) {
      return gs::iota<double, gs::spec_of<heads>>(mesh, {2, length, 1, 1}) + first;
    };
    nn::kv_cache<heads> cache;
    cache.reserve(5);
    cache.append(counting(3, 1), counting(3, -6));
    const auto address = [&] { return gs::detail::access::get("test", cache.keys()).storage.get(); };
    const std::byte* first = address();
    cache.truncate({1, 7});
    cache.append(counting(2, 10), counting(2, 20));
    CHECK(cache.lengths() == position{3, 5});
    CHECK(values_of(cache.keys()) == numbers{1, 10, 11, 0, 0, 4, 5, 6, 12, 13});
    CHECK(address() == first);
    cache.append(counting(1, 30), counting(1, 40));
    cache.truncate(4);
    CHECK(cache.length() == 4);
    CHECK(values_of(gs::slice<1>(cache.values(), 0, 4)) == numbers{-6, 20, 21, 40, -3, -2, -1, 22});
    CHECK_ERROR(cache.truncate(position{1}), shape, "2 sequences");
    CHECK_ERROR(cache.truncate(-1), invalid_argument, "negative");
  });
}

/// One layer of grouped attention, over embeddings that carry their positions.
struct tiny_decoder {
  using layer_type = nn::attention_layer<double, plane, b>;
  using rows = on_ab<a, whole, whole>;

  on_ab<b, whole> table;
  layer_type layer;
  layer_type::cache_for<rows> cache;

  explicit tiny_decoder(const plane& mesh)
      : table(tensor_of<double, spec<b, whole>>(mesh, smooth({11, 6}, 1))),
        layer(layer_type::random(mesh, {6, 4, 2, 2}, gs::random::key(2))) {}

  on_ab<a, whole, b> operator()(const nn::generate_step<plane, a>& now) {
    const auto [count, length] = now.tokens.shape();
    const rows in = nn::embed(table, now.tokens) *
                    gs::reshape<gs::spec_of<rows>>(gs::cos(gs::cast<double>(now.positions)) * 3, {count, length, 1});
    cache.truncate(now.lengths);
    layer.remember(in, cache);
    return gs::einsum<"BTM,VM->BTV">(gs::slice<1>(layer(in, cache, {.causal = true}), length - 1, length), table);
  }
};

TEST_CASE("a batch of prompts gets what each would alone, with the whole sequence read again for each token") {
  const token_lists prompts{{3, 1, 4, 1, 5, 9, 2}, {6}, {5, 3, 5}};
  on_planes([&](const plane& mesh) {
    token_lists expected;
    for (std::vector<std::int32_t> all : prompts) {
      for (int i = 0; i < 4; ++i)
        all.push_back(nn::generate<a>(mesh, {all}, tiny_decoder(mesh), {.max_tokens = 1})[0][0]);
      expected.emplace_back(all.end() - 4, all.end());
    }
    token_lists streamed(3);
    nn::generate_options how{.max_tokens = 4, .chunk = 4};
    how.on_token = [&](std::size_t sequence, std::int32_t token) { streamed[sequence].push_back(token); };
    CHECK(nn::generate<a>(mesh, prompts, tiny_decoder(mesh), how) == expected);
    CHECK(streamed == expected);
    how.ends = {expected[1][1]};
    how.max_length = 9;
    expected[0].resize(2);
    for (auto& answer : expected) answer.erase(std::ranges::find(answer, how.ends[0]), answer.end());
    CHECK(nn::generate<a>(mesh, prompts, tiny_decoder(mesh), how) == expected);
    CHECK_ERROR(nn::generate<a>(mesh, {{1}, {}}, tiny_decoder(mesh)), invalid_argument, "prompt 1 is empty");
    CHECK_ERROR(nn::generate<a>(mesh, prompts, tiny_decoder(mesh), {.max_length = 6}), invalid_argument, "7 tokens");
  });
}

}  // namespace
}  // namespace test
