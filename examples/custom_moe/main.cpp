// Trains a layer with a router and experts of its own to fit sin(x). Given a folder, it saves the layer there.

#include <iostream>

#include "experts.hpp"

namespace gs = gshard;
namespace moe = gs::moe;
using gs::spec, gs::whole, gs::random::normal;
struct dev : gs::axis<"dev"> {};
using Mesh = gs::mesh<dev>;

/// Each token takes its two best experts, with routing weights of a learned sharpness that need not sum to 1.
struct sharpened_router {
  gs::sharded_tensor<float, Mesh, spec<>> sharpness;
  GSHARD_FIELDS(sharpness)

  auto operator()(const auto& logits, const auto& inputs) const {
    const auto best = gs::largest<2>(logits, 2);
    return moe::assign_slots(logits, best.indices, gs::sigmoid(best.values * sharpness), {.padding = inputs.padding});
  }
};

int main(int argc, char** argv) {
  return gs::launch<Mesh>(argc, argv, {2}, [&](const Mesh& mesh) {
    const auto [kx, kg, ke] = gs::random::split<3>(gs::random::key(1));
    const auto drawn =
        moe::swiglu_experts<float, Mesh, dev>::random(mesh, {.experts = 5, .model = 8, .hidden = 32}, ke);
    const auto bias = [&](std::int64_t width) { return gs::zeros<float, spec<dev, whole>>(mesh, {5, width}); };
    moe::layer<float, Mesh, dev, sharpened_router, gpt_oss::experts<float, Mesh, dev>> layer(
        {gs::full<float, spec<>>(mesh, {}, 1)}, normal<float, spec<whole, whole>>(mesh, {8, 5}, kg),
        {{drawn.gate, bias(32)}, {drawn.wi, bias(32)}, {drawn.wo, bias(8)}});
    gs::optimizer optimizer(gs::adamw{.learning_rate = 0.01}, layer);
    for (unsigned step = 0; step <= 300; ++step) {
      const auto x = normal<float, spec<dev, whole, whole>>(mesh, {4, 64, 8}, gs::random::fold_in(kx, step));
      const auto loss_of = [&](const auto& l) {
        const auto out = l(x);
        return std::pair(gs::mean(gs::square(out.y - gs::sin(x))) + 0.01 * out.route.balance_loss(), out);
      };
      const auto [loss, gradients, out] = gs::value_and_grad(loss_of, layer);
      optimizer.step(layer, gradients);
      if (step % 100 != 0) continue;
      const auto report = std::pair(gs::item(loss), moe::statistics_of(out.route, out.traffic));
      if (mesh.rank() == 0) std::cout << "step " << step << ": loss " << report.first << "; " << report.second << '\n';
    }
    if (argc > 1) gs::save(argv[1], layer);
  });
}
