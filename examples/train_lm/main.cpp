// Trains a mixture-of-experts language model on the characters of a text file. See --help.

#include <filesystem>
#include <iostream>
#include <stdexcept>

#include "common/text_file.hpp"
#include "common/text_trainer.hpp"
#include "train_lm/alphabet.hpp"
#include "train_lm/options.hpp"
#include "train_lm/sample.hpp"

namespace lm {
namespace {

template <class T, class W>
void write_sample(const transformer<W>& weights, const options& o, const alphabet& letters,
                  std::vector<std::int32_t> text) {
  const Mesh mesh = weights.norm.mesh();
  if (mesh.rank() == 0 && o.sample > 0) std::cout << o.prompt;
  for (std::int64_t i = 0; i < o.sample && !is_interrupted(mesh); ++i) {
    const auto key = gs::random::fold_in(o.recipe.training.key_for(purpose::samples), static_cast<std::uint64_t>(i));
    text.push_back(next_token<T>(weights, text, {}, o.temperature, key));
    if (mesh.rank() == 0) std::cout << letters[text.back()] << std::flush;
  }
  if (mesh.rank() == 0 && o.sample > 0) std::cout << '\n';
}

int run_program(int argc, char** argv, options given) {
  recipe& r = given.recipe;
  const run_flags& flags = given.flags;
  const bool reads_text = !flags.resume_from || flags.needs_data(r.training);
  if (!r.text.empty()) r.text = std::filesystem::absolute(r.text).string();
  const std::string source = text_or_story(r.text);
  std::string text = reads_text ? read_text(source) : "";
  const std::uint64_t text_before = reads_text ? std::exchange(r.text_hash, hash_of(text)) : r.text_hash;
  const alphabet letters(flags.resume_from ? r.alphabet : text);
  r.alphabet = letters.characters();
  r.shape.vocabulary = letters.size();
  const std::vector<std::int32_t> ids = letters.encode(std::exchange(text, {}), source);
  if (reads_text && std::ssize(ids) < 10 * (r.shape.context + 1)) {
    throw std::runtime_error(source + ": it has " + std::to_string(ids.size()) + " characters, but --context " +
                             std::to_string(r.shape.context) + " needs at least " +
                             std::to_string(10 * (r.shape.context + 1)));
  }
  const std::vector<std::int32_t> prompt = letters.encode(given.prompt.empty() ? letters[0] : given.prompt, "--prompt");
  const auto run_rank = [&]<class T>(const Mesh& mesh, T /*type*/, std::optional<rehearsal> trial) {
    using W = gs::accumulator_t<T>;
    text_trainer<W, token_ids, recipe, transformer<W>> trainer(
        mesh, r, flags, {ids, r.shape.context + 1, r.shape.context},
        initial_weights<W>(mesh, r.shape, r.training.key_for(purpose::weights)), &loss_of<T, W>);
    const pass how{{}, r.training.dropout, r.shape.capacity_factor, flags.remat};
    if (trial) return trainer.rehearse(*trial, how);
    if (flags.resume_from && r.text_hash != text_before) say(mesh, changed_text_warning);
    if (flags.evaluates) return trainer.print_held_out_loss();
    if (flags.generates || trainer.run(how)) write_sample<T>(trainer.weights(), given, letters, prompt);
  };
  return launch<Mesh>(argc, argv, mesh_sizes(flags), r.training, run_rank);
}

}  // namespace
}  // namespace lm

int main(int argc, char** argv) {
  return common::exit_code_of("train_lm", argc, argv, lm::parse_options, lm::run_program);
}
