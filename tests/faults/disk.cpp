#include "disk.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

namespace faults {
namespace {

std::atomic<disk_fault> planned = disk_fault::none;
std::atomic<std::int64_t> sound_calls = 0;
std::atomic<std::int64_t> calls_made = 0;

template <class Result, class... Arguments>
Result pass_on(const char* name, bool needs_space, Arguments... arguments) {
  if (calls_made++ >= sound_calls) {
    if (planned == disk_fault::kills) std::raise(SIGKILL);
    if (planned == disk_fault::fills && needs_space) {
      errno = ENOSPC;
      return -1;
    }
  }
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

void plan_disk_fault(disk_fault fault, std::int64_t calls) {
  calls_made = 0;
  sound_calls = calls;
  planned = fault;
}

std::int64_t disk_calls() { return calls_made; }

}  // namespace faults

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved
extern "C" ssize_t pwrite(int file, const void* data, size_t bytes, off_t offset) {
  return faults::pass_on<ssize_t>("pwrite", true, file, data, bytes, offset);
}
extern "C" int fsync(int file) { return faults::pass_on<int>("fsync", true, file); }
extern "C" int rename(const char* from, const char* to) noexcept {
  return faults::pass_on<int>("rename", true, from, to);
}
extern "C" int remove(const char* path) noexcept { return faults::pass_on<int>("remove", false, path); }

/// Like an NFS client, the process remembers that a save's file was missing, however soon another rank makes it.
extern "C" int stat(const char* path, struct stat* found) noexcept {
  static std::mutex mutex;
  static std::set<std::string> missing;
  const std::scoped_lock lock(mutex);
  if (missing.contains(path)) {
    errno = ENOENT;
    return -1;
  }
  const int result = fstatat(AT_FDCWD, path, found, 0);
  if (result != 0 && std::string_view(path).find("/part-") != std::string_view::npos) missing.insert(path);
  return result;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
