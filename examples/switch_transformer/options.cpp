#include "switch_transformer/options.hpp"

#include <algorithm>
#include <filesystem>
#include <stdexcept>

#include "common/command_line.hpp"
#include "common/training_loop.hpp"
#include "switch_transformer/config.hpp"
#include "switch_transformer/generation_config.hpp"

namespace t5 {
namespace {

using common::many;
using common::within;
using parser = common::command_line<options>;

constexpr const char* examples = R"(Examples:
  switch_transformer                                                # a small model, in about a minute
  switch_transformer book.txt --checkpoints run --experts 16 --expert 2
  switch_transformer --checkpoints run                              # resumes
  echo "Once <extra_id_0> time" | switch_transformer --checkpoints run --generate
  echo "translate English to German: Good day." | switch_transformer --pretrained t5-small --generate --model 2
  switch_transformer --dry-run --json
)";

void add_model_flags(CLI::App& app, options& o) {
  architecture& shape = o.recipe.shape;
  const common::flag_group flag{&app, "Model"};
  CLI::Option* folder =
      flag("--pretrained", o.recipe.pretrained, "A Hugging Face folder of a T5 or a Switch Transformer, to start from");
  const auto size = [&](const char* name, std::int64_t& value, const char* meaning, double least, double most) {
    flag(name, value, meaning)->check(within(least, most))->excludes(folder);
  };
  size("--vocabulary", shape.vocabulary, "Pieces to learn from the text, with 100 sentinels", 400, 1e6);
  size("--encoder-layers", shape.encoder.blocks, "Blocks", 1, 1000);
  size("--decoder-layers", shape.decoder.blocks, "Blocks", 1, 1000);
  size("--width", shape.width, "Of the embeddings", 1, 100000);
  size("--heads", shape.heads, "Attention heads", 1, 1000);
  size("--head-width", shape.head_width, "Of each head", 1, 10000);
  size("--hidden", shape.hidden, "Of a feed-forward layer, and of an expert", 1, 1e6);
  size("--experts", shape.experts, "In every second block; 0 for T5, with no router", 0, 100000);
}

void add_flags(CLI::App& app, options& o) {
  recipe& r = o.recipe;
  add_model_flags(app, o);
  common::flag_group flag{&app, "Training"};
  flag("--context", r.context, "Tokens in a sequence, before spans are hidden")->check(within(2, 2000));
  flag("--groups", r.groups, "Routed apart in a batch; best a multiple of the ranks")->check(within(1, 1e6));
  flag("--capacity-factor", r.capacity_factor, "An expert's slots in training, over an even share")
      ->check(within(0.01, many));
  flag("--expert-dropout", r.expert_dropout, "Of the experts' hidden units; the paper fine-tunes with 0.4")
      ->check(within(0, 0.99));
  common::add_text_flags(app, r.text.path, r.batch, o.flags);
  common::add_common_flags(app, r.training, o.flags);
  common::add_mesh_flags(app, o.flags);

  flag.heading = "With a checkpoint or --pretrained, in place of training";
  CLI::Option* evaluate = flag.toggle("--evaluate", o.flags.evaluates, "Print the held-out loss");
  CLI::Option* generate =
      flag.toggle("--generate", o.flags.generates, "Answer standard input, line by line")->excludes(evaluate);
  flag("--max-tokens", o.asked.max_tokens, "In an answer")
      ->default_str("the folder's, or 64")
      ->check(within(1, most_tokens));
  flag("--beams", o.asked.beams, "1 is greedy")->default_str("the folder's, or 1")->check(within(1, most_beams));
  flag("--logits", o.logits, "A folder in which to save each answer's logits")->needs(generate);
  common::add_dry_run_flags(app, o.flags, "Predict the costs of Switch-C, changed by any other flags")
      ->excludes("--pretrained");
}

void start_from_paper(options& o, const parser& line) {
  recipe& r = o.recipe;
  r.shape = {32128, {15, 1}, {15, 1}, 2080, 30, 64, 6144, 2048, 32, false, true, {}};
  r.training.dtype = "bfloat16";
  r.batch = 2048;
  r.context = 568;
  r.groups = 0;
  // Replicated on every core, the attention weights and their optimizer state would not fit.
  o.flags.data = 2;
  o.flags.split_weights = true;
  o.flags.expert = 1024;
  line.parse_into(o);
  if (r.groups == 0) r.groups = r.batch;
}

void start_small(options& o, const parser& line) {
  o.recipe.shape = {500, {2, 2}, {2, 2}, 96, 4, 24, 256, 4, 32, false, true, {}};
  o.recipe.training.steps = 1200;
  o.recipe.context = 32;
  line.parse_into(o);
}

void keep_model(options& o, const architecture& saved) {
  architecture& shape = o.recipe.shape;
  parser::keep_vocabulary(o.flags, "--vocabulary", o.recipe.text.asked_vocabulary.value, saved.vocabulary,
                          shape.vocabulary);
  parser::keep_flag(o.flags, "--encoder-layers", saved.encoder.blocks, shape.encoder.blocks);
  parser::keep_flag(o.flags, "--decoder-layers", saved.decoder.blocks, shape.decoder.blocks);
  parser::keep_flag(o.flags, "--width", saved.width, shape.width);
  parser::keep_flag(o.flags, "--heads", saved.heads, shape.heads);
  parser::keep_flag(o.flags, "--head-width", saved.head_width, shape.head_width);
  parser::keep_flag(o.flags, "--hidden", saved.hidden, shape.hidden);
  parser::keep_flag(o.flags, "--experts", saved.experts, shape.experts);
  shape = saved;
}

std::string full_path(const std::string& folder) {
  return folder.empty() ? "" : (std::filesystem::absolute(folder) / "").lexically_normal().string();
}

/// Saving replaces a checkpoint, so the folder may hold nothing but earlier logits.
void check_logits_folder(const std::string& folder) {
  const auto is_line = [](const auto& entry) {
    return entry.first.find_first_not_of("0123456789") == std::string::npos;
  };
  common::prepare_folder(folder);
  if (std::filesystem::is_empty(folder)) return;
  if (std::filesystem::exists(folder + "/gshard.index.json") &&
      std::ranges::all_of(gshard::stored_shapes(folder), is_line))
    return;
  throw std::runtime_error("--logits: " + folder + " holds other files; choose a new folder");
}

/// Fine-tuning takes smaller steps.
void start_from_folder(options& o, const parser& line) {
  o.recipe.shape = read_architecture(o.recipe.pretrained);
  o.recipe.text.pieces = read_pieces(o.recipe.pretrained);
  o.recipe.added_tokens.value = read_added_tokens(o.recipe.pretrained);
  o.recipe.generation.value = read_generation_file(o.recipe.pretrained);
  o.recipe.training.learning_rate = 1e-3;
  line.parse_into(o);
}

}  // namespace

std::optional<options> parse_options(int argc, char** argv) {
  const parser line{"Pre-trains a Switch Transformer on a text file, or runs one of Hugging Face's T5 models.",
                    examples, add_flags, argc, argv};
  options o;
  o.flags.program = "switch_transformer";
  if (!line.parse_into(o)) return std::nullopt;
  if (o.flags.dry_run) {
    start_from_paper(o, line);
  } else if (const auto saved = line.resume(o)) {
    keep_model(o, saved->shape);
    if (full_path(o.recipe.pretrained) != saved->pretrained) {
      throw std::runtime_error(o.flags.checkpoints + " did not start from " + o.recipe.pretrained +
                               "; leave --pretrained out to resume, or choose another folder");
    }
  } else if (!o.recipe.pretrained.empty()) {
    start_from_folder(o, line);
  } else if (o.flags.evaluates || o.flags.generates) {
    parser::refuse_without_checkpoint(o.flags);
  } else if (o.recipe.text.path.empty()) {
    start_small(o, line);
  }
  if (!o.flags.resume_from) o.recipe.text.asked_vocabulary.value = o.recipe.shape.vocabulary;
  o.flags.has_own_data = !o.recipe.text.path.empty();
  o.recipe.pretrained = full_path(o.recipe.pretrained);
  o.search = search_for(o);
  if (!o.logits.empty()) check_logits_folder(o.logits);
  const architecture& shape = o.recipe.shape;
  if (shape.experts > 0 && shape.encoder.expert_period == 2 && std::max(shape.encoder.blocks, shape.decoder.blocks) < 2)
    throw std::runtime_error("experts start in the second block, so give more layers, or --experts 0");
  if (!o.flags.generates && !o.flags.evaluates && o.recipe.batch % o.recipe.groups != 0)
    throw std::runtime_error("--batch must be a multiple of --groups, which is " + std::to_string(o.recipe.groups));
  return o;
}

}  // namespace t5
