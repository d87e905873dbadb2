#include "translate/options.hpp"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "common/command_line.hpp"

namespace translate {
namespace {

constexpr const char* examples = R"(Examples:
  translate                                                   # learns numbers in words, in about a minute
  translate --train train.de train.en --train fr-en.tsv --valid val.de val.en --checkpoints run --expert 2
  translate --checkpoints run                                 # resumes
  translate --checkpoints run --evaluate
  translate --checkpoints run --translate < test.de > test.en
  translate --dry-run --paper 150B --json
)";

using parser = command_line<options>;

void add_model_flags(CLI::App& app, architecture& shape) {
  const flag_group flag{&app, "Model"};
  flag("--source-vocabulary", shape.source_vocabulary, "Pieces for all source languages together")
      ->check(within(300, 1e6));
  flag("--target-vocabulary", shape.target_vocabulary, "Pieces for the target language")->check(within(300, 1e6));
  flag("--layers", shape.layers, "In the encoder and the decoder together")->check(within(2, 1000));
  flag("--width", shape.width, "Of the embeddings")->check(within(1, 100000));
  flag("--heads", shape.heads, "Attention heads")->check(within(1, 1000));
  flag("--head-width", shape.head_width, "Of each head")->check(within(1, 10000));
  flag("--hidden", shape.hidden, "Of a feed-forward layer, and of an expert")->check(within(1, 1e6));
  flag("--experts", shape.experts, "In every second layer; 0 for a dense model of equal FLOPs")
      ->check(within(0, 100000));
}

void add_flags(CLI::App& app, options& o) {
  recipe& r = o.recipe;
  flag_group flag{&app, "Data"};
  app.add_option("--train", o.train, "A language pair: two line-aligned files, or one TSV. Repeat it for each.")
      ->type_name("FILE")
      ->group(flag.heading);
  app.add_option("--valid", o.valid, "The same, held out; by default, 2% of each pair")
      ->type_name("FILE")
      ->group(flag.heading);
  flag("--max-length", r.max_length, "Pairs with more tokens on a side are not trained on, and held-out ones are cut")
      ->check(within(2, 100000));
  flag("--sampling-temperature", r.batches.temperature, "1 draws pairs by their sizes, and more evens them out")
      ->check(within(1, many));
  add_model_flags(app, r.shape);

  flag.heading = "Training";
  flag("--batch-tokens", r.batches.batch_tokens, "On each side of a batch, on all ranks together")
      ->check(within(2, many));
  flag("--groups", r.batches.groups, "Routed apart in a batch; best a multiple of the ranks")->check(within(1, 1e6));
  flag("--capacity-factor", r.capacity_factor, "An expert's slots in training, over an even share")
      ->check(within(0.01, many));
  flag("--label-smoothing", r.label_smoothing, "In training")->check(within(0, 0.99));
  add_common_flags(app, r.training, o.flags);
  add_mesh_flags(app, o.flags);

  flag.heading = "With a checkpoint, in place of training";
  CLI::Option* evaluate = flag.toggle("--evaluate", o.flags.evaluates, "Print each held-out set's loss");
  flag.toggle("--translate", o.translates, "Translate standard input, line by line")->excludes(evaluate);
  flag("--beams", o.search.beams, "1 is greedy")->check(within(1, 64));
  flag("--length-penalty", o.search.length_penalty, "More favours longer translations")->check(within(0, 10));

  flag.heading = "Dry run";
  CLI::Option* dry =
      add_dry_run_flags(app, o.flags, "Predict the costs of one of the paper's models, changed by any other flags");
  std::vector<std::string> names(published_models.size());
  std::ranges::transform(published_models, names.begin(), &published_model::name);
  flag("--paper", o.paper, "By its weights")->check(CLI::IsMember(names))->needs(dry);
}

void start_from_paper(options& o, const parser& line) {
  const auto& paper = *std::ranges::find(published_models, o.paper, &published_model::name);
  o.recipe.shape = {64000, 32000, paper.layers, 1024, 16, 128, 8192, paper.experts};
  o.recipe.batches = {paper.batch_tokens, 0};
  o.recipe.max_length = 1024;
  o.recipe.capacity_factor = 1;
  o.flags.data = 1;
  o.flags.expert = 0;
  line.parse_into(o);
  if (o.flags.expert == 0)
    o.flags.expert = static_cast<int>(o.recipe.shape.experts > 0 ? o.recipe.shape.experts : paper.experts);
  if (o.recipe.batches.groups == 0) o.recipe.batches.groups = std::int64_t{o.flags.data} * o.flags.expert;
}

void start_small(options& o, const parser& line) {
  o.recipe.shape = {400, 340, 4, 64, 4, 16, 128, 4};
  o.recipe.training = {"float", "adafactor", 1500, 1, 100, 0.03, 0, 0, 0};
  o.recipe.batches.batch_tokens = 1024;
  line.parse_into(o);
}

void keep_model(options& o, const architecture& saved) {
  architecture& shape = o.recipe.shape;
  const auto [sources, targets] = o.recipe.asked_vocabularies.value;
  parser::keep_vocabulary(o.flags, "--source-vocabulary", sources, saved.source_vocabulary, shape.source_vocabulary);
  parser::keep_vocabulary(o.flags, "--target-vocabulary", targets, saved.target_vocabulary, shape.target_vocabulary);
  parser::keep_flag(o.flags, "--layers", saved.layers, shape.layers);
  parser::keep_flag(o.flags, "--width", saved.width, shape.width);
  parser::keep_flag(o.flags, "--heads", saved.heads, shape.heads);
  parser::keep_flag(o.flags, "--head-width", saved.head_width, shape.head_width);
  parser::keep_flag(o.flags, "--hidden", saved.hidden, shape.hidden);
  parser::keep_flag(o.flags, "--experts", saved.experts, shape.experts);
}

/// Takes the lists from the recipe unless they were given, and leaves them there for the next start.
void remember_files(options& o) {
  nlohmann::json files = nlohmann::json::parse(o.recipe.files);
  for (const auto& [name, lists] : {std::pair{"train", &o.train}, {"valid", &o.valid}}) {
    if (lists->empty()) *lists = files.value(name, file_lists{});
    file_lists absolute = *lists;
    for (std::vector<std::string>& paths : absolute) {
      if (paths.size() > 2)
        throw std::runtime_error(std::string("--") + name +
                                 " takes one TSV or two line-aligned files; repeat it for each language pair");
      for (std::string& path : paths) path = std::filesystem::absolute(path).string();
    }
    files[name] = absolute;
  }
  o.recipe.files = files.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

std::optional<options> parse_options(int argc, char** argv) {
  const parser line{"Trains GShard's multilingual translation model, and translates with it.", examples, add_flags,
                    argc, argv};
  options o;
  o.flags.program = "translate";
  if (!line.parse_into(o)) return std::nullopt;
  if (o.flags.dry_run) {
    start_from_paper(o, line);
  } else if (const auto saved = line.resume(o)) {
    keep_model(o, saved->shape);
  } else if (o.flags.evaluates || o.translates) {
    parser::refuse_without_checkpoint(o.flags);
  } else if (o.train.empty()) {
    start_small(o, line);
  }
  remember_files(o);
  if (!o.flags.resume_from)
    o.recipe.asked_vocabularies.value = {o.recipe.shape.source_vocabulary, o.recipe.shape.target_vocabulary};
  o.flags.has_own_data = !o.train.empty();
  if (o.recipe.shape.layers % 2 != 0) throw std::runtime_error("--layers must be even: half encode, and half decode");
  if (o.recipe.shape.experts == 1) throw std::runtime_error("--experts must be 0, or at least 2");
  return o;
}

}  // namespace translate
