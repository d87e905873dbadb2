// Trains a mixture-of-experts language model on the characters of a text file. See --help.

#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <exception>
#include <iostream>
#include <stdexcept>

#include "train_lm/trainer.hpp"

namespace lm {
namespace {

std::atomic<int> caught_signal = 0;

constexpr std::array stop_signals{SIGINT, SIGTERM, SIGUSR1};

/// The first signal ends the run after this step, with a checkpoint. A second ends it at once.
void note_signal(int number) {
  caught_signal = number;
  for (const int next : stop_signals) static_cast<void>(std::signal(next, SIG_DFL));
}

/// A folder that cannot be written is refused before any training is spent.
void prepare_folder(const std::string& folder) {
  std::error_code fault;
  std::filesystem::create_directories(folder, fault);
  if (!fault && ::access(folder.c_str(), W_OK | X_OK) != 0) fault.assign(errno, std::generic_category());
  if (fault) throw std::runtime_error(folder + ": cannot save checkpoints there: " + fault.message());
}

template <class T>
void train_and_sample(const Mesh& mesh, const job& work) {
  trainer<T> run(mesh, work);
  if (run.train()) run.sample();
}

int run_program(int argc, char** argv, options flags) {
  recipe& r = flags.run;
  const bool trains = flags.resume_from.value_or(0) < std::min(r.steps, flags.stop_at.value_or(r.steps));
  const bool reads_text = trains || !flags.resume_from;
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
  const job work{flags,
                 letters,
                 std::span(ids).first(training),
                 std::span(ids).subspan(training),
                 letters.encode(flags.prompt.empty() ? letters[0] : flags.prompt, "--prompt"),
                 flags.resume_from && r.text_hash != text_before,
                 &caught_signal};

  for (const int number : stop_signals) static_cast<void>(std::signal(number, note_signal));
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));  // Ctrl-C also ends a `tee`, and the save must outlive it
  const auto body = r.dtype == "double"     ? train_and_sample<double>
                    : r.dtype == "bfloat16" ? train_and_sample<gs::bfloat16>
                                            : train_and_sample<float>;
  const int status = gs::launch<Mesh>(
      argc, argv,
      {flags.split_weights ? 1 : flags.data, flags.split_weights ? flags.data : 1, flags.expert, flags.model},
      [&](const Mesh& mesh) {
        if (trains && !flags.checkpoints.empty() && !mesh.is_dry_run()) prepare_folder(flags.checkpoints);
        body(mesh, work);
      });
  return status == 0 && (caught_signal == SIGINT || caught_signal == SIGTERM) ? 128 + caught_signal : status;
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
