#include "train_lm/options.hpp"

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <iostream>
#include <sstream>
#include <stdexcept>

namespace lm {
namespace {

constexpr const char* examples = R"(Examples:
  train_lm
  train_lm book.txt --checkpoints run --steps 5000 --expert 2 --experts 8
  train_lm --checkpoints run                                    # resumes
  train_lm --checkpoints run --stop-at 0 --prompt "Once"        # only samples
  mpirun -n 4 train_lm book.txt --model 2 --split-weights       # data=2, model=2
)";

template <class T>
std::string printed(const T& value) {
  std::ostringstream out;
  out << value;
  return out.str();
}

/// Unlike CLI::Range, it refuses NaN.
CLI::Validator within(double least, double most) {
  const std::string range = "from " + printed(least) + " to " + printed(most);
  return {[=](const std::string& given) {
            const double value = std::strtod(given.c_str(), nullptr);
            return value >= least && value <= most ? "" : given + " is not " + range;
          },
          ""};
}

void add_flags(CLI::App& app, options& o) {
  constexpr double many = 1e9;
  std::string group;
  const auto flag = [&](const char* name, auto& value, const char* meaning) {
    return app.add_option(name, value, meaning)->capture_default_str()->take_last()->group(group);
  };
  recipe& r = o.run;
  app.add_option("text", r.text,
                 "A UTF-8 file. Its last tenth is held out. By default, a story that ships with gshard.");

  group = "Model";
  flag("--layers", r.shape.layers, "Transformer blocks")->check(within(1, 1000));
  flag("--heads", r.shape.heads, "Attention heads")->check(within(1, 1000));
  flag("--width", r.shape.width, "A multiple of the heads")->check(within(1, 100000));
  flag("--context", r.shape.context, "Characters in a sequence")->check(within(1, 1000000));
  flag("--experts", r.shape.experts, "In every second block; 0 for a dense model")->check(within(0, 100000));
  flag("--capacity-factor", r.shape.capacity_factor, "An expert's slots in training, over an even share")
      ->check(within(0.01, many));
  flag("--dtype", r.dtype, "bfloat16 keeps float weights and routing")
      ->check(CLI::IsMember({"float", "bfloat16", "double"}));

  group = "Training";
  flag("--steps", r.steps, "The schedule's length")->check(within(0, many));
  flag("--batch", r.batch, "Sequences in a batch, on all ranks together")->check(within(1, 1000000));
  flag("--accumulate", r.accumulate, "Batches in a step")->check(within(1, 1000000));
  flag("--optimizer", r.optimizer, "Gradients are clipped at norm 1")
      ->check(CLI::IsMember({"adamw", "adafactor", "sgd"}));
  flag("--learning-rate", r.learning_rate, "The peak, from which it falls to a tenth")->check(within(0, many));
  flag("--warmup", r.warmup, "Steps to the peak")->check(within(0, many));
  flag("--weight-decay", r.weight_decay, "Of matrices, times the learning rate")->check(within(0, many));
  flag("--dropout", r.dropout, "After each sublayer")->check(within(0, 0.99));
  flag("--seed", r.seed, "Of the weights, data order and samples; on resuming, of the samples")->check(within(0, 1e18));
  app.add_flag("--remat", o.remat, "Save memory by computing each block again in the backward pass")->group(group);

  group = "Mesh";
  flag("--data", o.data, "Ranks that split the batch")->default_str("what mpirun leaves, or 1")->check(within(1, many));
  flag("--expert", o.expert, "Ranks that split the batch and the experts")->check(within(1, many));
  flag("--model", o.model, "Ranks that split heads, hidden width and vocabulary")->check(within(1, many));
  app.add_flag("--split-weights", o.split_weights, "Split weights and optimizer state over the data ranks too")
      ->group(group);

  group = "Output";
  flag("--checkpoints", o.checkpoints, "A folder to save in, and to resume from");
  flag("--save-every", o.save_every, "Steps between checkpoints")->check(within(1, many));
  flag("--keep", o.keep, "Checkpoints to keep")->check(within(1, many));
  flag("--stop-at", o.stop_at, "Stop after this step, before the schedule ends")->check(within(0, many));
  flag("--eval-every", o.eval_every, "Steps between held-out losses; 0 for the end only")->check(within(0, many));
  flag("--log", o.log, "A CSV file, with a row for each step");
  flag("--sample", o.sample, "Characters to write at the end")->check(within(0, many));
  flag("--prompt", o.prompt, "What the sample starts with");
  flag("--temperature", o.temperature, "0 always takes the likeliest character")->check(within(0, many));
}

bool parse_into(options& o, int argc, char** argv) {
  CLI::App app("Trains a mixture-of-experts language model on the characters of a text file.", "train_lm");
  add_flags(app, o);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success&) {
    std::cout << app.help() << '\n' << examples;
    return false;
  }
  return true;
}

void check_resumable(const recipe& saved, const recipe& now, const std::string& folder) {
  const auto keep = [&](const char* flag, const auto& was, const auto& is) {
    if (was == is) return;
    throw std::runtime_error(folder + " was trained with " + flag + ' ' + printed(was) +
                             "; leave that flag out to resume, or choose another folder");
  };
  keep("--layers", saved.shape.layers, now.shape.layers);
  keep("--heads", saved.shape.heads, now.shape.heads);
  keep("--width", saved.shape.width, now.shape.width);
  keep("--context", saved.shape.context, now.shape.context);
  keep("--experts", saved.shape.experts, now.shape.experts);
  keep("--optimizer", saved.optimizer, now.optimizer);
  keep("--accumulate", saved.accumulate, now.accumulate);
}

}  // namespace

std::optional<options> parse_options(int argc, char** argv) {
  options o;
  if (!parse_into(o, argc, argv)) return std::nullopt;
  if (std::filesystem::is_directory(o.checkpoints)) o.resume_from = gs::checkpoint_series(o.checkpoints).latest();
  if (o.resume_from) {
    load_last(o, o.run, {.allow_unused = true, .rename = [](const std::string& path) { return "run." + path; }});
    const recipe saved = o.run;
    parse_into(o, argc, argv);
    check_resumable(saved, o.run, o.checkpoints);
  } else if (!o.checkpoints.empty() && o.stop_at == 0) {
    throw std::runtime_error(o.checkpoints + ": there is no checkpoint to sample from");
  }
  if (o.run.shape.width % o.run.shape.heads != 0) throw std::runtime_error("--width must be a multiple of --heads");
  if (o.run.shape.experts == 1) throw std::runtime_error("--experts must be 0, or at least 2");
  return o;
}

}  // namespace lm
