// Frozen weights, and LoRA.

#include <array>

#include "support/folders.hpp"
#include "support/gradients.hpp"

namespace test {
namespace {

namespace nn = gs::nn;

struct two_layers {
  on_ab<whole, b> first;
  on_ab<b, whole> second;

  GSHARD_FIELDS(first, second)

  static two_layers on(const plane& mesh) {
    return {tensor_of<double, spec<whole, b>>(mesh, smooth({64, 48}, 1)),
            tensor_of<double, spec<b, whole>>(mesh, smooth({48, 2}, 2))};
  }

  [[nodiscard]] auto differentiated() const {
    const auto in = tensor_of<double, spec<a, whole>>(first.mesh(), smooth({4, 64}, 3));
    return gs::value_and_grad([&](const two_layers& w) { return gs::sum(nn::gelu_block(in, w.first, w.second)); },
                              *this);
  }
};

TEST_CASE("a frozen weight costs no gradient, no product and no state") {
  on_plane(1, 1, [](const plane& mesh) {
    two_layers w = two_layers::on(mesh);
    gs::freeze(w, [](const std::string& path) { return path == "first"; });
    const std::int64_t before = mesh.memory().bytes_in_use;
    gs::optimizer adam(gs::adamw{}, w);
    const two_layers gradients = w.differentiated().gradients;
    CHECK(mesh.flops() == 2 * 4 * (64 * 48 + 2 * 48 * 2));
    adam.step(w, gradients);
    CHECK(mesh.memory().peak_bytes - before < w.first.size() * 8 / 2);
    CHECK_ERROR(gs::sum(gradients.first), invalid_argument, "gradient of a frozen weight");
    gs::freeze(w, [](const std::string& /*path*/) { return false; });
    CHECK_ERROR(adam.step(w, gradients), shape, "made for 1 weights");
  });
}

TEST_CASE("the rest of a tree trains as before, and the mark lasts through maps and checkpoints") {
  const scratch_folder folder;
  on_planes([&](const plane& mesh) {
    two_layers w = two_layers::on(mesh);
    const two_layers all = w.differentiated().gradients;
    gs::freeze(w.second);
    const two_layers doubled = gs::tree_map([](const auto& g) { return g * 2; }, w.differentiated().gradients);
    CHECK(values_of(doubled.first) == values_of(all.first * 2));
    CHECK(gs::item(gs::global_norm(doubled)) == gs::item(gs::global_norm(doubled.first)));
    const numbers kept = values_of(w.second);
    w = gs::tree_map([](const auto& weight, const auto& g) { return weight - g; }, w, doubled);
    w = gs::tree_map([](const auto& weight) { return weight * 1; }, w);
    gs::save(folder / "all", w);
    gs::load(folder / "all", w);
    CHECK((gs::is_frozen(w.second) && !gs::is_frozen(w.first) && !gs::is_frozen(w.second * 1)));
    for (const auto& same : {gs::cast<double>(w.second), gs::stop_gradient(w.second), nn::dropout(w.second, 0.5, {})})
      CHECK(!gs::is_frozen(same));
    CHECK(gs::item(gs::global_norm(w.second)) == gs::item(gs::global_norm(w.second * 1)));
    gs::without_frozen<two_layers> part{w};
    gs::save(folder / "part", part);
    CHECK(gs::stored_shapes(folder / "part").size() == 1);
    part.value.first = part.value.first * 0;
    gs::load(folder / "part", part);
    CHECK(values_of(part.value.first) == values_of(w.first));
    CHECK(values_of(part.value.second) == kept);
  });
}

template <class W>
nn::adaptable<W> with_trained_adapter(const W& weight, std::uint64_t seed) {
  nn::adaptable<W> w{weight};
  w.adapt({.rank = 2, .alpha = 3}, gs::random::key(seed));
  auto& factor = w.lora.value().b;  // NOLINT(bugprone-unchecked-optional-access): it has just been added
  factor = gs::random::normal<double, gs::spec_of<decltype(factor)>>(weight.mesh(), factor.shape(), gs::random::key(7));
  return w;
}

/// block(gate, wi, wo) must give the value, and the adapters' gradients, that it gives for the merged weights.
template <class Wi, class Wo, class Block>
void check_against_merged(const Wi& wi, const Wo& wo, const Block& block) {
  const std::tuple weights{with_trained_adapter(wi, 1), with_trained_adapter(gs::cos(wi), 2),
                           with_trained_adapter(wo, 3)};
  const auto results_of = [&](bool merges) {
    const auto loss = [&](auto own) {
      if (merges) std::apply([](auto&... each) { (each.merge(), ...); }, own);
      return gs::sum(gs::sin(std::apply(block, own)));
    };
    const auto [value, gradients] = gs::value_and_grad(loss, weights);
    numbers all = values_of(value);
    gs::tree_for_each(
        [&](const std::string& /*path*/, const auto& g) {
          for (const double each : values_of(g)) all.push_back(each);
        },
        gradients);
    return all;
  };
  const numbers adapted = results_of(false);
  CHECK(std::ssize(adapted) == 1 + wi.size() / 20 * 3 * (4 + 5) * 2);
  CHECK(distance(adapted, results_of(true)) < 1e-12);
}

TEST_CASE("an adapter starts at nothing, is split like its weight, and merges as weight + alpha / rank · a·b") {
  const dense values = smooth({4, 5}, 1);
  on_planes([&](const plane& mesh) {
    const auto weight = tensor_of<double, spec<a, b>>(mesh, values);
    nn::adaptable<on_ab<a, b>> w{weight};
    w.adapt({.rank = 3}, gs::random::key(0));
    CHECK(gs::is_frozen(w.weight));
    w.merge();
    CHECK((values_of(w.weight) == values.values && !gs::is_frozen(w.weight) && !w.lora));
    CHECK_ERROR(w.adapt({.rank = 0}, gs::random::key(0)), invalid_argument, "rank");
    w = with_trained_adapter(weight, 1);
    const auto factors = w.lora.value_or(nn::lora_factors<on_ab<a, b>>{});
    static_assert(has_spec<decltype(factors.a), spec<a, whole>> && has_spec<decltype(factors.b), spec<whole, b>>);
    dense expected = naive_einsum({"kr", "rn"}, "kn", {{{4, 2}, values_of(factors.a)}, {{2, 5}, values_of(factors.b)}});
    for (std::size_t i = 0; i < 20; ++i) expected.values[i] = values.values[i] + 1.5 * expected.values[i];
    w.merge();
    CHECK(distance(values_of(w.weight), expected.values) < 1e-14);
  });
}

TEST_CASE("adapted blocks and experts are those of the merged weights") {
  on_planes([](const plane& mesh) {
    const auto in = tensor_of<double, spec<a, whole, whole>>(mesh, smooth({3, 4, 4}, 1));
    check_against_merged(tensor_of<double, spec<a, b>>(mesh, smooth({4, 5}, 2)),
                         tensor_of<double, spec<b, a>>(mesh, smooth({5, 4}, 3)),
                         [&](const auto&... weights) { return nn::swiglu_block(in, weights...); });
    const auto route = gs::moe::top_k{}(gs::slice<2>(in, 0, 3));
    check_against_merged(tensor_of<double, spec<a, whole, b>>(mesh, smooth({3, 4, 5}, 2)),
                         tensor_of<double, spec<a, b, whole>>(mesh, smooth({3, 5, 4}, 3)), [&](const auto&... weights) {
                           auto rows = gs::moe::swiglu_block(gs::moe::dispatch<a>(in, route), weights...);
                           return gs::all_reduce<b>(gs::moe::combine(std::move(rows), route));
                         });
  });
}

}  // namespace
}  // namespace test
