#pragma once

#include <algorithm>
#include <cstdint>
#include <sstream>

#include "common/dry_run.hpp"
#include "translate/initial_weights.hpp"
#include "translate/options.hpp"

namespace translate {

/// Sentences are packed into sequences of the longest length, on both sides.
inline void print_dry_run(const options& o) {
  const recipe& r = o.recipe;
  const prediction predicted = predict_step<Mesh>(
      mesh_sizes(o.flags), o.flags, r.training, {{}, r.training.dropout, r.capacity_factor},
      [&]<class W>(const Mesh& mesh, W /*type*/) { return initial_weights<W>(mesh, r.shape, gs::random::key(0)); },
      [&]<class T>(const auto& w, const Mesh& mesh, const pass& how, T /*type*/) {
        return loss_of<T>(w, blank_batch(mesh, r.batches, r.max_length), r.label_smoothing, how);
      });
  const auto& paper = *std::ranges::find(published_models, o.paper, &published_model::name);
  std::ostringstream line;
  line << "in the paper          " << paper.steps_per_second << " steps per second, measured for its " << paper.name
       << " model\n";
  predicted.print(
      o.flags,
      {{"paper", {{"name", paper.name}, {"weights", paper.weights}, {"steps_per_second", paper.steps_per_second}}}},
      line.str());
}

}  // namespace translate
