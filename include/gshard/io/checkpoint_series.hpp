#pragma once

#include <atomic>
#include <charconv>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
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
    std::from_chars(name.data() + (name.find('-') + 1), name.data() + name.size(), step);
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

/// A series may be made for a folder that cannot be read. That is reported when it is used.
template <class = void>
std::optional<std::int64_t> last_step_if_any(const std::filesystem::path& folder) {
  try {
    return last_whole_step(folder);
  } catch (const std::exception&) {
    return std::nullopt;
  }
}
GSHARD_DETAIL_COMPILED(last_step_if_any<>)

// These are defined in io/folder_lock.hpp.
class folder_lock;
template <class = void>
std::shared_ptr<const folder_lock> lock_folder(const std::filesystem::path& folder);

}  // namespace detail

/// Numbered checkpoints in one folder, of which the last few are kept. Only one series at a time may save there.
class checkpoint_series {
 public:
  explicit checkpoint_series(std::filesystem::path folder, std::int64_t keep = 3)
      : folder_(std::move(folder)), keep_(keep), last_seen_(detail::last_step_if_any(folder_).value_or(-1)) {
    if (keep < 1)
      detail::fail(error_kind::invalid_argument, "checkpoint_series: keep is ", keep, ", but must be at least 1");
  }

  [[nodiscard]] std::filesystem::path path_of(std::int64_t step) const { return folder_ / detail::text("step-", step); }

  /// The highest step whose save finished. It only looks at the folder, so on a mesh call `wait` first.
  /// Throws if the folder is itself a checkpoint.
  [[nodiscard]] std::optional<std::int64_t> latest() const {
    const std::optional<std::int64_t> last = detail::last_whole_step(folder_);
    std::atomic_ref(last_seen_).store(last.value_or(-1));  // ranks that are threads may share a series to read
    return last;
  }

  /// A collective: keeps the folder for this series, until it is destroyed. Throws if another has it, or has saved a
  /// later step there since this one last looked. The first save does it, but calling it earlier wastes no work.
  template <class... Axes>
  void claim(const mesh<Axes...>& ranks) {
    claim_on(detail::access::context_of(ranks));
  }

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

  /// A collective: does as `wait` if the writing has ended or failed, and else returns false at once. Call it at each
  /// step, to hear of a full disk long before the next save.
  bool poll() {
    if (ranks_ && !pending_.has_ended()) return false;
    wait();
    return true;
  }

 private:
  template <class = void>
  void claim_on(const detail::context_ptr& ranks) {
    if (is_claimed_ || ranks->space().is_dry()) return;
    detail::succeed_together("checkpoint_series", ranks, [&] {
      if (ranks->rank() != 0) return;
      auto lock = detail::lock_folder(folder_);
      if (const auto last = detail::last_step_if_any(folder_); last > std::atomic_ref(last_seen_).load()) {
        detail::fail(error_kind::file, folder_.string(), ": another run has saved step ", last.value_or(0),
                     " there since this one started; resume from that, or choose another folder");
      }
      lock_ = std::move(lock);
    });
    is_claimed_ = true;
  }

  template <class = void>
  void start(std::int64_t step, const detail::saved_tree& tree, bool in_background) {
    if (step < 0)
      detail::fail(error_kind::invalid_argument, "checkpoint_series: the step is ", step, ", but must be at least 0");
    wait();
    const detail::context_ptr& ranks = detail::ranks_of("save", tree.tensors);
    claim_on(ranks);
    detail::succeed_together("save", ranks, [&] {
      if (ranks->rank() != 0 || ranks->space().is_dry()) return;
      if (std::filesystem::is_symlink(path_of(step)))
        std::filesystem::remove(path_of(step));  // so that its target stays
    });
    pending_ = detail::access::make<pending_save>(detail::start_save(path_of(step), tree, in_background));
    ranks_ = ranks;
    step_ = step;
  }

  std::filesystem::path folder_;
  std::int64_t keep_;
  mutable std::int64_t last_seen_;
  bool is_claimed_ = false;
  std::shared_ptr<const detail::folder_lock> lock_;  // on rank 0, and it outlasts the writing
  pending_save pending_;
  detail::context_ptr ranks_;  // set while a save is under way
  std::int64_t step_ = 0;
};

}  // namespace gshard
