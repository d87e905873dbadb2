#include "common/training_loop.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <system_error>

#include "common/progress.hpp"

namespace common {
namespace {

/// A collective. Making the folder is what reserves its name, so two runs cannot take one.
std::string new_folder(const any_mesh& mesh, const std::string& program) {
  const auto name = [&](std::int64_t number) { return program + '-' + std::to_string(number); };
  std::int64_t number = 1;
  for (std::error_code fault; mesh.is_first && !std::filesystem::create_directory(name(number), fault); ++number) {
    if (fault && fault != std::errc::file_exists)
      throw std::runtime_error(name(number) + ": cannot make it: " + fault.message());
  }
  return name(mesh.largest(number));
}

step_record take_step(const training_recipe& r, loop_state& state, const training_task& task) {
  const auto start = std::chrono::steady_clock::now();
  step_record record;
  for (std::int64_t i = 0; i < r.accumulate; ++i) {
    const batch_result result =
        task.learn(gs::random::fold_in(state.key, static_cast<std::uint64_t>(state.step * r.accumulate + i)));
    record.tokens += result.tokens;
    record.loss += (result.loss - record.loss) * (result.tokens / record.tokens);
    for (const auto& loads : result.loads) record.add_loads(loads);
    record.learning_rate = result.report.learning_rate;
    record.gradient_norm = result.report.gradient_norm;
    record.skipped = result.report.outcome == gs::step_outcome::skipped;
  }
  record.step = ++state.step;
  record.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return record;
}

/// Saves a run, but never weights that have diverged, since a new checkpoint pushes out an old one.
class run_saver {
 public:
  run_saver(const any_mesh& mesh, const run_flags& flags, const training_recipe& r, const training_task& task)
      : mesh_(&mesh), flags_(&flags), keep_(r.keep.value), task_(&task) {
    if (mesh.is_dry_run) return;
    if (!flags.checkpoints.empty()) {
      prepare_folder(flags.checkpoints);
      claim(flags.checkpoints);
    } else if (flags.has_own_data && mesh.is_first && ::access(".", W_OK | X_OK) != 0) {
      throw std::runtime_error("the model could not be saved in the current folder; name another with --checkpoints");
    }
    const double guessing = std::log(static_cast<double>(task.vocabulary));
    highest_sound_loss_ = 1.5 * std::max(guessing, task.probe_loss());
  }

  [[nodiscard]] std::optional<std::int64_t> saved_step() const { return saved_step_; }
  [[nodiscard]] const std::string& folder() const { return folder_; }

  void check_sound() {
    if (mesh_->is_dry_run) return;
    if (const double loss = task_->probe_loss(); !(loss <= highest_sound_loss_))
      diverged("the loss is " + std::to_string(loss) + ", so these weights are not saved");
  }

  void save(std::int64_t step) {
    if (mesh_->is_dry_run || saved_step_ == step) return;
    check_sound();
    if (!series_) claim(new_folder(*mesh_, flags_->program));
    if (series_) task_->save(*series_);
    saved_step_ = step;
  }

  /// Throws if too many steps were skipped, or the save that is under way has failed.
  void after_step(const step_record& record) {
    constexpr int most_skips = 10;
    skips_in_a_row_ = record.skipped ? skips_in_a_row_ + 1 : 0;
    if (skips_in_a_row_ == most_skips)
      diverged("the gradients were not finite in " + std::to_string(most_skips) + " steps in a row");
    if (series_) series_->poll();
  }

  void wait() {
    if (series_) series_->wait();
  }

 private:
  [[noreturn]] void diverged(const std::string& sign) {
    wait();
    throw std::runtime_error("the run has diverged: " + sign + "; try a lower --learning-rate");
  }

  void claim(const std::string& folder) {
    folder_ = folder;
    gs::checkpoint_series& series = series_.emplace(folder, keep_);
    mesh_->claim(series);
    if (mesh_->is_first && series.latest() != flags_->resume_from)
      throw std::runtime_error(folder +
                               ": another run has saved there since this one started; start again to resume it");
  }

  const any_mesh* mesh_;
  const run_flags* flags_;
  std::int64_t keep_;
  const training_task* task_;
  double highest_sound_loss_ = 0;
  int skips_in_a_row_ = 0;
  std::string folder_;
  std::optional<gs::checkpoint_series> series_;
  std::optional<std::int64_t> saved_step_;
};

/// False if a signal stopped it. A step is logged before it is saved, and saved before it is evaluated.
bool take_steps(const any_mesh& mesh, const run_flags& flags, const training_recipe& r, loop_state& state,
                const training_task& task, run_saver& saver) {
  const std::int64_t last = flags.last_step(r);
  const bool has_folder = !flags.checkpoints.empty();
  std::optional<progress> display;
  if (mesh.is_first && !mesh.is_dry_run) display.emplace(flags.log, state.step, last);
  bool interrupted = false;
  while (state.step < last && !interrupted) {
    step_record record = take_step(r, state, task);
    const bool is_last = state.step == last;
    const bool evaluates = is_last || (flags.eval_every > 0 && state.step % flags.eval_every == 0);
    if (display) evaluates ? display->add_for_now(record) : display->add(record);
    saver.after_step(record);
    if (is_last ? has_folder || flags.has_own_data
                : has_folder && state.step % r.save_every.value == 0 && !record.skipped) {
      saver.save(state.step);
    } else if (is_last) {
      saver.check_sound();
    }
    if (evaluates) record.held_out_loss = task.held_out_loss();
    if (evaluates && display) display->add(record);
    interrupted = is_interrupted(mesh);
  }
  if (display) display->finish();
  if (interrupted) saver.save(state.step);
  return !interrupted;
}

}  // namespace

void prepare_folder(const std::string& folder) {
  std::error_code fault;
  std::filesystem::create_directories(folder, fault);
  if (!fault && ::access(folder.c_str(), W_OK | X_OK) != 0) fault.assign(errno, std::generic_category());
  if (fault) throw std::runtime_error(folder + ": cannot save checkpoints there: " + fault.message());
}

bool train(const any_mesh& mesh, const run_flags& flags, const training_recipe& r, loop_state& state,
           const training_task& task) {
  if (flags.resume_from && state.step >= r.steps && !flags.stop_at)
    say(mesh, "nothing is trained, since it is at step ", state.step,
        " already; raise --steps, or choose another folder");
  if (state.step >= flags.last_step(r)) return true;
  run_saver saver(mesh, flags, r, task);
  if (mesh.has_processes) {
    say(mesh, "Ctrl-C may not leave time to save under mpirun; send it SIGUSR1 instead");
  }
  catch_stop_signals();
  const bool finished = take_steps(mesh, flags, r, state, task, saver);
  if (mesh.is_dry_run) return false;
  saver.wait();
  say(mesh, "at most ", mesh.largest(mesh.memory().peak_bytes), " bytes of tensors on a rank");
  if (saver.saved_step()) say(mesh, "saved step ", state.step, "; go on with --checkpoints ", saver.folder());
  return finished;
}

void announce(const any_mesh& mesh, const run_flags& flags, std::int64_t weights) {
  say(mesh, weights, " weights on ", mesh.description, ", with ", gs::backend_name());
  say(mesh, mesh.largest(mesh.memory().bytes_in_use), " bytes of weights and optimizer state on a rank");
  if (flags.resume_from)
    say(mesh, "resumed from ", gs::checkpoint_series(flags.checkpoints).path_of(*flags.resume_from).string());
}

}  // namespace common
