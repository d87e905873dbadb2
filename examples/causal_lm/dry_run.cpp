#include "causal_lm/dry_run.hpp"

#include <algorithm>

#include "common/memory_check.hpp"

namespace causal_lm {
namespace {

gs::topology this_machine() {
  gs::topology machine;
  gs::run<Mesh>({1, 1, 1, 1, 1}, [&](const Mesh& mesh) {
    machine = common::device_like_this(mesh.space().concurrency());
    machine.memory_bytes = static_cast<double>(mesh.memory_limit());
  });
  machine.name = "this machine";
  return machine;
}

}  // namespace

nlohmann::ordered_json predict_memory(const options& o, const std::function<std::int64_t(const Mesh&)>& rehearse) {
  const gs::topology machine = o.flags.topology.empty() ? this_machine() : gs::topology::named(o.flags.topology);
  std::int64_t weights = 0;
  const auto predict = [&](const common::run_flags& flags) {
    return gs::dry_run<Mesh>(mesh_sizes(flags, o.recipe.batch), machine,
                             [&](const Mesh& mesh) { weights = rehearse(mesh); });
  };
  const gs::cost_report asked = predict(o.flags);

  // Experts are split first, since they cost the least traffic, and heads only where that is not enough.
  nlohmann::ordered_json smallest;
  common::run_flags tried;
  tried.data = 1;
  constexpr int most_devices = 1024;
  for (int devices = 1; devices <= most_devices && smallest.is_null(); devices *= 2) {
    for (tried.model = 1; tried.model <= std::min<std::int64_t>(devices, o.shape.key_value_heads); tried.model *= 2) {
      tried.expert = devices / tried.model;
      if (tried.expert > std::max<std::int64_t>(o.shape.experts, 1)) continue;
      const gs::cost_report costs = predict(tried);
      if (!costs.fits()) continue;
      smallest = {
          {"devices", devices}, {"expert", tried.expert}, {"model", tried.model}, {"peak_bytes", costs.peak_bytes}};
      break;
    }
  }
  return {{"model_type", o.shape.family},
          {"dtype", o.recipe.training.dtype},
          {"weights", weights},
          {"batch", o.recipe.batch},
          {"context", o.recipe.context},
          {"topology", machine.name},
          {"memory_bytes", static_cast<std::int64_t>(machine.memory_bytes)},
          {"mesh", asked.mesh},
          {"devices", asked.devices},
          {"peak_bytes", asked.peak_bytes},
          {"fits", asked.fits()},
          {"smallest_mesh", smallest}};
}

}  // namespace causal_lm
