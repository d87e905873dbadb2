// Times what a user writes beside what is built in. The two take turns, and each row has their median times.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <string>
#include <vector>

#include "custom_moe/experts.hpp"

namespace {

namespace gs = gshard;
namespace moe = gs::moe;
using gs::spec, gs::whole;
struct dev : gs::axis<"dev"> {};
using Mesh = gs::mesh<dev>;

void compare(const Mesh& mesh, const std::string& name, const std::function<void()>& own,
             const std::function<void()>& built_in) {
  constexpr std::size_t rounds = 15;
  std::array<std::vector<double>, 2> times;
  for (std::size_t turn = 0; turn < 2 * (rounds + 1); ++turn) {
    const auto start = std::chrono::steady_clock::now();
    turn % 2 == 0 ? own() : built_in();
    mesh.fence();
    const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
    if (turn >= 2) times.at(turn % 2).push_back(taken.count());
  }
  for (std::vector<double>& each : times) std::ranges::sort(each);
  const double mine = times[0][rounds / 2];
  const double theirs = times[1][rounds / 2];
  if (mesh.rank() == 0) std::printf("| %s | %.1f | %.1f | %.2f |\n", name.c_str(), mine, theirs, mine / theirs);
}

template <class T>
void compare_layers(const Mesh& mesh, const std::string& type, std::int64_t tokens, const moe::expert_sizes& sizes) {
  using swiglu = moe::swiglu_experts<T, Mesh, dev>;
  const auto keys = gs::random::split<3>(gs::random::key(0));
  const auto x = gs::random::normal<T, spec<dev, whole, whole>>(mesh, {4, tokens / 4, sizes.model}, keys[0]);
  const auto gate = gs::random::normal<T, spec<whole, whole>>(mesh, {sizes.model, sizes.experts}, keys[1]) / 32;
  const swiglu drawn = swiglu::random(mesh, sizes, keys[2]);
  const auto bias = [&](std::int64_t width) {
    return gs::full<T, spec<dev, whole>>(mesh, {sizes.experts, width}, 0.1);
  };
  const moe::layer<T, Mesh, dev, moe::top_k, swiglu> built_in({.k = 4}, gate, drawn);
  const moe::layer<T, Mesh, dev, moe::top_k, gpt_oss::experts<T, Mesh, dev>> own(
      {.k = 4}, gate,
      {{drawn.gate, bias(sizes.hidden)}, {drawn.wi, bias(sizes.hidden)}, {drawn.wo, bias(sizes.model)}});
  const auto train = [&](const auto& layer) {
    const auto loss = [](const auto& p) { return gs::mean(gs::square(p.first(p.second).y)); };
    static_cast<void>(gs::value_and_grad(loss, std::pair(layer, x)));
  };
  const std::string name =
      "Layer, " + type + ", " + std::to_string(tokens) + " tokens, H = " + std::to_string(sizes.hidden);
  compare(mesh, name + ", forward", [&] { static_cast<void>(own(x)); }, [&] { static_cast<void>(built_in(x)); });
  compare(mesh, name + ", training", [&] { train(own); }, [&] { train(built_in); });
}

void compare_activations(const Mesh& mesh) {
  const auto x = gs::random::normal<float, spec<dev, whole>>(mesh, {4096, 4096}, gs::random::key(0)) * 4;
  const auto fused = [](const auto& p) { return gs::elementwise(gpt_oss::clamped_swiglu{}, p.first, p.second); };
  const auto in_steps = [](const auto& p) { return gpt_oss::clamped_swiglu{}(p.first, p.second); };
  const std::pair inputs(x, x + 1);
  const auto train = [&](const auto& f) { static_cast<void>(gs::vjp(f, inputs).second(x)); };
  compare(mesh, "Activation, forward", [&] { fused(inputs); }, [&] { in_steps(inputs); });
  compare(mesh, "Activation, with gradients", [&] { train(fused); }, [&] { train(in_steps); });
}

}  // namespace

int main(int argc, char** argv) {
  return gs::launch<Mesh>(argc, argv, {gs::rest}, [](const Mesh& mesh) {
    if (mesh.rank() == 0) std::puts("| Case | Own, ms | Built in, ms | Ratio |\n|---|--:|--:|--:|");
    compare_layers<float>(mesh, "float", 2048, {16, 1024, 1024});
    compare_layers<float>(mesh, "float", 4096, {32, 256, 256});
    compare_layers<float>(mesh, "float", 16, {32, 1024, 1024});
    compare_layers<gs::bfloat16>(mesh, "bfloat16", 2048, {16, 1024, 1024});
    compare_activations(mesh);
  });
}
