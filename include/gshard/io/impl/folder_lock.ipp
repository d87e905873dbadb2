#pragma once

// Keeps a second run out of a series' folder. The kernel drops a lock when its process dies, so none goes stale. It is
// on a file that is open for writing, because NFS and Lustre lock a folder on one node only.

#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <memory>

#include "gshard/io/checkpoint_series.hpp"
#include "gshard/io/impl/file.hpp"

namespace gshard::detail {

class folder_lock {
 public:
  explicit folder_lock(const std::filesystem::path& folder) : path_(std::filesystem::absolute(folder) / "gshard.lock") {
    // A holder removes the file before it lets go, so the one that was locked may no longer have the name.
    constexpr int most_tries = 100;
    for (int tries = 0; tries < most_tries && (!file_ || !has_the_name()); ++tries) {
      file_ = std::make_unique<open_file>(path_, O_RDWR | O_CREAT);
      // Any other failure is a file system that has no locks, where saving must still work.
      if (::flock(file_->descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        fail_file(folder, "another run is saving there; stop that one, or choose another folder");
    }
  }
  folder_lock(const folder_lock&) = delete;
  folder_lock& operator=(const folder_lock&) = delete;

  ~folder_lock() {
    if (has_the_name()) ::unlink(path_.c_str());
  }

 private:
  [[nodiscard]] bool has_the_name() const {
    struct stat held{};
    struct stat named{};
    return ::fstat(file_->descriptor(), &held) == 0 && ::stat(path_.c_str(), &named) == 0 &&
           held.st_ino == named.st_ino;
  }

  std::filesystem::path path_;
  std::unique_ptr<open_file> file_;
};

GSHARD_DETAIL_INLINE std::shared_ptr<const folder_lock> lock_folder(const std::filesystem::path& folder) {
  make_folder(std::filesystem::absolute(folder));
  return std::make_shared<const folder_lock>(folder);
}

}  // namespace gshard::detail
