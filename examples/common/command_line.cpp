#include "common/command_line.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

namespace common {

CLI::Validator within(double least, double most) {
  std::ostringstream range;
  range << " is not from " << least << " to " << most;
  return {[least, most, cause = range.str()](const std::string& given) {
            const double value = std::strtod(given.c_str(), nullptr);
            return value >= least && value <= most ? "" : given + cause;
          },
          ""};
}

void add_common_flags(CLI::App& app, training_recipe& r, run_flags& flags) {
  flag_group flag{&app, "Training"};
  flag("--dtype", r.dtype, "bfloat16 keeps float weights and routing")
      ->check(CLI::IsMember({"float", "bfloat16", "double"}));
  flag("--steps", r.steps, "The schedule's length")->check(within(0, many));
  flag("--accumulate", r.accumulate, "Batches in a step")->check(within(1, 1000000));
  flag("--optimizer", r.optimizer, "Gradients are clipped at norm 1")
      ->check(CLI::IsMember({"adamw", "adafactor", "sgd"}));
  flag("--learning-rate", r.learning_rate, "The peak, from which it falls to a tenth")->check(within(0, many));
  flag("--warmup", r.warmup, "Steps to the peak")->check(within(0, many));
  flag("--weight-decay", r.weight_decay, "Of matrices, times the learning rate, or its peak in adafactor")
      ->check(within(0, many));
  flag("--dropout", r.dropout, "After each sublayer")->check(within(0, 0.99));
  flag("--seed", r.seed, "Of all that is random; a resumed run keeps its data order and dropout")
      ->check(within(0, 1e18));
  flag.toggle("--remat", flags.remat, "Save memory by computing each block again in the backward pass");

  flag.heading = "Output";
  flag("--checkpoints", flags.checkpoints, "A folder to save in, and to resume from");
  flag("--save-every", r.save_every.value, "Steps between checkpoints")->check(within(1, many));
  flag("--keep", r.keep.value, "Checkpoints to keep")->check(within(1, many));
  flag("--stop-at", flags.stop_at, "Stop after this step, before the schedule ends")->check(within(0, many));
  flag("--eval-every", flags.eval_every, "Steps between held-out losses; 0 for the end only")->check(within(0, many));
  flag("--log", flags.log, "A CSV file, with a row for each step");
}

void fill_in_saving(training_recipe& r, const std::string& folder) {
  const training_recipe usual;
  const auto is_step = [](const auto& entry) { return entry.path().filename().string().starts_with("step-"); };
  if (r.save_every.value == 0) r.save_every = usual.save_every;
  if (r.keep.value == 0) {
    const bool kept_more =
        std::ranges::count_if(std::filesystem::directory_iterator(folder), is_step) > usual.keep.value;
    r.keep.value = kept_more ? static_cast<std::int64_t>(many) : usual.keep.value;
  }
}

void add_mesh_flags(CLI::App& app, run_flags& flags) {
  const flag_group flag{&app, "Mesh"};
  flag("--data", flags.data, "Ranks that split the batch")
      ->default_str("what mpirun leaves, or 1")
      ->check(within(1, many));
  flag("--expert", flags.expert, "Ranks that split the batch and the experts")->check(within(1, many));
  flag("--model", flags.model, "Ranks that split heads, hidden width and vocabulary")->check(within(1, many));
  flag.toggle("--split-weights", flags.split_weights, "Split weights and optimizer state over the data ranks too");
}

void add_text_flags(CLI::App& app, std::string& path, std::int64_t& batch, run_flags& flags) {
  app.add_option("text", path, "A UTF-8 file. Its last tenth is held out. By default, a story that ships with gshard.");
  flag_group flag{&app, "Training"};
  flag("--batch", batch, "Sequences in a batch, on all ranks together")->check(within(1, 1000000));
  flag.heading = "Output";
  flag("--eval-tokens", flags.eval_tokens, "The most held-out tokens to evaluate")->check(within(1, 1e12));
}

CLI::Option* add_dry_run_flags(CLI::App& app, run_flags& flags, const char* meaning) {
  const flag_group flag{&app, "Dry run"};
  CLI::Option* dry = flag.toggle("--dry-run", flags.dry_run, meaning);
  if (const char* named = std::getenv("GSHARD_TOPOLOGY")) flags.topology = named;  // NOLINT(concurrency-mt-unsafe)
  flag("--topology", flags.topology, "tpu-v3, tpu-v4, h100 or a file")->needs(dry);
  flag.toggle("--json", flags.json, "Print one object")->needs(dry);
  return dry;
}

}  // namespace common
