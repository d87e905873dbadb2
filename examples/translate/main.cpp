// Trains GShard's multilingual translation model, and translates with it. See --help.

#include <iostream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "translate/dry_run.hpp"
#include "translate/numbers.hpp"
#include "translate/trainer.hpp"

namespace translate {
namespace {

std::vector<corpus> read_all(const file_lists& lists) {
  std::vector<corpus> corpora(lists.size());
  std::ranges::transform(lists, corpora.begin(), read_corpus);
  return corpora;
}

std::vector<const std::string*> sentences_of(const std::vector<corpus>& corpora,
                                             const std::vector<std::string> corpus::* side) {
  std::vector<const std::string*> all;
  for (const corpus& each : corpora) {
    for (const std::string& sentence : each.*side) all.push_back(&sentence);
  }
  return all;
}

void add_examples(job& work, const corpus& text) {
  example_list& examples = work.training.emplace_back();
  for (std::size_t i = 0; i < text.sources.size(); ++i) {
    example next{work.source_pieces.encode(text.sources[i]), work.target_pieces.encode(text.targets[i])};
    if (std::max(std::ssize(next.source), std::ssize(next.target)) <= work.recipe.max_length)
      examples.push_back(std::move(next));
  }
  if (examples.empty()) throw std::runtime_error(text.name + ": every pair is longer than --max-length");
  std::string& note = work.notes.emplace_back(text.name + ": " + std::to_string(examples.size()) + " pairs");
  if (const std::size_t long_ones = text.sources.size() - examples.size(); long_ones > 0)
    note += ", without " + std::to_string(long_ones) + " that are longer than --max-length";
  if (text.half_blank > 0) note += ", without " + std::to_string(text.half_blank) + " that have a blank side";
}

/// Reads only the files that this start needs.
job prepare(options o) {
  recipe& r = o.recipe;
  const bool is_new = !o.flags.resume_from;
  const bool holds_out = !o.translates;
  std::vector<corpus> training;
  if (is_new || o.trains() || (holds_out && o.valid.empty()))
    training = o.train.empty() ? numbers_in_words() : read_all(o.train);
  std::vector<corpus> held_out = holds_out ? read_all(o.valid) : std::vector<corpus>{};
  for (std::size_t i = 0; o.valid.empty() && i < training.size(); ++i) held_out.push_back(hold_out(training[i]));
  if (is_new) {
    r.source_pieces =
        vocabulary::learn(sentences_of(training, &corpus::sources), r.shape.source_vocabulary, cleaning::unicode);
    r.target_pieces =
        vocabulary::learn(sentences_of(training, &corpus::targets), r.shape.target_vocabulary, cleaning::spaces);
  }
  job work{o, vocabulary(r.source_pieces), vocabulary(r.target_pieces), {}, std::move(held_out), {}};
  work.recipe.shape.source_vocabulary = work.source_pieces.size();
  work.recipe.shape.target_vocabulary = work.target_pieces.size();
  if (!training.empty()) work.recipe.data_hash = hash_of(training);
  if (!is_new && work.recipe.data_hash != r.data_hash)
    work.notes.emplace_back("warning: the data is not what the checkpoint was trained on");
  for (std::size_t i = 0; o.trains() && i < training.size(); ++i) add_examples(work, training[i]);
  return work;
}

int run_program(int argc, char** argv, const options& o) {
  if (o.flags.dry_run) {
    print_dry_run(o);
    return 0;
  }
  if (o.translates) std::ios::sync_with_stdio(false);  // or std::cin cannot say whether more input is ready
  const job work = prepare(o);
  return launch<Mesh>(argc, argv, mesh_sizes(work.flags), work.recipe.training,
                      [&]<class T>(const Mesh& mesh, T /*type*/, std::optional<rehearsal> trial) {
                        trial ? trainer<T>(mesh, work).rehearse(*trial) : trainer<T>(mesh, work).run();
                      });
}

}  // namespace
}  // namespace translate

int main(int argc, char** argv) {
  return common::exit_code_of("translate", argc, argv, translate::parse_options, translate::run_program);
}
