// palm's model against what PyTorch gave for the same weights: see fixtures/make_palm_fixture.py.

#include "palm/model.hpp"
#include "support/folders.hpp"

namespace test {
namespace {

struct palm_case {
  palm::transformer<double> weights;
  palm::transformer<double> gradients;
  palm::token_ids text;
  palm::tensor<double> loss;
  palm::tensor<double, whole, whole, whole> logits;

  GSHARD_FIELDS(weights, gradients, text, loss, logits)
};

void on_palm_meshes(const std::function<void(const palm_case&)>& body) {
  const auto load_case = [&](const palm::Mesh& mesh) {
    const auto blank = palm::initial_weights<double>(mesh, {11, 2, 6, 3, 4}, gs::random::key(0));
    palm_case given{blank, blank, gs::zeros<std::int32_t, gs::spec_of<palm::token_ids>>(mesh, {5, 8}),
                    gs::zeros<double, spec<>>(mesh, {}),
                    gs::zeros<double, spec<whole, whole, whole>>(mesh, {5, 8, 11})};
    gs::load(fixture("palm.safetensors"), given);
    body(given);
  };
  for (const auto& [pods, rows, columns] : {std::array{1, 1, 1}, {2, 1, 1}, {1, 3, 1}, {1, 2, 2}, {2, 2, 2}}) {
    if (in_sweep(pods * rows * columns)) gs::run<palm::Mesh>({pods, rows, columns}, load_case);
  }
}

TEST_CASE("PaLM's logits, loss and gradients are PyTorch's") {
  on_palm_meshes([](const palm_case& given) {
    CHECK(distance(values_of(palm::forward<double>(given.weights, given.text, {})), values_of(given.logits)) < 1e-12);
    for (const bool remat : {false, true}) {
      const auto loss = [&](const auto& w) {
        return palm::loss_of<double>(w, given.text, {.key = gs::random::key(0), .remat = remat}).first;
      };
      const auto found = gs::value_and_grad(loss, given.weights);
      CHECK(distance(values_of(found.value), values_of(given.loss)) < 1e-12);
      const auto compare = [](const std::string& path, const auto& got, const auto& expected) {
        CHECK_MESSAGE(distance(values_of(got), values_of(expected)) < 1e-12, path);
      };
      gs::tree_for_each(compare, found.gradients, given.gradients);
    }
  });
}

TEST_CASE("PaLM's cached decoding gives the logits of the whole sequence") {
  on_palm_meshes([](const palm_case& given) {
    palm::decoder<double> next(given.weights);
    for (const std::int64_t stop : {3, 4, 5, 7, 8}) {
      const auto logits = next(gs::slice<1>(given.text, next.length(), stop));
      CHECK(distance(values_of(logits), values_of(gs::slice<1>(given.logits, stop - 1, stop))) < 1e-12);
    }
  });
}

}  // namespace
}  // namespace test
