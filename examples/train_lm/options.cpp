#include "train_lm/options.hpp"

#include <stdexcept>

#include "common/command_line.hpp"

namespace lm {
namespace {

constexpr const char* examples = R"(Examples:
  train_lm
  train_lm book.txt --checkpoints run --steps 5000 --expert 2 --experts 8
  train_lm --checkpoints run                                    # resumes
  train_lm --checkpoints run --generate --prompt "Once"
  mpirun -n 4 train_lm book.txt --model 2 --split-weights       # data=2, model=2
)";

void add_flags(CLI::App& app, options& o) {
  recipe& r = o.recipe;
  flag_group flag{&app, "Model"};
  flag("--layers", r.shape.layers, "Transformer blocks")->check(within(1, 1000));
  flag("--heads", r.shape.heads, "Attention heads")->check(within(1, 1000));
  flag("--width", r.shape.width, "A multiple of the heads")->check(within(1, 100000));
  flag("--context", r.shape.context, "Characters in a sequence")->check(within(1, 1000000));
  flag("--experts", r.shape.experts, "In every second block; 0 for a dense model")->check(within(0, 100000));
  flag("--capacity-factor", r.shape.capacity_factor, "An expert's slots in training, over an even share")
      ->check(within(0.01, many));
  add_text_flags(app, r.text, r.batch, o.flags);
  add_common_flags(app, r.training, o.flags);
  add_mesh_flags(app, o.flags);
  flag.heading = "Output";
  flag("--sample", o.sample, "Characters to write at the end")->check(within(0, many));
  flag("--prompt", o.prompt, "What the sample starts with");
  flag("--temperature", o.temperature, "0 always takes the likeliest character")->check(within(0, many));
  flag.heading = "With a checkpoint, in place of training";
  CLI::Option* evaluate = flag.toggle("--evaluate", o.flags.evaluates, "Print the held-out loss");
  flag.toggle("--generate", o.flags.generates, "Only write the sample")->excludes(evaluate);
}

}  // namespace

std::optional<options> parse_options(int argc, char** argv) {
  using parser = command_line<options>;
  const parser line{"Trains a mixture-of-experts language model on the characters of a text file.", examples, add_flags,
                    argc, argv};
  options o;
  o.flags.program = "train_lm";
  if (!line.parse_into(o)) return std::nullopt;
  const architecture& shape = o.recipe.shape;
  if (const auto saved = line.resume(o)) {
    parser::keep_flag(o.flags, "--layers", saved->shape.layers, shape.layers);
    parser::keep_flag(o.flags, "--heads", saved->shape.heads, shape.heads);
    parser::keep_flag(o.flags, "--width", saved->shape.width, shape.width);
    parser::keep_flag(o.flags, "--context", saved->shape.context, shape.context);
    parser::keep_flag(o.flags, "--experts", saved->shape.experts, shape.experts);
  } else if (o.flags.evaluates || o.flags.generates) {
    parser::refuse_without_checkpoint(o.flags);
  }
  o.flags.has_own_data = !o.recipe.text.empty();
  if (shape.width % shape.heads != 0) throw std::runtime_error("--width must be a multiple of --heads");
  if (shape.experts == 1) throw std::runtime_error("--experts must be 0, or at least 2");
  return o;
}

}  // namespace lm
