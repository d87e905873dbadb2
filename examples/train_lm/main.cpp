// Trains a mixture-of-experts language model on the characters of a text file. See --help.

#include <exception>
#include <filesystem>
#include <iostream>
#include <stdexcept>

#include "common/text_file.hpp"
#include "train_lm/trainer.hpp"

namespace lm {
namespace {

int run_program(int argc, char** argv, options given) {
  recipe& r = given.recipe;
  const run_flags& flags = given.flags;
  const bool reads_text = flags.trains(r.training) || !flags.resume_from;
  if (!r.text.empty()) r.text = std::filesystem::absolute(r.text).string();
  const std::string source = r.text.empty() ? TRAIN_LM_STORY : r.text;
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
  const std::size_t training = ids.size() * 9 / 10;
  const job work{given,
                 letters,
                 std::span(ids).first(training),
                 std::span(ids).subspan(training),
                 letters.encode(given.prompt.empty() ? letters[0] : given.prompt, "--prompt"),
                 flags.resume_from && r.text_hash != text_before};
  return launch(argc, argv, flags, [&](const Mesh& mesh) {
    r.training.with_dtype([&]<class T>(T /*type*/) { trainer<T>(mesh, work).run(); });
  });
}

}  // namespace
}  // namespace lm

int main(int argc, char** argv) {
  try {
    const auto flags = lm::parse_options(argc, argv);
    return flags ? lm::run_program(argc, argv, *flags) : 0;
  } catch (const std::exception& fault) {
    std::cerr << "train_lm: " << fault.what() << '\n';
    return 1;
  }
}
