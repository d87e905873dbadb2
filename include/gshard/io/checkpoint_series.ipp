#pragma once

#include <atomic>
#include <charconv>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "gshard/io/checkpoint_series.hpp"
#include "gshard/io/impl/agree.hpp"
#include "gshard/io/impl/checkpoint.hpp"

namespace gshard {

namespace detail {

/// The steps that have a folder, and whether each one's save finished.
inline std::map<std::int64_t, bool> steps_in(const std::filesystem::path& folder) {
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

GSHARD_DETAIL_INLINE std::optional<std::int64_t> last_whole_step(const std::filesystem::path& folder) {
  if (std::filesystem::exists(folder / index_file_name)) {
    fail(error_kind::invalid_argument, folder.string(), ": it is one checkpoint; name the folder that holds it");
  }
  std::optional<std::int64_t> last;
  for (const auto& [step, is_whole] : steps_in(folder)) {
    if (is_whole) last = step;
  }
  return last;
}

/// Of the steps up to `newest`, removes all but the last `keep` whole ones.
inline void remove_old_steps(const std::filesystem::path& folder, std::int64_t newest, std::int64_t keep) {
  const std::map<std::int64_t, bool> steps = steps_in(folder);
  std::int64_t kept = 0;
  for (auto older = std::make_reverse_iterator(steps.upper_bound(newest)); older != steps.rend(); ++older) {
    if (!older->second || ++kept > keep) remove_checkpoint(folder / text("step-", older->first));
  }
}

/// A series may be made for a folder that cannot be read. That is reported when it is used.
inline std::optional<std::int64_t> last_step_if_any(const std::filesystem::path& folder) {
  try {
    return last_whole_step(folder);
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace detail

GSHARD_DETAIL_INLINE checkpoint_series::checkpoint_series(std::filesystem::path folder, std::int64_t keep)
    : folder_(std::move(folder)), keep_(keep), last_seen_(detail::last_step_if_any(folder_).value_or(-1)) {
  if (keep < 1)
    detail::fail(error_kind::invalid_argument, "checkpoint_series: keep is ", keep, ", but must be at least 1");
}

GSHARD_DETAIL_INLINE std::filesystem::path checkpoint_series::path_of(std::int64_t step) const {
  return folder_ / detail::text("step-", step);
}

GSHARD_DETAIL_INLINE std::optional<std::int64_t> checkpoint_series::latest() const {
  const std::optional<std::int64_t> last = detail::last_whole_step(folder_);
  std::atomic_ref(last_seen_).store(last.value_or(-1));  // ranks that are threads may share a series to read
  return last;
}

GSHARD_DETAIL_INLINE void checkpoint_series::wait() {
  if (!ranks_) return;
  const detail::context_ptr ranks = std::exchange(ranks_, nullptr);
  pending_.wait();
  detail::succeed_together("save", ranks, [&] {
    if (ranks->rank() == 0 && !ranks->space().is_dry()) detail::remove_old_steps(folder_, step_, keep_);
  });
}

GSHARD_DETAIL_INLINE bool checkpoint_series::poll() {
  if (ranks_ && !pending_.has_ended()) return false;
  wait();
  return true;
}

GSHARD_DETAIL_INLINE void checkpoint_series::claim_on(const detail::context_ptr& ranks) {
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

GSHARD_DETAIL_INLINE void checkpoint_series::start(std::int64_t step, const detail::saved_tree& tree,
                                                   bool in_background) {
  if (step < 0)
    detail::fail(error_kind::invalid_argument, "checkpoint_series: the step is ", step, ", but must be at least 0");
  wait();
  const detail::context_ptr& ranks = detail::ranks_of("save", tree.tensors);
  claim_on(ranks);
  detail::succeed_together("save", ranks, [&] {
    if (ranks->rank() != 0 || ranks->space().is_dry()) return;
    if (std::filesystem::is_symlink(path_of(step))) std::filesystem::remove(path_of(step));  // so that its target stays
  });
  pending_ = detail::access::make<pending_save>(detail::start_save(path_of(step), tree, in_background));
  ranks_ = ranks;
  step_ = step;
}

}  // namespace gshard
