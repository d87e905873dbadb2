#pragma once

// The standard streams can neither sync a file nor say why a write failed.

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <system_error>
#include <utility>

#include "gshard/base/shape.hpp"

namespace gshard::detail {

template <class... Parts>
[[noreturn]] void fail_file(const std::filesystem::path& path, const Parts&... parts) {
  fail(error_kind::file, path.string(), ": ", parts...);
}

class open_file {
 public:
  static constexpr int to_read = O_RDONLY | O_NONBLOCK;  // a pipe must not stall the rank
  static constexpr int to_create = O_WRONLY | O_CREAT | O_EXCL;
  static constexpr int to_fill = O_WRONLY;

  open_file(std::filesystem::path path, int mode)
      : path_(std::move(path)), descriptor_(::open(path_.c_str(), mode | O_CLOEXEC, 0666)) {
    check(descriptor_, "open");
  }
  open_file(const open_file&) = delete;
  open_file& operator=(const open_file&) = delete;
  ~open_file() { ::close(descriptor_); }

  [[nodiscard]] index_t size() const { return static_cast<index_t>(std::filesystem::file_size(path_)); }

  void read(void* to, index_t offset, index_t bytes) const {
    for (index_t done = 0; done < bytes;) {
      const index_t got =
          ::pread(descriptor_, static_cast<char*>(to) + done, static_cast<std::size_t>(bytes - done), offset + done);
      if (got == 0) fail_file(path_, "it is cut short at byte ", offset + done);
      done += check(got, "read");
    }
  }

  void write(const void* from, index_t offset, index_t bytes) const {
    for (index_t done = 0; done < bytes;) {
      done += check(::pwrite(descriptor_, static_cast<const char*>(from) + done, static_cast<std::size_t>(bytes - done),
                             offset + done),
                    "write");
    }
  }

  /// Of a folder, this makes the names in it last.
  void sync() const { check(::fsync(descriptor_), "sync"); }

  [[nodiscard]] int descriptor() const { return descriptor_; }

 private:
  index_t check(index_t result, const char* action) const {  // NOLINT(modernize-use-nodiscard): only a count is of use
    if (result < 0) fail_file(path_, "cannot ", action, " it: ", std::generic_category().message(errno));
    return result;
  }

  std::filesystem::path path_;
  int descriptor_;
};

inline void sync_folder(const std::filesystem::path& folder) { open_file(folder, O_RDONLY | O_DIRECTORY).sync(); }

/// Makes a folder and those above it, so that they survive a power cut.
inline void make_folder(const std::filesystem::path& folder) {
  if (std::filesystem::is_directory(folder)) return;
  const std::filesystem::path parent = std::filesystem::absolute(folder).parent_path();
  make_folder(parent);
  std::filesystem::create_directory(folder);
  sync_folder(parent);
}

}  // namespace gshard::detail
