#include <cmath>

#include "custom_moe/experts.hpp"
#include "support/folders.hpp"
#include "support/gradients.hpp"

namespace test {
namespace {

namespace moe = gs::moe;

template <class Tree>
numbers flat_values(const Tree& tree) {
  numbers all;
  const auto add = [&](const std::string& /*path*/, const auto& weight) {
    for (const double value : values_of(weight)) all.push_back(value);
  };
  gs::tree_for_each(add, tree);
  return all;
}

/// Against what fixtures/make_moe_fixtures.py stored under this name.
template <class Layer>
void check_block_of(const std::string& model, const plane& mesh, const Layer& blank) {
  INFO(model);
  const auto stored = [&](const std::string& name, auto tree) {
    const auto rename = [&](const std::string& path) {
      return model + '.' + (path == "bias" ? "weights" : name) + (path == "tensor" ? "" : '.' + path);
    };
    gs::load(fixture("moe_blocks.safetensors"), tree, {.allow_unused = true, .rename = rename});
    return tree;
  };
  const auto like_x = gs::zeros<double, spec<a, whole, whole>>(mesh, {3, 7, 8});
  const auto loss = [&](const auto& p) {
    const auto y = p.first(p.second).y;
    return std::pair(gs::sum(y * stored("dy", like_x)), y);
  };
  const auto result = gs::value_and_grad(loss, std::pair(stored("weights", blank), stored("x", like_x)));
  CHECK(distance(values_of(result.extra), values_of(stored("y", like_x))) < 1e-5);
  CHECK(distance(values_of(result.gradients.second), values_of(stored("dx", like_x))) < 1e-5);
  CHECK(distance(flat_values(result.gradients.first), flat_values(stored("gradients", blank))) < 1e-5);
}

TEST_CASE("outputs and gradients match Hugging Face's Switch, Mixtral and DeepSeek-V3 blocks") {
  on_planes([](const plane& mesh) {
    using relu = moe::relu_experts<double, plane, a, b>;
    using swiglu = moe::swiglu_experts<double, plane, a, b>;
    using shared = moe::swiglu_experts<double, plane, moe::shared, b>;
    const auto key = gs::random::key(0);
    const auto gate = [&](std::int64_t count) { return gs::zeros<double, spec<whole, whole>>(mesh, {8, count}); };
    check_block_of(
        "switch", mesh,
        moe::layer<double, plane, a, moe::top1, relu>({.capacity = 7}, gate(5), relu::random(mesh, {5, 8, 6}, key)));
    check_block_of(
        "mixtral", mesh,
        moe::layer<double, plane, a, moe::top_k, swiglu>({.k = 3}, gate(5), swiglu::random(mesh, {5, 8, 6}, key)));
    check_block_of("deepseek", mesh,
                   moe::layer<double, plane, a, moe::grouped_sigmoid, swiglu, shared>(
                       {.k = 3, .groups = 4, .kept_groups = 2, .scale = 2.5}, gate(8),
                       swiglu::random(mesh, {8, 8, 6}, key), shared::random(mesh, {2, 8, 6}, key)));
  });
}

struct biased_top3 {
  on_ab<whole> bias;
  GSHARD_FIELDS(bias)

  auto operator()(const auto& logits, const auto& inputs) const { return moe::top_k{.k = 3}(logits + bias, inputs); }
};

TEST_CASE("the experts of examples/custom_moe have the outputs and gradients of Hugging Face's gpt-oss block") {
  on_planes([](const plane& mesh) {
    const auto in =
        moe::biased{gs::zeros<double, spec<a, whole, b>>(mesh, {5, 8, 6}), gs::zeros<double, spec<a, b>>(mesh, {5, 6})};
    const auto out = moe::biased{gs::zeros<double, spec<a, b, whole>>(mesh, {5, 6, 8}),
                                 gs::zeros<double, spec<a, whole>>(mesh, {5, 8})};
    dirty_pool(mesh);
    check_block_of("gpt_oss", mesh,
                   moe::layer<double, plane, a, biased_top3, gpt_oss::experts<double, plane, a, b>>(
                       {gs::zeros<double, spec<whole>>(mesh, {5})}, gs::zeros<double, spec<whole, whole>>(mesh, {8, 5}),
                       {in, in, out}));
  });
}

template <class Router, class T = double>
using line_layer = moe::layer<T, line, x, Router, moe::gelu_experts<T, line, x>>;

/// Six experts on four features.
template <class T = double, class Router>
line_layer<Router, T> small_layer(const line& mesh, const Router& router, std::uint64_t seed = 0) {
  const auto [for_gate, for_experts] = gs::random::split<2>(gs::random::key(seed));
  return {router, gs::random::normal<T, spec<whole, whole>>(mesh, {4, 6}, for_gate),
          moe::gelu_experts<T, line, x>::random(mesh, {6, 4, 5}, for_experts)};
}

template <class T = double>
auto small_input(const line& mesh) {
  return gs::random::normal<T, spec<x, whole, whole>>(mesh, {3, 10, 4}, gs::random::key(7));
}

TEST_CASE("the dense and sparse forms agree for every router with a capacity") {
  on_lines([](const line& mesh) {
    const auto tokens = small_input(mesh);
    const auto padding = gs::iota<std::int32_t, spec<x, whole>, 1>(mesh, {3, 10}) == 4;
    const auto check = [&](const auto& router) {
      dirty_pool(mesh);
      const auto layer = small_layer(mesh, router);
      const auto out = layer(tokens, {.key = gs::random::key(1), .padding = padding});
      const auto in = gs::split<0, x>(gs::einsum<"GSEC,GSM->EGCM">(out.route.dispatch_mask(), tokens));
      const auto hidden = gs::gelu(gs::einsum<"EGCM,EMH->EGCH">(in, layer.experts.wi));
      const auto back = gs::split<0, x>(gs::einsum<"EGCH,EHM->GECM">(hidden, layer.experts.wo));
      CHECK(distance(values_of(out.y), values_of(gs::einsum<"GSEC,GECM->GSM">(out.route.combine_weights(), back))) <
            1e-13);
      CHECK(values_of(gs::slice<1>(out.y, 4, 5)) == numbers(12, 0));
    };
    check(moe::top2{});
    check(moe::top1{});
    check(moe::top_k{.k = 5, .capacity = 7});
    check(moe::expert_choice{.capacity_factor = 3});
    check(moe::grouped_sigmoid{.k = 3, .groups = 3, .kept_groups = 2, .capacity = 4});
  });
}

TEST_CASE("jitter reaches the router only with a key, and the experts never") {
  on_lines([](const line& mesh) {
    using passing = std::identity;
    const auto ones = gs::full<double, spec<x, whole, whole>>(mesh, {3, 200, 1}, 1);
    const moe::layer<double, line, x, moe::top1, passing> layer(
        {.capacity_factor = moe::dropless}, gs::from_global<spec<whole, whole>>(mesh, {1, 2}, numbers{1, 0}), {});
    const auto logits_of = [](const auto& out) { return values_of(gs::log(out.y / (1 - out.y))); };
    CHECK(distance(logits_of(layer(ones)), numbers(600, 1)) < 1e-14);
    const auto noisy = layer(ones, {.key = gs::random::key(1)});
    CHECK(values_of(noisy.y) == values_of(noisy.route.gates()));
    const auto [least, most] = std::ranges::minmax(logits_of(noisy));
    CHECK((least >= 0.99 && least < 0.991 && most > 1.009 && most <= 1.01));
  });
}

TEST_CASE("pitfall: the selection bias of a bfloat16 model moves in small steps") {
  on_lines([](const line& mesh) {
    auto layer = small_layer<gs::bfloat16>(mesh, moe::grouped_sigmoid{});
    const auto bias = [&] { return layer.bias.value.value_or(decltype(layer)::bias_type()); };
    layer.bias.value = bias() + 1;
    const auto loads = gs::from_global<spec<whole>>(mesh, {6}, std::vector<std::int64_t>{0, 2, 2, 2, 2, 4});
    for (int step = 0; step < 10; ++step) layer.update_bias(loads);
    CHECK(distance(values_of(bias()), {1.01, 1, 1, 1, 1, 0.99}) < 1e-6);
  });
}

TEST_CASE("a bfloat16 layer routes by float logits") {
  on_lines([](const line& mesh) {
    const auto layer = small_layer<gs::bfloat16>(mesh, moe::top_k{});
    const auto tokens = small_input<gs::bfloat16>(mesh);
    const auto exact = moe::top_k{}(gs::nn::linear(gs::cast<double>(tokens), layer.gate));
    CHECK(distance(values_of(layer(tokens).route.gates()), values_of(exact.gates())) < 1e-6);
  });
}

TEST_CASE("updating the bias evens out the load") {
  on_line(2, [](const line& mesh) {
    auto layer = small_layer(mesh, moe::grouped_sigmoid{.bias_rate = 0.01});
    const auto tokens = small_input(mesh) + 1;
    const auto busiest = [&] { return gs::item(gs::max<0>(layer(tokens).route.loads())); };
    CHECK(busiest() > 16);
    for (int step = 0; step < 80; ++step) layer.update_bias(layer(tokens).route.loads());
    CHECK(busiest() <= 12);  // of 60 assignments to 6 experts
  });
}

TEST_CASE("a checkpoint holds a layer's weights and bias, and leaves its router's options alone") {
  const scratch_folder folder;
  on_line(2, [&](const line& mesh) {
    auto saved = small_layer(mesh, moe::grouped_sigmoid{.bias_rate = 0.5});
    saved.update_bias(saved(small_input(mesh)).route.loads());
    gs::save(folder / "layer", saved);
    auto loaded = small_layer(mesh, moe::grouped_sigmoid{.bias_rate = 0}, 1);
    gs::load(folder / "layer", loaded);
    CHECK(values_of(loaded(small_input(mesh)).y) == values_of(saved(small_input(mesh)).y));
    CHECK(loaded.router.bias_rate == 0);
  });
}

TEST_CASE("statistics count loads, drops and the bytes that ranks send") {
  on_line(2, [](const line& mesh) {
    const auto tokens = gs::full<double, spec<x, whole, whole>>(mesh, {2, 4, 4}, 0);
    const auto out = small_layer(mesh, moe::top2{.capacity = 3})(tokens);
    const moe::statistics seen = moe::statistics_of(out.route, out.traffic);
    CHECK(seen.loads == std::vector<std::int64_t>{6, 6, 0, 0, 0, 0});
    CHECK((seen.drop_rate == 0.25 && seen.unrouted_rate == 0.25));
    CHECK(distance({seen.entropy}, {std::log(6)}) < 1e-14);
    // Three counts each way, and rank 1's six rows there and back; or, padded, nine rows each way, twice.
    CHECK(seen.bytes_sent == (gs::detail::host_reads_tensors ? 2 * 3 * 8 + 2 * 6 * 32 : 4 * 9 * 32));
    CHECK(text(seen).starts_with("loads 6 6 0 0 0 0; drop rate 0.25;"));
    const auto masked = gs::from_global<spec<x, whole, whole>>(mesh, {1, 1, 3}, numbers{0, -inf, 0});
    CHECK(distance(values_of(moe::top2{}(masked).entropy()), {std::log(2)}) < 1e-14);
  });
}

TEST_CASE("a token with more experts than there are ranks travels once, and a gate that does not fit is named") {
  on_line(2, [](const line& mesh) {
    auto layer = small_layer(mesh, moe::top_k{.k = 6});
    const gs::traffic moved = layer(small_input(mesh)).traffic;
    CHECK(moved[gs::collective::all_to_all].calls == 0);
    CHECK(moved[gs::collective::reduce_scatter].bytes == (mesh.rank() == 0 ? 2 : 1) * 10 * 4 * 8);
    CHECK_ERROR(small_layer(mesh, moe::top1{.jitter = 5})(small_input(mesh)), invalid_argument, "the jitter is 5");
    layer.gate = gs::transpose<1, 0>(layer.gate);
    CHECK_ERROR(layer(small_input(mesh)), shape, "moe::layer: x is [3, 10, 4] and the router matrix is [6, 4]");
  });
}

}  // namespace
}  // namespace test
