// Runs, scores and fine-tunes a Hugging Face language model. See --help.

#include <algorithm>
#include <cmath>
#include <concepts>
#include <iomanip>
#include <iostream>
#include <optional>
#include <stdexcept>

#include "causal_lm/adapters.hpp"
#include "causal_lm/benchmark.hpp"
#include "causal_lm/dry_run.hpp"
#include "causal_lm/export.hpp"
#include "causal_lm/generation_config.hpp"
#include "causal_lm/trainer.hpp"
#include "common/text_trainer.hpp"

namespace causal_lm {
namespace {

/// What is read and checked before the weights are.
struct job {
  options o;
  std::optional<text_codec> codec;
  nn::generate_options generation;
  token_list tokens;
  bool text_has_changed = false;
};

/// The options refuse to train in float16.
template <class T>
constexpr bool is_trainable = !std::same_as<T, gs::float16>;

template <class Use>
void with_dtype(const options& o, const Use& use) {
  if (o.recipe.training.dtype == "float16") return use(gs::float16{});
  o.recipe.training.dtype == "bfloat16" ? use(gs::bfloat16{}) : use(float{});
}

void print_result(const options& o, const nlohmann::ordered_json& result) {
  if (o.flags.json) std::cout << result.dump(2) << '\n';
  if (o.flags.json) return;
  for (const auto& [name, value] : result.items())
    std::cout << std::left << std::setw(28) << name << (value.is_string() ? value.get<std::string>() : value.dump())
              << '\n';
}

void read_text(job& j) {
  recipe& r = j.o.recipe;
  const std::string text = common::read_text(r.text);
  j.tokens = text_codec(r.pretrained, r.text_is_ids, j.o.shape.vocabulary).encode(text, r.text);
  const bool was_trained_on = std::exchange(r.text_hash, common::hash_of(text)) == common::hash_of(text);
  j.text_has_changed = j.o.flags.resume_from && !was_trained_on;
  j.o.held_out = j.o.held_out || was_trained_on;
  const std::int64_t least = j.o.task == task::train ? std::max<std::int64_t>((r.context + 1) * 10 / 9 + 1, 20)
                             : j.o.held_out          ? 20
                                                     : 2;
  if (std::ssize(j.tokens) >= least) return;
  throw std::runtime_error(r.text + ": it has " + std::to_string(j.tokens.size()) + " tokens, but " +
                           (j.o.task == task::train ? "this --context" : "scoring it") + " needs at least " +
                           std::to_string(least));
}

job prepared(options o) {
  job j{std::move(o), {}, {}, {}};
  const recipe& r = j.o.recipe;
  if (!j.o.export_to.empty()) check_export(j.o);
  if (j.o.task == task::generate) {
    j.generation = generation_for(j.o);
    j.codec.emplace(r.pretrained, j.o.uses_ids, j.o.shape.vocabulary);
  }
  if (j.o.task == task::evaluate || (j.o.task == task::train && j.o.flags.trains(r.training))) read_text(j);
  if (j.o.task == task::evaluate) {
    const sequences text = scored_part(j.tokens, j.o.held_out, j.o);
    j.o.recipe.context = text.context;
    j.o.recipe.batch = std::min(r.batch, text.size());
  }
  return j;
}

/// Only for a dry run. It gives the number of weights.
template <class T>
std::int64_t rehearse(const Mesh& mesh, const options& o) {
  pretrained<T> loaded(mesh, o.shape, o.in_file, o.packing());
  keep_on_stages(loaded.weights, o.shape);
  loaded.load(o.recipe.pretrained, o.shape);
  transformer<T>& w = loaded.weights;
  const std::int64_t weights = common::count_of(w);
  add_adapters(w, o.recipe);
  keep_on_stages(w, o.shape);
  const std::int64_t context = o.recipe.context;
  const auto rows = gs::zeros<std::int32_t, gs::spec_of<token_ids>>(mesh, {o.recipe.batch, context + 1});
  if (o.task == task::evaluate) total_loss(w, o.shape, rows, o.splits.micro_batches);
  if (o.task == task::generate || o.task == task::benchmark) {
    // The caches have their room from the first chunk on, and no later chunk takes more.
    const nn::generate_options one{.max_tokens = 1};
    const token_list chunk(static_cast<std::size_t>(std::min(context, one.chunk)));
    static_cast<void>(nn::generate<batch>(mesh, std::vector(static_cast<std::size_t>(o.recipe.batch), chunk),
                                          decoder_for(w, o.shape, context + nn::generate_options{}.max_tokens), one));
  }
  if constexpr (is_trainable<T>) {
    if (o.task == task::train || (o.task == task::benchmark && o.recipe.lora.rank > 0)) {
      gs::optimizer optimizer = common::optimizer_for(w, o.recipe.training);
      learn(w, optimizer, o, rows);
    }
  }
  if (!o.export_to.empty()) save_merged("unused.safetensors", loaded, o.recipe.lora, o.rounds_merge);
  return weights;
}

/// The rate of a LoRA step, if the flags ask for one.
template <class T>
nlohmann::ordered_json time_adapters(const Mesh& mesh, const options& o, transformer<T>& w) {
  if constexpr (is_trainable<T>) {
    if (o.recipe.lora.rank > 0) {
      add_adapters(w, o.recipe);
      gs::optimizer optimizer = common::optimizer_for(w, o.recipe.training);
      const auto step = [&](const token_ids& rows) { learn(w, optimizer, o, rows); };
      return {{"lora_tokens_per_second", time_training(mesh, o, step)}};
    }
  }
  return nlohmann::ordered_json::object();
}

template <class T>
void run_benchmark(const Mesh& mesh, const options& o, transformer<T>& w) {
  nlohmann::ordered_json result = time_generation(mesh, o, answerer_for(w, o.shape));
  for (const nlohmann::ordered_json more = time_adapters(mesh, o, w); const auto& entry : more.items())
    result[entry.key()] = entry.value();
  if (mesh.rank() == 0) print_result(o, result);
}

template <class T>
void run_evaluation(const Mesh& mesh, const job& j, const transformer<T>& w) {
  const sequences text = scored_part(j.tokens, j.o.held_out, j.o);
  const std::optional<double> loss = mean_loss(w, j.o, text, j.o.logits);
  if (!loss || mesh.rank() != 0) return;
  print_result(j.o, {{"perplexity", std::exp(*loss)},
                     {"loss", *loss},
                     {"tokens", text.predicted()},
                     {"context", text.context},
                     {"held_out", j.o.held_out}});
}

/// Loads the folder's weights, unless a checkpoint has them all. It gives the recipe for further checkpoints.
template <class T>
recipe load_base(const Mesh& mesh, const options& o, pretrained<T>& loaded) {
  recipe r = o.recipe;
  if (o.flags.resume_from && r.lora.rank == 0 && o.task != task::benchmark) {
    const auto step = gs::checkpoint_series(o.flags.checkpoints).path_of(*o.flags.resume_from);
    if (o.shape.tied && !gs::stored_shapes(step).contains("weights.head")) loaded.tie_head();
    return r;
  }
  loaded.load(r.pretrained, o.shape);
  if (r.lora.rank > 0) r.pretrained_hash = hash_of_pretrained(mesh, o);
  if (o.flags.resume_from && r.pretrained_hash != o.recipe.pretrained_hash && !mesh.is_dry_run())
    throw std::runtime_error(o.flags.checkpoints + " was trained from other weights than those in " + r.pretrained);
  return r;
}

template <class T>
void load_trained(const Mesh& mesh, const options& o, transformer<T>& w) {
  common::say(mesh, o.task == task::train ? "nothing is trained; it" : "the run", " is at step ",
              o.flags.resume_from.value_or(0), " of ", o.recipe.training.steps);
  const gs::load_options among_the_rest{.allow_unused = true,
                                        .rename = [](const std::string& path) { return "weights." + path; }};
  if (o.recipe.lora.rank == 0) return o.flags.load_last(w, among_the_rest);
  gs::without_frozen<transformer<T>> trained{std::move(w)};
  o.flags.load_last(trained, among_the_rest);
  w = std::move(trained.value);
}

template <class T>
void run_rank(const Mesh& mesh, const job& j) {
  const options& o = j.o;
  pretrained<T> loaded(mesh, o.shape, o.in_file, o.packing());
  keep_on_stages(loaded.weights, o.shape);
  const recipe r = load_base(mesh, o, loaded);
  transformer<T>& w = loaded.weights;
  if (o.task == task::benchmark) return run_benchmark(mesh, o, w);
  add_adapters(w, r);
  keep_on_stages(w, o.shape);
  const bool trains = o.task == task::train && o.flags.trains(r.training);
  if (trains && j.text_has_changed) common::say(mesh, common::changed_text_warning);
  if constexpr (is_trainable<T>) {
    if (trains && !fine_tune(w, o, r, j.tokens)) return;
  }
  if (!trains && o.flags.resume_from) load_trained(mesh, o, w);
  if (o.task == task::evaluate) run_evaluation(mesh, j, w);
  if (j.codec) answer_prompts(mesh, o, *j.codec, j.generation, answerer_for(w, o.shape));
  if (o.export_to.empty() || mesh.is_dry_run()) return;
  export_folder(mesh, o, !w.head,
                [&](const std::filesystem::path& file) { save_merged(file, loaded, r.lora, o.rounds_merge); });
  const bool is_widened = o.merges_in_float() && r.training.dtype != "float";
  common::say(mesh, "exported to ", o.export_to,
              is_widened ? ", as a float model so that no update is rounded away" : "");
}

void print_tokens(const options& o) {
  const std::string& folder = o.recipe.pretrained;
  const token_list tokens =
      text_codec(folder, false, INT32_MAX).encode(common::read_text(o.recipe.text), o.recipe.text);
  std::cout << (o.flags.json ? nlohmann::json{{"tokens", tokens}}.dump() : text_codec(folder, true, 0).decode(tokens))
            << '\n';
}

std::int64_t rehearse_in_dtype(const Mesh& dry, const options& o) {
  std::int64_t weights = 0;
  with_dtype(o, [&]<class T>(T /*type*/) { weights = rehearse<T>(dry, o); });
  return weights;
}

int run_program(int argc, char** argv, const options& o) {
  if (o.task == task::tokenize || o.flags.dry_run) {
    gs::run<Mesh>({1, gs::rest, 1, 1, 1, 1, 1}, [&](const Mesh& alone) {
      if (alone.size() > 1) throw std::runtime_error("--dry-run and --tokenize take one process; leave out mpirun");
      if (o.task == task::tokenize) return print_tokens(o);
      print_result(o, predict_memory(alone, o, [&](const Mesh& dry) { return rehearse_in_dtype(dry, o); }));
    });
    return 0;
  }
  const job j = prepared(o);
  return common::with_gentle_signals([&] {
    return gs::launch<Mesh>(argc, argv, mesh_sizes(o.flags, o.splits, j.o.recipe.batch), [&](const Mesh& mesh) {
      common::check_memory(
          mesh, [&](const Mesh& dry, common::rehearsal /*limit*/) { rehearse_in_dtype(dry, j.o); }, o.splits.pipeline);
      with_dtype(o, [&]<class T>(T /*type*/) { run_rank<T>(mesh, j); });
    });
  });
}

}  // namespace
}  // namespace causal_lm

int main(int argc, char** argv) {
  return common::exit_code_of("causal_lm", argc, argv, causal_lm::parse_options, causal_lm::run_program);
}
