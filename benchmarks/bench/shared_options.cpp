#include "shared_options.hpp"

#include <iostream>

#include "arguments.hpp"
#include "predict.hpp"

namespace bench {

void shared_options::add_to(CLI::App& command) {
  command.add_option("--mesh", mesh, "Axes and their sizes; rest is what mpirun leaves, or 1")->capture_default_str();
  command.add_option("--dtype", type, "The element type")->check(CLI::IsMember(dtype_names))->capture_default_str();
  command.add_option("--repeat", repeats, "Timed steps, after two to warm up")
      ->check(CLI::Range(1, 1000000))
      ->capture_default_str();
  CLI::Option* checks =
      command.add_flag("--check", check, "Compare the result with one rank's, and fail if they differ");
  command.add_flag("--dry-run", dry_run, "Only predict the costs, for a mesh of any size")->excludes(checks);
  command.add_option("--topology", topology,
                     "Predict for tpu-v3, tpu-v4, h100 (a dry run's default) or a file from calibrate");
  CLI::Option* as_json = command.add_flag("--json", json, "Print one JSON object");
  command.add_flag("--csv", csv, "Print a header and its rows")->excludes(as_json);
}

report_format shared_options::format() const {
  if (json) return report_format::json;
  return csv ? report_format::csv : report_format::text;
}

grid shared_options::parsed_mesh() const {
  const char* sizes = gs::detail::run_settings().dry_run_sizes;
  return sizes == nullptr ? parse_mesh(mesh) : resized(parse_mesh(mesh), sizes);
}

bool shared_options::is_dry() const { return dry_run || gs::detail::run_settings().dry_run_sizes != nullptr; }

std::optional<gs::topology> shared_options::named_topology() const {
  const char* name = topology.empty() ? gs::detail::environment("GSHARD_TOPOLOGY") : topology.c_str();
  return name == nullptr ? std::nullopt : std::optional(gs::topology::named(name));
}

void shared_options::run(const std::string& name, const job& work, const grid& ranks) const {
  const std::optional<gs::topology> machine = named_topology();
  if (is_dry()) {
    const auto chosen = gs::detail::number_setting("GSHARD_DRY_RANK", 0, gs::detail::max_ranks);
    const gs::topology modelled = machine.value_or(gs::topology::named("h100"));
    const gs::cost_report report =
        chosen ? predict(work, ranks, modelled, 3, static_cast<int>(*chosen)) : predict_busiest(work, ranks, modelled);
    if (gs::detail::speaks_for_the_job()) write_dry_run(std::cout, format(), report);
    return;
  }
  std::vector<gs::cost_report> predictions;
  for (int rank = 0; machine && rank < sized(ranks).size(); ++rank)
    predictions.push_back(predict(work, ranks, *machine, 3, rank));
  const measurement result = measure(work, ranks, repeats, check);
  if (!gs::detail::speaks_for_the_job()) return;
  write_report(std::cout, format(), name, element(), result, predictions);
  if (result.check && !result.check->passed()) refuse("the result differs from one rank's by ", result.check->error);
}

}  // namespace bench
