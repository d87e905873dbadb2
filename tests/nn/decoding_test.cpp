// Attention's masks and cache, and the searches, against a plain search that has no cache.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "support/gradients.hpp"
#include "support/mixed_model.hpp"
#include "support/sweeps.hpp"

namespace test {
namespace {

using token_row = std::vector<std::int32_t>;

/// Two attention layers, in which each sequence has a bias of its own.
struct small_decoder {
  using layer = gs::nn::attention_layer<double, plane, b>;
  using hidden = on_ab<a, whole, whole>;
  using caches = std::array<layer::cache_for<hidden>, 2>;
  static constexpr std::int64_t vocabulary = 7;
  static constexpr std::int64_t sequences = 5;

  on_ab<b, whole> table;
  on_ab<whole, whole, whole> biases;
  std::array<layer, 2> layers;

  explicit small_decoder(const plane& mesh)
      : table(gs::random::normal<double, spec<b, whole>>(mesh, {vocabulary, 6}, gs::random::key(1))),
        biases(gs::random::normal<double, spec<whole, whole, whole>>(mesh, {sequences, 1, 6}, gs::random::key(2))),
        layers{layer::random(mesh, {6, 3, 4}, gs::random::key(3)), layer::random(mesh, {6, 3, 4}, gs::random::key(4))} {
  }

  [[nodiscard]] auto logits(const gs::sharded_tensor<std::int32_t, plane, spec<a, whole>>& ids,
                            const on_ab<whole, whole, whole>& bias, const on_ab<whole, whole>& places, caches& kept,
                            const gs::nn::attention_options<layer::heads_for<hidden>>& seen) const {
    hidden h = gs::nn::embed(table, ids) + bias + places;
    for (std::size_t i = 0; i < layers.size(); ++i) {
      layers.at(i).remember(h, kept.at(i));
      h = gs::sin(2 * layers.at(i)(h, kept.at(i), seen) + h);
    }
    return gs::einsum<"btm,vm->btv">(h, table);
  }

  [[nodiscard]] auto stepper() const {
    return [this, kept = caches{}](const gs::nn::decode_step<plane, a>& step) mutable {
      return logits(step.tokens, biases, gs::nn::sinusoidal_positions<double>(table.mesh(), step.position, 1, 6), kept,
                    {.mask = step.mask});
    };
  }

  /// From the whole prefix.
  [[nodiscard]] numbers next_log_probabilities(std::int64_t sequence, token_row prefix) const {
    prefix.insert(prefix.begin(), 1);
    const std::int64_t n = std::ssize(prefix);
    caches none;
    const auto all = logits(gs::from_global<spec<a, whole>>(table.mesh(), {1, n}, prefix),
                            gs::slice<0>(biases, sequence, sequence + 1),
                            gs::nn::sinusoidal_positions<double>(table.mesh(), 0, n, 6), none, {.causal = true});
    return values_of(gs::log_softmax<2>(gs::slice<1>(all, n - 1, n)));
  }
};

/// Ranks every continuation, and never stops before the limit.
std::vector<gs::nn::hypothesis> plain_search(const small_decoder& decoder, std::int64_t sequence, std::int64_t limit,
                                             const gs::nn::decode_options& options) {
  using gs::nn::hypothesis;
  const auto by_score = [](std::vector<hypothesis>& all) {
    std::ranges::sort(all, std::greater{}, &hypothesis::score);
  };
  std::vector<hypothesis> live{{}};
  std::vector<hypothesis> done;
  const auto finish = [&](const token_row& tokens, double score, std::int64_t length) {
    done.push_back({tokens, score * std::pow(6.0 / static_cast<double>(5 + length), options.length_penalty)});
  };
  for (std::int64_t length = 1; length <= limit; ++length) {
    std::vector<hypothesis> longer;
    for (const hypothesis& h : std::exchange(live, {})) {
      for (std::int32_t token = 0; const double next : decoder.next_log_probabilities(sequence, h.tokens)) {
        longer.push_back({h.tokens, h.score + next});
        longer.back().tokens.push_back(token++);
      }
    }
    by_score(longer);
    for (auto h = longer.begin(); h != longer.end() && std::ssize(live) < options.beams; ++h) {
      h->tokens.back() == options.end ? finish({h->tokens.begin(), h->tokens.end() - 1}, h->score, length)
                                      : live.push_back(*h);
    }
  }
  for (const hypothesis& h : live) finish(h.tokens, h.score, limit);
  by_score(done);
  done.resize(std::min(done.size(), static_cast<std::size_t>(options.beams)));
  return done;
}

const std::vector<std::int64_t> search_limits{9, 0, 3, 12, 1};

TEST_CASE("flat beam search gives the hypotheses of a plain one") {
  const small_decoder alone(lone_plane());
  std::size_t ended_early = 0;
  for (const gs::nn::decode_options options : {gs::nn::decode_options{.start = 1, .end = 2, .beams = 1},
                                               {.start = 1, .end = 2, .beams = 3, .length_penalty = 0},
                                               {.start = 1, .end = 4, .beams = 9, .length_penalty = 2}}) {
    std::vector<std::vector<gs::nn::hypothesis>> expected;
    for (std::int64_t i = 0; const std::int64_t limit : search_limits) {
      for (const auto& h : expected.emplace_back(plain_search(alone, i++, limit, options)))
        ended_early += std::ssize(h.tokens) < limit ? 1 : 0;
    }
    on_planes([&](const plane& mesh) {
      const small_decoder decoder(mesh);
      const auto same = [](const auto& p, const auto& q) {
        return p.tokens == q.tokens && std::abs(p.score - q.score) < 1e-10;
      };
      const auto found = gs::nn::beam_search<a>(mesh, search_limits, decoder.stepper(), options);
      for (std::size_t i = 0; i < expected.size(); ++i) CHECK(std::ranges::equal(found.at(i), expected[i], same));
    });
  }
  CHECK(ended_early > 5);
}

TEST_CASE("greedy search with a cache takes the tokens that the whole prefix gives") {
  const small_decoder alone(lone_plane());
  std::vector<token_row> expected;
  for (std::int64_t i = 0; i < small_decoder::sequences; ++i) {
    token_row& tokens = expected.emplace_back();
    while (std::ssize(tokens) < search_limits[static_cast<std::size_t>(i)]) {
      const numbers next = alone.next_log_probabilities(i, tokens);
      const auto best = static_cast<std::int32_t>(std::ranges::max_element(next) - next.begin());
      if (best == 2) break;
      tokens.push_back(best);
    }
  }
  on_planes([&](const plane& mesh) {
    const small_decoder decoder(mesh);
    CHECK(std::ranges::equal(gs::nn::greedy_search<a>(mesh, search_limits, decoder.stepper(), {1, 2}), expected));
    CHECK_ERROR(gs::nn::greedy_search<a>(mesh, search_limits, decoder.stepper(), {}), invalid_argument, ".start");
    CHECK_ERROR(gs::nn::beam_search<a>(mesh, search_limits, decoder.stepper(), {1, 2, 0}), invalid_argument,
                "beams must be at least 1");
  });
}

TEST_CASE("a mask hides keys from single queries, and keys past the count do not exist") {
  using heads = spec<a, whole, b, whole>;
  const auto masked = [](const auto& q, const auto& k, const auto& v) {
    const auto count = gs::iota<std::int32_t, spec<a, whole, whole>>(q.mesh(), {3, q.shape()[1], 4});
    return std::pair(count / 3 * 3 == count,
                     gs::nn::attention(q, k, v, {.mask = count / 3 * 3 == count, .key_count = 4}));
  };
  on_planes([&](const plane& mesh) {
    const auto q = tensor_of<double, heads>(mesh, smooth({3, 131, 2, 2}, 1));
    const auto k = tensor_of<double, heads>(mesh, smooth({3, 4, 2, 2}, 2));
    const auto [mask, y] = masked(q, gs::pad<1>(k, 0, 2, nan), gs::pad<1>(-k, 0, 2, nan));
    const auto scores = gs::where(gs::reshape<spec<a, whole, whole, whole>>(mask, {3, 1, 131, 4}), -inf,
                                  gs::einsum<"bqhd,bkhd->bhqk">(q, k) / std::numbers::sqrt2);
    CHECK(distance(values_of(y), values_of(gs::einsum<"bhqk,bkhd->bqhd">(gs::softmax(scores), -k))) < 1e-14);
    CHECK_ERROR(gs::nn::attention(q, k, k, {.key_count = 5}), shape, "key_count is 5");
    CHECK_ERROR(gs::nn::attention(q, k, k, {.mask = mask, .key_count = 3}), shape,
                "the mask is [3, 131, 4] and not [3, 131, 3]");
  });
  check_gradients<heads, heads, heads>(
      "a mask", {smooth({3, 2, 2, 2}, 1), smooth({3, 5, 2, 2}, 2), smooth({3, 5, 2, 1}, 3)},
      [&](const auto& q, const auto& k, const auto& v) { return masked(q, k, v).second; });
}

TEST_CASE("a cache is written in place until it is full, and survives a bad append") {
  on_line(2, [](const line& mesh) {
    using heads = gs::sharded_tensor<float, line, spec<x, whole, whole, whole>>;
    const auto filled = [&](std::int64_t rows, float value) {
      return gs::full<float, gs::spec_of<heads>>(mesh, {rows, 1, 1, 1}, value);
    };
    gs::nn::kv_cache<heads> cache;
    for (const float value : {1.F, 2.F, 3.F}) cache.append(filled(2, value), filled(2, -value));
    const float* memory = cache.keys().local().data();
    CHECK_ERROR(cache.append(filled(3, 0), filled(3, 0)), shape, "nn::kv_cache");
    cache.append(filled(2, 4), filled(2, -4));
    CHECK((cache.length() == 4 && cache.keys().local().data() == memory));
    CHECK(local_values(cache.values()) == numbers{-1, -2, -3, -4});
  });
}

TEST_CASE("sinusoidal positions, and text from rank 0") {
  on_lines([](const line& mesh) {
    CHECK(distance(values_of(gs::nn::sinusoidal_positions<double>(mesh, 3, 1, 4)),
                   {std::sin(3), std::sin(0.03), std::cos(3), std::cos(0.03)}) < 1e-14);
    const std::string bytes("nine\0\xFF\xFF\xFF!", 9);
    CHECK(mesh.broadcast(mesh.rank() == 0 ? bytes : "something longer than that") == bytes);
    CHECK(mesh.broadcast("").empty());
  });
}

}  // namespace
}  // namespace test
