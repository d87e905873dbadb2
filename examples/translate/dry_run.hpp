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
  const std::int64_t rows =
      std::max<std::int64_t>(r.batches.batch_tokens / r.max_length / r.batches.groups, 1) * r.batches.groups;
  const prediction predicted = predict_step<Mesh>(
      mesh_sizes(o.flags), o.flags, r.training, {{}, r.training.dropout, r.capacity_factor},
      [&]<class W>(const Mesh& mesh, W /*type*/) { return initial_weights<W>(mesh, r.shape, gs::random::key(0)); },
      [&]<class T>(const auto& w, const Mesh& mesh, const pass& how, T /*type*/) {
        const auto ids = [&](std::int64_t length) {
          return gs::zeros<std::int32_t, gs::spec_of<token_ids>>(mesh, {rows, length});
        };
        return loss_of<T>(w, {ids(r.max_length), ids(r.max_length + 1), r.batches.groups}, r.label_smoothing, how);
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
