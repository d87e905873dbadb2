#pragma once

#include <cstdint>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>
#include <string>

#include "common/training_loop.hpp"

namespace common {

struct prediction {
  gs::cost_report costs;
  std::int64_t weights = 0;
  bool remat = false;

  /// With a program's own facts, as fields of the JSON and as lines of the table.
  void print(const run_flags& flags, const nlohmann::json& fields, const std::string& lines) const {
    if (flags.json) {
      nlohmann::json object = nlohmann::json::parse(costs.json());
      object.update({{"weights", weights}, {"remat", remat}, {"steps_per_second", 1 / costs.step.seconds}});
      object.update(fields);
      std::cout << object.dump(2) << '\n';
      return;
    }
    std::cout << costs << "\nweights               " << weights << "\nrematerialisation     "
              << (remat ? "of every layer" : "none") << "\nsteps per second      " << std::setprecision(3)
              << 1 / costs.step.seconds << '\n'
              << lines;
  }
};

/// One training step of the weights that `make(mesh, W{})` gives, for `loss_of(weights, mesh, pass, T{})`. Activations
/// are recomputed if they would not fit.
template <class Mesh, class Make, class Loss>
prediction predict_step(const gs::mesh_sizes<Mesh>& sizes, const run_flags& flags, const training_recipe& r, pass how,
                        const Make& make, const Loss& loss_of) {
  prediction result;
  const auto take_step = [&](const Mesh& mesh) {
    r.with_dtype([&]<class T>(T type) {
      auto weights = make(mesh, gs::accumulator_t<T>{});
      gs::optimizer optimizer = optimizer_for(weights, r);
      result.weights = count_of(weights);
      for (std::int64_t i = 0; i < r.accumulate; ++i)
        descend(weights, optimizer, 1, [&](const auto& w) { return loss_of(w, mesh, how, type); });
    });
  };
  how.key = gs::random::key(0);
  for (const bool remat : {flags.remat, true}) {
    how.remat = result.remat = remat;
    result.costs = gs::dry_run<Mesh>(sizes, gs::topology::named(flags.topology), take_step);
    if (remat || result.costs.fits()) break;
  }
  return result;
}

}  // namespace common
