#include "causal_lm/options.hpp"

#include <algorithm>
#include <filesystem>
#include <stdexcept>
#include <utility>

#include "causal_lm/config.hpp"
#include "common/command_line.hpp"

namespace causal_lm {
namespace {

using common::many;
using common::within;
using parser = common::command_line<options>;

constexpr const char* examples = R"(Examples:
  echo "Name three rivers." | causal_lm --pretrained FOLDER --generate --expert 2
  causal_lm book.txt --pretrained FOLDER --evaluate --json
  causal_lm book.txt --pretrained FOLDER --lora 16 --checkpoints run --export tuned
  causal_lm --checkpoints run --generate --prompt "Once"
  causal_lm --pretrained FOLDER --benchmark --json
  causal_lm --pretrained FOLDER --dry-run --json
)";

void add_task_flags(CLI::App& app, options& o) {
  common::flag_group flag{&app, "In place of training"};
  CLI::Option* generate =
      flag.toggle("--generate", o.flags.generates, "Continue the text, or each line of standard input");
  CLI::Option* evaluate =
      flag.toggle("--evaluate", o.flags.evaluates, "Print the text's perplexity")->excludes(generate);
  CLI::Option* benchmark = flag.toggle("--benchmark", o.benchmarks, "Time a prompt, decoding and, with --lora, a step")
                               ->excludes(generate, evaluate)
                               ->excludes("text");
  CLI::Option* tokenize =
      flag.toggle("--tokenize", o.tokenizes, "Print the text's token ids")->excludes(generate, evaluate, benchmark);
  flag("--export", o.export_to, "Write the model, with any adapters merged, as a new folder for Transformers")
      ->excludes(generate, evaluate, benchmark, tokenize)
      ->group("Output");

  flag.heading = "With --generate, over generation_config.json";
  generation_flags& g = o.generation;
  flag("--prompt", o.prompt, "One prompt, in place of standard input")->needs(generate)->excludes("text");
  flag("--max-tokens", g.max_tokens, "The most to write for a prompt")->check(within(0, many))->needs(generate);
  flag("--temperature", g.temperature, "0 always takes the likeliest token")->check(within(0, many))->needs(generate);
  flag("--top-k", g.top_k, "Sample among so many tokens; 0 for all")->check(within(0, many))->needs(generate);
  flag("--top-p", g.top_p, "Sample among the fewest with this probability")->check(within(0, 1))->needs(generate);
  flag("--repetition-penalty", g.repetition_penalty, "1 for none")->check(within(1e-3, 1e3))->needs(generate);

  flag.heading = "With --evaluate or --benchmark";
  flag.toggle("--held-out", o.held_out, "Score only the last tenth, as training does")->needs(evaluate);
  flag("--logits", o.logits, "A .safetensors file, for the first batch's tokens and logits")->needs(evaluate);
  flag("--repeats", o.repeats, "Timed runs, of which the best counts")->check(within(1, 1000))->needs(benchmark);
}

void add_flags(CLI::App& app, options& o) {
  recipe& r = o.recipe;
  app.add_option("text", o.input, "A UTF-8 file to train on, evaluate or continue. Training holds out its last tenth.");
  common::add_common_flags(app, r.training, o.flags);
  for (const char* name : {"--dtype", "--dropout"}) app.remove_option(app.get_option(name));
  app.get_option("--seed")->description("Of sampling, the adapters and the order of the data");
  app.get_option("--learning-rate")->default_str("2e-4 with --lora, else 2e-5");

  common::flag_group flag{&app, "Model"};
  flag("--pretrained", r.pretrained, "A Hugging Face folder");
  flag("--dtype", r.training.dtype, "Of weights and activations")
      ->default_str("the folder's")
      ->check(CLI::IsMember({"float", "float32", "bfloat16", "float16"}));
  flag("--weights", r.weights, "Quantise the matrices as they are loaded")
      ->check(CLI::IsMember({"exact", "int8", "int4"}));
  flag.toggle("--tokens", o.uses_ids, "Read and write token ids in place of text");
  flag("--context", r.context, "Tokens in a sequence, or in the benchmark's prompt")
      ->default_str("512")
      ->check(within(1, many));
  flag("--batch", r.batch, "Sequences or prompts at a time")
      ->default_str("4 in training, else 1")
      ->check(within(1, 1e5));

  flag.heading = "Training";
  flag("--lora", r.lora.rank, "Train only adapters of this rank, on attention's projections")->check(within(0, 1e4));
  flag("--lora-alpha", r.lora.alpha, "Updates are scaled by this over the rank")
      ->default_str("the rank")
      ->check(within(1e-6, many));
  flag.toggle("--lora-experts", r.lora.adapts_experts, "Adapt the experts and the feed-forward blocks too");
  flag.toggle("--in-order", r.in_order, "Do not shuffle the sequences");
  flag.heading = "Output";
  flag("--eval-tokens", o.flags.eval_tokens, "The most tokens to evaluate")
      ->default_str("8192 in training, else all")
      ->check(within(1, 1e12));
  flag.toggle("--json", o.flags.json, "Print a result, or each answer, as an object");

  common::add_mesh_flags(app, o.flags);
  app.get_option("--expert")->description("Ranks that split the experts, and the batch or else the heads");
  flag.heading = "Mesh";
  flag("--sequence", o.splits.sequence, "Ranks that split each sequence")->check(within(1, many));
  flag("--pipeline", o.splits.pipeline, "Ranks that split the blocks into stages")->check(within(1, many));
  flag("--micro-batches", o.splits.micro_batches, "Parts of a batch that go through the model in turn")
      ->default_str("up to 4 for each stage of a pipeline")
      ->check(within(1, 1e5));
  add_task_flags(app, o);
  flag.heading = "Dry run";
  CLI::Option* dry = flag.toggle("--dry-run", o.flags.dry_run, "Predict the task's memory, from config.json alone");
  flag("--topology", o.flags.topology, "tpu-v3, tpu-v4, h100 or a file")->default_str("this machine")->needs(dry);
}

task task_of(const options& o) {
  if (o.flags.generates) return task::generate;
  if (o.flags.evaluates) return task::evaluate;
  if (o.benchmarks) return task::benchmark;
  if (o.tokenizes) return task::tokenize;
  if (o.input.empty() && !o.export_to.empty() && !o.flags.dry_run) return task::convert;
  if (!o.input.empty() || o.flags.resume_from) return task::train;
  if (o.flags.dry_run) return o.recipe.lora.rank > 0 ? task::train : task::generate;
  throw std::runtime_error("name a text to train on, or give --generate, --evaluate, --benchmark or --dry-run");
}

void read_folder(options& o) {
  recipe& r = o.recipe;
  if (r.pretrained.empty()) throw std::runtime_error("give --pretrained, a Hugging Face folder; see --help");
  if (!std::filesystem::is_directory(r.pretrained))
    throw std::runtime_error(r.pretrained + ": it is not a folder; download the model first, as with `hf download`");
  r.pretrained = std::filesystem::absolute(r.pretrained).string();
  if (o.task == task::tokenize) return;
  const bool learns = o.task == task::train || (o.task == task::benchmark && r.lora.rank > 0);
  o.shape = read_architecture(r.pretrained, learns);
  const std::filesystem::path weights = std::filesystem::path(r.pretrained) / "model.safetensors";
  const bool has_weights =
      std::filesystem::exists(weights) || std::filesystem::exists(weights.string() + ".index.json");
  if (!has_weights && !o.flags.dry_run)
    throw std::runtime_error(r.pretrained + ": it has no model.safetensors, nor an index of such files");
  if (!o.flags.dry_run) o.in_file = gs::stored_shapes(r.pretrained);
  if (o.shape.dtype.empty() && !o.flags.dry_run) {
    const std::string type = gs::stored_types(r.pretrained)["model.layers.0.self_attn.q_proj.weight"];
    o.shape.dtype = type == "BF16" ? "bfloat16" : type == "F16" ? "float16" : "float32";
  }
  std::string& dtype = r.training.dtype;
  if (dtype == "float16" && learns)
    throw std::runtime_error("small gradients would vanish in float16; train with --dtype bfloat16 or float");
  if (dtype.empty()) dtype = o.shape.dtype == "float16" && learns ? "" : o.shape.dtype;
  if (dtype.empty() || dtype == "float32") dtype = "float";
}

void fill_in_defaults(options& o) {
  recipe& r = o.recipe;
  if (r.context == 0) r.context = std::min<std::int64_t>(512, o.shape.max_length);
  if (r.context > o.shape.max_length)
    throw std::runtime_error("--context is past the model's limit of " + std::to_string(o.shape.max_length) +
                             " tokens");
  if (r.batch == 0) r.batch = o.task == task::train ? 4 : 1;
  if (o.flags.eval_tokens == 0) o.flags.eval_tokens = o.task == task::train ? 8192 : INT64_MAX;
  if (r.lora.alpha == 0) r.lora.alpha = static_cast<double>(r.lora.rank);
  if (r.training.learning_rate < 0) r.training.learning_rate = r.lora.rank > 0 ? 2e-4 : 2e-5;
  if (r.lora.rank == 0 && o.task == task::train && r.weights != "exact")
    throw std::runtime_error("quantised weights are frozen; train adapters over them with --lora");
  if (r.lora.rank == 0 && (r.lora.adapts_experts || r.lora.alpha > 0))
    throw std::runtime_error("--lora-alpha and --lora-experts need --lora");
}

void check_splits(const options& o) {
  const long_splits& splits = o.splits;
  if (splits.pipeline == 1 && splits.sequence == 1 && splits.micro_batches == 0) return;
  if (o.task != task::train && o.task != task::evaluate)
    throw std::runtime_error("--sequence, --pipeline and --micro-batches are for training and --evaluate");
  if (std::cmp_greater(splits.pipeline, o.shape.blocks.size()))
    throw std::runtime_error("--pipeline is more than the model's " + std::to_string(o.shape.blocks.size()) +
                             " blocks");
  if (splits.micro_batches > o.recipe.batch)
    throw std::runtime_error("--micro-batches is more than the --batch of " + std::to_string(o.recipe.batch));
  if (splits.pipeline > 1 && !o.logits.empty())
    throw std::runtime_error("--logits needs the whole model; leave out --pipeline");
}

/// Refuses flags that contradict the run that is resumed.
void keep_flags(const options& o, const recipe& saved) {
  const recipe& r = o.recipe;
  parser::keep_flag(o.flags, "--lora", saved.lora.rank, r.lora.rank);
  parser::keep_flag(o.flags, "--lora-alpha", saved.lora.alpha, r.lora.alpha);
  parser::keep_flag(o.flags, "--lora-experts", saved.lora.adapts_experts, r.lora.adapts_experts);
  if (task_of(o) != task::train) return;
  parser::keep_flag(o.flags, "--weights", saved.weights, r.weights);
  parser::keep_flag(o.flags, "--dtype", saved.training.dtype,
                    r.training.dtype == "float32" ? "float" : r.training.dtype);
}

}  // namespace

std::optional<options> parse_options(int argc, char** argv) {
  const parser line{"Runs, scores and fine-tunes a Hugging Face language model.", examples, add_flags, argc, argv};
  options o;
  recipe& r = o.recipe;
  o.flags.program = "causal_lm";
  o.flags.topology = "";
  o.flags.eval_tokens = 0;
  o.flags.has_own_data = true;
  r.training.learning_rate = -1;
  if (!line.parse_into(o)) return std::nullopt;
  const recipe asked = r;
  if (const auto saved = line.resume(o)) keep_flags(o, *saved);
  o.task = task_of(o);
  if (!o.flags.checkpoints.empty() && !o.flags.resume_from && o.task != task::train)
    parser::refuse_without_checkpoint(o.flags);
  if (o.task != task::train) r.batch = asked.batch;
  o.rounds_merge = o.task == task::convert && !asked.training.dtype.empty();
  if (o.task != task::train && o.task != task::benchmark && !o.flags.resume_from && r.lora.rank > 0)
    throw std::runtime_error("--lora is for training; give --checkpoints to use the adapters of a run");
  if (o.task == task::generate && !o.flags.dry_run && asked.context > 0)
    throw std::runtime_error("--generate takes no --context; limit an answer with --max-tokens");
  if (o.task == task::train || o.task == task::evaluate || o.task == task::tokenize) {
    if (!o.input.empty()) r.text = std::filesystem::absolute(o.input).string();
    if (!o.input.empty()) r.text_is_ids = o.uses_ids;
    if (r.text.empty() && !o.flags.dry_run) throw std::runtime_error("name a text file");
  }
  if (!o.logits.empty() && !o.logits.ends_with(".safetensors"))
    throw std::runtime_error("--logits must end in .safetensors");
  read_folder(o);
  if (o.task != task::tokenize) fill_in_defaults(o);
  check_splits(o);
  return o;
}

}  // namespace causal_lm
