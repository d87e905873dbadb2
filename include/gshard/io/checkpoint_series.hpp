#pragma once

#include <charconv>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "gshard/io/agree.hpp"
#include "gshard/io/checkpoint.hpp"

namespace gshard {
namespace detail {

/// The steps that have a folder, and whether each one's save finished.
template <class = void>
std::map<std::int64_t, bool> steps_in(const std::filesystem::path& folder) {
  std::map<std::int64_t, bool> steps;
  if (!std::filesystem::exists(folder)) return steps;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    std::int64_t step = -1;
    std::from_chars(name.data() + name.find('-') + 1, name.data() + name.size(), step);
    if (step >= 0 && name == text("step-", step) && entry.is_directory())
      steps[step] = std::filesystem::exists(entry.path() / index_file_name);
  }
  return steps;
}

template <class = void>
std::optional<std::int64_t> last_whole_step(const std::filesystem::path& folder) {
  if (std::filesystem::exists(folder / index_file_name)) {
    fail(error_kind::invalid_argument, folder.string(), ": it is one checkpoint; name the folder that holds it");
  }
  std::optional<std::int64_t> last;
  for (const auto& [step, is_whole] : steps_in(folder)) {
    if (is_whole) last = step;
  }
  return last;
}
GSHARD_DETAIL_COMPILED(last_whole_step<>)

/// Of the steps up to `newest`, removes all but the last `keep` whole ones.
template <class = void>
void remove_old_steps(const std::filesystem::path& folder, std::int64_t newest, std::int64_t keep) {
  const std::map<std::int64_t, bool> steps = steps_in(folder);
  std::int64_t kept = 0;
  for (auto older = std::make_reverse_iterator(steps.upper_bound(newest)); older != steps.rend(); ++older) {
    if (!older->second || ++kept > keep) remove_checkpoint(folder / text("step-", older->first));
  }
}
GSHARD_DETAIL_COMPILED(remove_old_steps<>)

}  // namespace detail

/// Numbered checkpoints in one folder, of which the last few are kept.
class checkpoint_series {
 public:
  explicit checkpoint_series(std::filesystem::path folder, std::int64_t keep = 3)
      : folder_(std::move(folder)), keep_(keep) {
    if (keep < 1)
      detail::fail(error_kind::invalid_argument, "checkpoint_series: keep is ", keep, ", but must be at least 1");
  }

  [[nodiscard]] std::filesystem::path path_of(std::int64_t step) const { return folder_ / detail::text("step-", step); }

  /// The highest step whose save finished. It only looks at the folder, so on a mesh call `wait` first.
  /// Throws if the folder is itself a checkpoint.
  [[nodiscard]] std::optional<std::int64_t> latest() const { return detail::last_whole_step(folder_); }

  /// A collective: waits for the save before, and starts this one in the background.
  template <class Tree>
  void save_in_background(std::int64_t step, const Tree& tree) {
    start(step, detail::contents_of("save", tree), true);
  }

  template <class Tree>
  void save(std::int64_t step, const Tree& tree) {
    start(step, detail::contents_of("save", tree), false);
    wait();
  }

  /// A collective: finishes a save that is under way, and then removes the steps before it that are not kept.
  void wait() {
    if (!ranks_) return;
    const detail::context_ptr ranks = std::exchange(ranks_, nullptr);
    pending_.wait();
    detail::succeed_together("save", ranks, [&] {
      if (ranks->rank() == 0 && !ranks->space().is_dry()) detail::remove_old_steps(folder_, step_, keep_);
    });
  }

 private:
  template <class = void>
  void start(std::int64_t step, const detail::saved_tree& tree, bool in_background) {
    if (step < 0)
      detail::fail(error_kind::invalid_argument, "checkpoint_series: the step is ", step, ", but must be at least 0");
    wait();
    pending_ = detail::access::make<pending_save>(detail::start_save(path_of(step), tree, in_background));
    ranks_ = detail::ranks_of("save", tree.tensors);
    step_ = step;
  }

  std::filesystem::path folder_;
  std::int64_t keep_;
  pending_save pending_;
  detail::context_ptr ranks_;  // set while a save is under way
  std::int64_t step_ = 0;
};

}  // namespace gshard
