#include "common/training_loop.hpp"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <system_error>

#include "common/progress.hpp"

namespace common {
namespace {

std::atomic<int> caught_signal = 0;

constexpr std::array stop_signals{SIGINT, SIGTERM, SIGUSR1};

/// The first signal ends the run after this step, with a checkpoint. A second ends it at once.
void note_signal(int number) {
  caught_signal = number;
  for (const int next : stop_signals) static_cast<void>(std::signal(next, SIG_DFL));
}

std::string unused_folder(const any_mesh& mesh, const std::string& program) {
  int number = 1;
  const auto name = [&] { return program + '-' + std::to_string(number); };
  while (mesh.largest(std::filesystem::exists(name()) ? 1 : 0) != 0) ++number;
  return name();
}

step_record take_step(const training_recipe& r, loop_state& state, const training_task& task) {
  const auto start = std::chrono::steady_clock::now();
  step_record record;
  for (std::int64_t i = 0; i < r.accumulate; ++i) {
    const batch_result result =
        task.learn(gs::random::fold_in(state.key, static_cast<std::uint64_t>(state.step * r.accumulate + i)));
    record.loss += result.loss / static_cast<double>(r.accumulate);
    record.tokens += result.tokens;
    for (const auto& loads : result.loads) record.add_loads(loads);
    record.learning_rate = result.report.learning_rate;
    record.gradient_norm = result.report.gradient_norm;
    record.skipped = result.report.outcome == gs::step_outcome::skipped;
  }
  record.step = ++state.step;
  record.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return record;
}

/// False if a signal stopped it.
bool take_steps(const any_mesh& mesh, const run_flags& flags, const training_recipe& r, loop_state& state,
                const training_task& task, gs::checkpoint_series& series) {
  constexpr int most_skips = 10;
  const std::int64_t last = flags.last_step(r);
  std::optional<progress> display;
  if (mesh.is_first && !mesh.is_dry_run) display.emplace(flags.log, state.step, last);
  bool interrupted = false;
  for (int skips_in_a_row = 0; state.step < last && !interrupted;) {
    step_record record = take_step(r, state, task);
    skips_in_a_row = record.skipped ? skips_in_a_row + 1 : 0;
    if (state.step == last || (flags.eval_every > 0 && state.step % flags.eval_every == 0))
      record.held_out_loss = task.held_out_loss();
    if (display) display->add(record);
    if (skips_in_a_row == most_skips) {
      series.wait();
      throw std::runtime_error("the run has diverged: the gradients were not finite in " + std::to_string(most_skips) +
                               " steps in a row; try a lower --learning-rate");
    }
    interrupted = is_interrupted(mesh);
    const bool is_due = (state.step % flags.save_every == 0 && !record.skipped) || state.step == last;
    if (!flags.checkpoints.empty() && (is_due || interrupted)) task.save(series);
  }
  if (display) display->finish();
  return !interrupted;
}

}  // namespace

void prepare_folder(const std::string& folder) {
  std::error_code fault;
  std::filesystem::create_directories(folder, fault);
  if (!fault && ::access(folder.c_str(), W_OK | X_OK) != 0) fault.assign(errno, std::generic_category());
  if (fault) throw std::runtime_error(folder + ": cannot save checkpoints there: " + fault.message());
}

bool is_interrupted(const any_mesh& mesh) { return mesh.largest(caught_signal.load()) != 0; }

bool train(const any_mesh& mesh, const run_flags& flags, const training_recipe& r, loop_state& state,
           const training_task& task) {
  if (flags.resume_from && state.step >= r.steps && !flags.stop_at)
    say(mesh, "nothing is trained, since it is at step ", state.step,
        " already; raise --steps, or choose another folder");
  if (state.step >= flags.last_step(r)) return true;
  if (!flags.checkpoints.empty() && !mesh.is_dry_run) prepare_folder(flags.checkpoints);
  if (mesh.has_processes) {
    say(mesh, "Ctrl-C may not leave time to save under mpirun; send it SIGUSR1 instead");
  }
  for (const int number : stop_signals) static_cast<void>(std::signal(number, note_signal));
  gs::checkpoint_series series(flags.checkpoints, flags.keep);
  const bool finished = take_steps(mesh, flags, r, state, task, series);
  if (mesh.is_dry_run) return false;
  if (!finished && flags.checkpoints.empty()) {
    series = gs::checkpoint_series(unused_folder(mesh, flags.program));
    task.save(series);
  }
  series.wait();
  say(mesh, "at most ", mesh.largest(mesh.memory().peak_bytes), " bytes of tensors on a rank");
  if (!finished || !flags.checkpoints.empty()) {
    say(mesh, "saved step ", state.step, "; go on with --checkpoints ",
        series.path_of(state.step).parent_path().string());
  }
  return finished;
}

int with_gentle_signals(const std::function<int()>& start) {
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));  // Ctrl-C also ends a `tee`, and the save must outlive it
  const int status = start();
  return status == 0 && (caught_signal == SIGINT || caught_signal == SIGTERM) ? 128 + caught_signal : status;
}

void announce(const any_mesh& mesh, const run_flags& flags, std::int64_t weights) {
  say(mesh, weights, " weights on ", mesh.description, ", with ", gs::backend_name());
  say(mesh, mesh.largest(mesh.memory().bytes_in_use), " bytes of weights and optimizer state on a rank");
  if (flags.resume_from)
    say(mesh, "resumed from ", gs::checkpoint_series(flags.checkpoints).path_of(*flags.resume_from).string());
}

}  // namespace common
