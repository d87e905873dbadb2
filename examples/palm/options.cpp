#include "palm/options.hpp"

#include <stdexcept>

#include "common/command_line.hpp"

namespace palm {
namespace {

using common::many;
using common::within;
using parser = common::command_line<options>;

constexpr const char* examples = R"(Examples:
  palm                                                    # a small model, in about a minute
  palm book.txt --checkpoints run --data 2                # about 50M weights
  palm --checkpoints run                                  # resumes
  palm --checkpoints run --generate --prompt "Once"
  mpirun -n 8 palm book.txt --pods 2 --model 2            # pod=2, data=2, model=2
  palm --dry-run --json
)";

void add_flags(CLI::App& app, options& o) {
  recipe& r = o.recipe;
  common::flag_group flag{&app, "Model"};
  flag("--vocabulary", r.shape.vocabulary, "Pieces to learn from the text")->check(within(300, 1e6));
  flag("--layers", r.shape.layers, "Parallel blocks")->check(within(1, 1000));
  flag("--width", r.shape.width, "Of the embeddings; the hidden width is four times this")->check(within(1, 100000));
  flag("--heads", r.shape.heads, "Query heads")->check(within(1, 1000));
  flag("--head-width", r.shape.head_width, "Of each head; even")->check(within(2, 10000));
  flag.heading = "Training";
  flag("--context", r.context, "Tokens in a sequence")->check(within(1, 1e6));
  common::add_text_flags(app, r.text.path, r.batch, o.flags);
  common::add_common_flags(app, r.training, o.flags);

  flag.heading = "Mesh";
  flag("--pods", o.flags.pods, "Copies of the whole model, which split the batch")->check(within(1, many));
  flag("--data", o.flags.data, "Ranks in a pod that split the batch and every weight")
      ->default_str("what mpirun leaves, or 1")
      ->check(within(1, many));
  flag("--model", o.flags.model, "Ranks that split every weight and activation")->check(within(1, many));

  flag.heading = "Output";
  flag("--peak-flops", o.peak_flops, "A rank's FLOP/s, for utilisation; 0 to measure it")->check(within(0, 1e30));
  flag.toggle("--compare-pods", o.compares_pods, "Check at the end that the pods' weights have the same bits")
      ->needs("--pods");
  flag("--sample", o.sample, "Tokens to write at the end")->check(within(0, many));
  flag("--prompt", o.prompt, "What the sample starts with");
  flag("--temperature", o.temperature, "0 always takes the likeliest token")->check(within(0, many));

  flag.heading = "With a checkpoint, in place of training";
  CLI::Option* evaluate =
      flag.toggle("--evaluate", o.flags.evaluates, "Print the held-out loss")->excludes("--compare-pods");
  flag.toggle("--generate", o.flags.generates, "Only write the sample")->excludes(evaluate);
  common::add_dry_run_flags(app, o.flags, "Predict the costs of PaLM 540B, changed by any other flags");
}

void start_from_paper(options& o) {
  o.recipe.shape = largest_model;
  o.recipe.training.dtype = "bfloat16";
  o.recipe.batch = 2048;
  o.recipe.context = 2048;
  o.flags.pods = 2;
  o.flags.data = 256;
  o.flags.model = 12;
}

void start_small(options& o) {
  o.recipe.shape = {400, 3, 128, 4, 32};
  o.recipe.training.steps = 600;
  o.recipe.training.dropout = 0.1;
  o.recipe.batch = 12;
  o.recipe.context = 64;
}

}  // namespace

std::optional<options> parse_options(int argc, char** argv) {
  const parser line{"Trains PaLM's language model on a text file, and writes with it.", examples, add_flags, argc,
                    argv};
  options o;
  o.flags.program = "palm";
  o.flags.topology = "tpu-v4";
  if (!line.parse_into(o)) return std::nullopt;
  if (o.flags.dry_run) {
    start_from_paper(o);
    line.parse_into(o);
  } else if (const auto saved = line.resume(o)) {
    architecture& shape = o.recipe.shape;
    parser::keep_vocabulary(o.flags, "--vocabulary", saved->text.asked_vocabulary.value, saved->shape.vocabulary,
                            shape.vocabulary);
    parser::keep_flag(o.flags, "--layers", saved->shape.layers, shape.layers);
    parser::keep_flag(o.flags, "--width", saved->shape.width, shape.width);
    parser::keep_flag(o.flags, "--heads", saved->shape.heads, shape.heads);
    parser::keep_flag(o.flags, "--head-width", saved->shape.head_width, shape.head_width);
  } else if (o.flags.evaluates || o.flags.generates) {
    parser::refuse_without_checkpoint(o.flags);
  } else if (o.recipe.text.path.empty()) {
    start_small(o);
    line.parse_into(o);
  }
  if (!o.flags.resume_from) o.recipe.text.asked_vocabulary.value = o.recipe.shape.vocabulary;
  o.flags.has_own_data = !o.recipe.text.path.empty();
  if (o.recipe.shape.head_width % 2 != 0) throw std::runtime_error("--head-width must be even, since RoPE turns pairs");
  return o;
}

}  // namespace palm
