// train_lm's model against what PyTorch and Optax gave for the same weights: see fixtures/make_fixtures.py.

#include "support/folders.hpp"
#include "train_lm/model.hpp"

namespace test {
namespace {

using weights = lm::transformer<double>;

constexpr lm::architecture small{.vocabulary = 11, .context = 6, .layers = 2, .heads = 2, .width = 8, .experts = 3};

template <class Tree>
Tree stored(const std::string& prefix, Tree tree) {
  gs::load(fixture("transformer.safetensors"), tree,
           {.allow_unused = true, .rename = [&](const std::string& path) { return prefix + '.' + path; }});
  return tree;
}

template <class W>
numbers all_values(const lm::transformer<W>& tree) {
  numbers all;
  const auto add = [&](const std::string& /*path*/, const auto& weight) {
    for (const double value : values_of(weight)) all.push_back(value);
  };
  gs::tree_for_each(add, tree);
  return all;
}

struct experiment {
  lm::Mesh mesh;

  template <class W = double>
  [[nodiscard]] lm::transformer<W> tree(const std::string& name) const {
    return stored(name, lm::initial_weights<W>(mesh, small, gs::random::key(0)));
  }

  template <class T, class W>
  [[nodiscard]] auto differentiated(const lm::transformer<W>& at, bool remat = false) const {
    const auto text = stored("text", gs::zeros<std::int32_t, gs::spec_of<lm::token_ids>>(mesh, {5, 7}));
    const auto loss = [&](const auto& w) { return lm::loss_of<T>(w, text, {{}, 0, 1, remat}).first; };
    return gs::value_and_grad(loss, at);
  }

  void check_steps(const std::string& name, const gs::detail::optimizer_rule& rule) const {
    weights w = tree("weights");
    gs::optimizer optimizer(rule, w,
                            {.clip_norm = 0.9, .decays = [](const std::string&, int ndim) { return ndim > 1; }});
    for (int step = 0; step < 10; ++step) optimizer.step(w, differentiated<double>(w).gradients);
    CHECK_MESSAGE(distance(all_values(w), all_values(tree(name))) < 1e-9, name);
  }
};

void on_meshes(const std::function<void(const experiment&)>& body) {
  for (const auto& [data, fsdp, expert, model] : {std::array{1, 1, 1, 1}, {2, 1, 1, 1}, {1, 3, 1, 1}, {1, 1, 2, 2}}) {
    if (!in_sweep(data * fsdp * expert * model)) continue;
    gs::run<lm::Mesh>({data, fsdp, expert, model}, [&](const lm::Mesh& mesh) { body({mesh}); });
  }
}

TEST_CASE("a Transformer's loss and gradients match PyTorch's, in double, float and mixed precision") {
  on_meshes([](const experiment& e) {
    const numbers loss = values_of(stored("loss", gs::zeros<double, spec<>>(e.mesh, {})));
    const numbers gradients = all_values(e.tree("gradients"));
    const auto check = [&](const auto& got, double tolerance) {
      CHECK(distance(values_of(got.value), loss) < tolerance);
      CHECK(distance(all_values(got.gradients), gradients) < tolerance);
    };
    check(e.differentiated<double>(e.tree("weights")), 1e-13);
    check(e.differentiated<double>(e.tree("weights"), true), 1e-13);
    check(e.differentiated<float>(e.tree<float>("weights")), 1e-5);
    check(e.differentiated<gs::bfloat16>(e.tree<float>("weights")), 3e-2);
  });
}

TEST_CASE("ten steps of each optimizer match PyTorch's and Optax's") {
  on_meshes([](const experiment& e) {
    const gs::cosine_decay rate{.peak = 0.02, .warmup = 2, .steps = 10, .last = 0.002};
    e.check_steps("torch_sgd", gs::sgd{.learning_rate = 0.05, .momentum = 0.9, .weight_decay = 0.01});
    e.check_steps("torch_adamw", gs::adamw{.learning_rate = 0.01, .beta2 = 0.99, .weight_decay = 0.1});
    e.check_steps("optax_adamw", gs::adamw{.learning_rate = rate, .weight_decay = 0.1});
    e.check_steps("optax_adafactor", gs::adafactor{.learning_rate = rate, .min_size_to_factor = 6});
    e.check_steps("optax_adafactor_momentum", gs::adafactor{.learning_rate = 0.01,
                                                            .min_size_to_factor = 4,
                                                            .scale_by_weight = false,
                                                            .momentum = 0.9,
                                                            .weight_decay = 0.01});
  });
}

}  // namespace
}  // namespace test
