#include "support/mixed_model.hpp"

#include <memory>

namespace test {
namespace {

struct mixed_weights {
  using experts = gs::moe::relu_experts<double, plane, a, b>;

  gs::sharded_tensor<double, plane, spec<whole, whole, whole, whole>> filters;
  gs::sharded_tensor<double, plane, spec<a, b>> mix;
  gs::sharded_tensor<double, plane, spec<whole>> scale;
  gs::moe::layer<double, plane, a, gs::moe::top2, experts> layer;

  GSHARD_FIELDS(filters, mix, scale, layer)
};

auto mixed_loss(const mixed_weights& w, gs::random::key key) {
  const plane mesh = w.mix.mesh();
  const auto images = gs::random::normal<double, spec<whole, a, b, whole>>(mesh, {9, 19, 18, 2}, key);
  const auto features = gs::nn::max_pool(gs::nn::convolution(images, w.filters, {.padding = 2}), 2);
  const auto rows = gs::reverse<1>(gs::reshape<spec<a, b, whole>>(features, {9, 90, 6}));
  const auto mixed = gs::ring_einsum<"gsc,cm->gsm", spec<a, whole, b>>(rows, w.mix);
  const auto heads = gs::reshape<spec<a, whole, b, whole>>(mixed, {9, 90, 5, 2});
  const auto attended = gs::reshape<spec<a, whole, b>>(gs::nn::attention(heads, heads, heads), mixed.shape());
  const auto tokens = gs::all_gather<b>(gs::nn::rms_norm(attended, w.scale));
  const auto out = w.layer(tokens, {.key = key});
  return gs::mean(gs::square(gs::cumsum<0>(out.y + tokens))) + out.route.balance_loss();
}

}  // namespace

numbers train_mixed_model(const plane& mesh, const mixed_model_options& options) {
  const auto keys = gs::random::split<5>(gs::random::key(1));
  mixed_weights w{gs::random::normal<double, spec<whole, whole, whole, whole>>(mesh, {3, 4, 2, 6}, keys[0]),
                  gs::random::normal<double, spec<a, b>>(mesh, {6, 10}, keys[1]) / 20,
                  gs::full<double, spec<whole>>(mesh, {10}, 1),
                  {options.router, gs::random::normal<double, spec<whole, whole>>(mesh, {10, options.experts}, keys[4]),
                   mixed_weights::experts::random(mesh, {options.experts, 10, 11}, keys[2])}};
  gs::optimizer optimizer(gs::sgd{.learning_rate = 0.01}, w);
  numbers figures;
  double norm = 0;
  for (int step = 0; step < options.steps; ++step) {
    const auto key = gs::random::fold_in(keys[3], static_cast<std::uint64_t>(step));
    const auto found = gs::value_and_grad([&](const mixed_weights& at) { return mixed_loss(at, key); }, w);
    norm = optimizer.step(w, found.gradients).gradient_norm;
    figures.push_back(gs::item(found.value));
  }
  figures.push_back(norm);
  return figures;
}

plane lone_plane() {
  return gs::detail::access::make<plane>(
      std::make_shared<gs::detail::context>(grid_of({1, 1}), 0, gs::detail::engine_setup{}));
}

}  // namespace test
