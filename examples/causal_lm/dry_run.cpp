#include "causal_lm/dry_run.hpp"

#include <algorithm>
#include <bit>

#include "common/memory_check.hpp"

namespace causal_lm {
namespace {

gs::topology machine_of(const Mesh& alone) {
  gs::topology machine = common::device_like_this(alone.space().concurrency());
  machine.memory_bytes = static_cast<double>(alone.memory_limit());
  machine.name = "this machine";
  return machine;
}

/// Experts are split first, since that costs the least traffic, then heads, and then every weight as in FSDP.
nlohmann::ordered_json smallest_mesh(const architecture& a, const char* unit,
                                     const std::function<gs::cost_report(const common::run_flags&)>& predict) {
  constexpr int most_devices = 1024;
  const auto up_to = [](std::int64_t parts, int devices) {
    return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::clamp<std::int64_t>(parts, 1, devices))));
  };
  for (int devices = 1; devices <= most_devices; devices *= 2) {
    common::run_flags tried;
    for (tried.model = 1; tried.model <= up_to(a.key_value_heads, devices); tried.model *= 2) {
      tried.expert = up_to(a.experts, devices / tried.model);
      tried.data = devices / tried.model / tried.expert;
      tried.split_weights = tried.data > 1;
      if (tried.split_weights && tried.model < up_to(a.key_value_heads, devices)) continue;
      if (const gs::cost_report costs = predict(tried); costs.fits()) {
        return {{unit, devices},          {"data", tried.data},   {"split_weights", tried.split_weights},
                {"expert", tried.expert}, {"model", tried.model}, {"peak_bytes", costs.peak_bytes}};
      }
    }
  }
  return nullptr;
}

}  // namespace

nlohmann::ordered_json predict_memory(const Mesh& alone, const options& o,
                                      const std::function<std::int64_t(const Mesh&)>& rehearse) {
  const bool is_here = o.flags.topology.empty();
  const gs::topology machine = is_here ? machine_of(alone) : gs::topology::named(o.flags.topology);
  std::int64_t weights = 0;
  const auto predict = [&](const common::run_flags& flags, const long_splits& splits, int rank) {
    const auto body = [&](const Mesh& mesh) { weights = rehearse(mesh); };
    return gs::dry_run<Mesh>(mesh_sizes(flags, splits, o.recipe.batch), machine, body, {.rank = rank});
  };
  gs::cost_report asked = predict(o.flags, o.splits, 0);
  for (int index = 1; index < o.splits.pipeline; ++index) {
    const gs::cost_report later = predict(o.flags, o.splits, asked.devices / o.splits.pipeline * index);
    asked.peak_bytes = std::max(asked.peak_bytes, later.peak_bytes);
    asked.step.seconds = std::max(asked.step.seconds, later.step.seconds);
  }
  const auto with_one_stage = [&](const common::run_flags& flags) { return predict(flags, {}, 0); };
  const double needed = static_cast<double>(asked.peak_bytes) * (is_here ? asked.devices : 1);
  nlohmann::ordered_json result{
      {"model_type", o.shape.family},
      {"dtype", o.recipe.training.dtype},
      {"weights", weights},
      {"batch", o.recipe.batch},
      {"context", o.recipe.context},
      {"topology", machine.name},
      {"memory_bytes", static_cast<std::int64_t>(machine.memory_bytes)},
      {"mesh", asked.mesh},
      {"devices", asked.devices},
      {"peak_bytes", asked.peak_bytes},
      {"fits", needed <= machine.memory_bytes},
      {"smallest_mesh", smallest_mesh(o.shape, is_here ? "machines" : "devices", with_one_stage)}};
  if (!is_here && o.task == task::train) result["step_seconds"] = asked.step.seconds;
  return result;
}

}  // namespace causal_lm
