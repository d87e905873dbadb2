#pragma once

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <nlohmann/json.hpp>

#include "translate/trainer.hpp"

namespace translate {

/// Sentences are packed into sequences of the longest length, on both sides.
template <class T>
void take_dry_steps(const Mesh& mesh, const options& o, std::int64_t& weight_count) {
  const recipe& r = o.recipe;
  const gs::random::key key(0);
  auto weights = initial_weights<gs::accumulator_t<T>>(mesh, r.shape, key);
  gs::optimizer optimizer = optimizer_for(weights, r.training);
  weight_count = count_of(weights);
  const std::int64_t rows =
      std::max<std::int64_t>(r.batches.batch_tokens / r.max_length / r.batches.groups, 1) * r.batches.groups;
  const auto ids = [&](std::int64_t length) {
    return gs::zeros<std::int32_t, gs::spec_of<token_ids>>(mesh, {rows, length});
  };
  for (std::int64_t i = 0; i < r.training.accumulate; ++i) {
    learn_from<T>({ids(r.max_length), ids(r.max_length + 1), r.batches.groups}, 0, weights, optimizer, o, key);
  }
}

/// Like the paper's compiler, it recomputes activations if they would not fit.
inline void print_dry_run(options o) {
  const gs::topology machine = gs::topology::named(o.topology);
  std::int64_t weights = 0;
  const auto predict = [&] {
    return gs::dry_run<Mesh>(o.flags.mesh_sizes(), machine, [&](const Mesh& mesh) {
      o.recipe.training.with_dtype([&]<class T>(T /*type*/) { take_dry_steps<T>(mesh, o, weights); });
    });
  };
  gs::cost_report report = predict();
  if (!report.fits() && !o.flags.remat) {
    o.flags.remat = true;
    report = predict();
  }
  const auto& paper = *std::ranges::find(published_models, o.paper, &published_model::name);
  if (o.json) {
    nlohmann::json object = nlohmann::json::parse(report.json());
    object.update(
        {{"weights", weights},
         {"remat", o.flags.remat},
         {"steps_per_second", 1 / report.step.seconds},
         {"paper", {{"name", paper.name}, {"weights", paper.weights}, {"steps_per_second", paper.steps_per_second}}}});
    std::cout << object.dump(2) << '\n';
    return;
  }
  std::cout << report << "\nweights               " << weights << "\nrematerialisation     "
            << (o.flags.remat ? "of every layer" : "none") << "\nsteps per second      " << std::setprecision(3)
            << 1 / report.step.seconds << "; the paper measured " << paper.steps_per_second << " for its " << paper.name
            << " model\n";
}

}  // namespace translate
