#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include "gshard/io/checkpoint.hpp"

namespace gshard {

namespace detail {

std::optional<std::int64_t> last_whole_step(const std::filesystem::path& folder);

class folder_lock;
std::shared_ptr<const folder_lock> lock_folder(const std::filesystem::path& folder);

}  // namespace detail

/// Numbered checkpoints in one folder, of which the last few are kept. Only one series at a time may save there.
class checkpoint_series {
 public:
  explicit checkpoint_series(std::filesystem::path folder, std::int64_t keep = 3);

  [[nodiscard]] std::filesystem::path path_of(std::int64_t step) const;

  /// The highest step whose save finished. It only looks at the folder, so on a mesh call `wait` first.
  /// Throws if the folder is itself a checkpoint.
  [[nodiscard]] std::optional<std::int64_t> latest() const;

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
  void wait();

  /// A collective: does as `wait` if the writing has ended or failed, and else returns false at once. Call it at each
  /// step, to hear of a full disk long before the next save.
  bool poll();

 private:
  void claim_on(const detail::context_ptr& ranks);

  void start(std::int64_t step, const detail::saved_tree& tree, bool in_background);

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
