// A user's router with weights and noise of its own, after Shazeer's noisy top-k. It trains alike on 1 and 2 ranks,
// and survives a checkpoint. Usage: released_router SCRATCH_FOLDER
#include <cmath>
#include <filesystem>
#include <gshard/gshard.hpp>
#include <iostream>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

namespace gs = gshard;
namespace moe = gs::moe;
using gs::spec, gs::whole;

struct dev : gs::axis<"dev"> {};
using Mesh = gs::mesh<dev>;
constexpr std::int64_t G = 4;
constexpr std::int64_t S = 16;
constexpr std::int64_t M = 8;
constexpr std::int64_t E = 4;
constexpr std::int64_t H = 16;
constexpr unsigned steps = 40;

struct noisy_top2 {
  gs::sharded_tensor<float, Mesh, gs::spec<whole, whole>> w_noise;  // M E
  GSHARD_FIELDS(w_noise)

  template <gs::tensor Logits>
  auto operator()(const Logits& logits, const moe::router_inputs<Logits>& inputs, const gs::tensor auto& x) const {
    auto scores = logits;
    if (inputs.key) {
      const auto noise = gs::random::normal<float, gs::spec_of<Logits>>(logits.mesh(), logits.shape(), *inputs.key);
      scores += noise * gs::softplus(gs::nn::linear(x, w_noise));
    }
    const auto [best, choices] = gs::largest<2>(scores, 2);
    return moe::assign_slots(scores, choices, gs::softmax<2>(best), {.capacity_factor = 2, .padding = inputs.padding});
  }
};

using experts = moe::relu_experts<float, Mesh, dev>;
using layer = moe::layer<float, Mesh, dev, noisy_top2, experts>;

void check(bool ok, const char* claim) {
  if (!ok) throw std::runtime_error(std::string("not true: ") + claim);
}

layer make_layer(const Mesh& mesh, std::uint64_t seed) {
  const auto [kg, ke] = gs::random::split<2>(gs::random::key(seed));
  return {{.w_noise = gs::zeros<float, spec<whole, whole>>(mesh, {M, E})},
          gs::random::normal<float, spec<whole, whole>>(mesh, {M, E}, kg) / 4,
          experts::random(mesh, {.experts = E, .model = M, .hidden = H}, ke)};
}

// The task is to fit |x|.
auto loss_of(const layer& net, std::optional<gs::random::key> noise) {
  const auto x = gs::random::normal<float, spec<dev, whole, whole>>(net.gate.mesh(), {G, S, M}, gs::random::key(99));
  const auto out = net(x, {.key = noise});
  return gs::mean(gs::square(out.y - gs::abs(x))) + 0.01 * out.route.balance_loss();
}

// Trains, saves, and gives the loss at each step, followed by the final one without noise.
std::vector<float> train(int ranks, const std::filesystem::path& folder) {
  std::vector<float> result;
  gs::run<Mesh>({ranks}, [&](const Mesh& mesh) {
    auto net = make_layer(mesh, 1);
    gs::optimizer adam(gs::adamw{.learning_rate = 0.02}, net);
    std::vector<float> losses;
    for (unsigned step = 0; step < steps; ++step) {
      const auto noise = gs::random::fold_in(gs::random::key(2), step);
      const auto [loss, gradients] = gs::value_and_grad([&](const layer& w) { return loss_of(w, noise); }, net);
      adam.step(net, gradients);
      losses.push_back(gs::item(loss));
    }
    losses.push_back(gs::item(loss_of(net, std::nullopt)));
    check(gs::item(gs::global_norm(net.router)) > 0.1, "the router's own weights learn");
    check(gs::item(loss_of(net, gs::random::key(3))) != losses.back(), "a key turns the noise on");
    gs::save(folder, net);

    auto loaded = make_layer(mesh, 5);
    gs::load(folder, loaded);
    check(gs::to_vector(loaded.router.w_noise) == gs::to_vector(net.router.w_noise), "the router's weights reload");
    check(gs::item(loss_of(loaded, gs::random::key(3))) == gs::item(loss_of(net, gs::random::key(3))),
          "the reloaded layer has the same noisy loss");
    if (mesh.rank() == 0) result = losses;
  });
  return result;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: router SCRATCH_FOLDER");
  const std::filesystem::path scratch = argv[1];
  const auto one = train(1, scratch / "one");
  const auto two = train(2, scratch / "two");
  std::cout << "1 rank:  " << one[0] << " -> " << one[steps - 1] << "\n2 ranks: " << two[0] << " -> " << two[steps - 1]
            << '\n';
  check(two[steps - 1] < two[0] / 4, "the loss falls");
  for (unsigned i = 0; i <= steps; ++i)
    check(std::abs(one[i] - two[i]) < 1e-4F * one[i], "2 ranks have 1 rank's losses");

  gs::run<Mesh>({1}, [&](const Mesh& mesh) {
    auto net = make_layer(mesh, 5);
    gs::load(scratch / "two", net);
    check(std::abs(gs::item(loss_of(net, std::nullopt)) - two.back()) < 1e-5, "1 rank loads what 2 ranks saved");
  });
} catch (const std::exception& e) {
  std::cerr << e.what() << '\n';
  return 1;
}
