#pragma once

#include <cstdint>
#include <initializer_list>
#include <ostream>
#include <stdexcept>
#include <string>

namespace gshard {

enum class error_kind : std::uint8_t {
  shape,                ///< Sizes that do not fit. Every rank sees it, and the mesh stays usable.
  invalid_argument,     ///< A bad option, setting or handle.
  mesh,                 ///< Mesh sizes that cannot be launched, or a mesh used after its run.
  out_of_memory,        ///< An allocation failed.
  collective_mismatch,  ///< Ranks reached different collectives.
  rank_failed,          ///< A rank threw something other than a gshard::error.
  timeout,              ///< A rank stalled for longer than GSHARD_TIMEOUT.
  backend,              ///< MPI or the GEMM library reported a failure.
  file,                 ///< A file cannot be read or written, is corrupt, or does not fit. Every rank sees it.
  check_failed,         ///< A check of gshard::testing found a difference.
};

/// Everything that gshard throws.
class error : public std::runtime_error {
 public:
  error(error_kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  [[nodiscard]] error_kind kind() const noexcept { return kind_; }

 private:
  error_kind kind_;
};

namespace detail {

/// Anything that streams, so that each message does not compile a stream of its own.
struct printable {
  const void* value;
  void (*print)(std::ostream&, const void*);
};

template <class T>
void print_as(std::ostream& out, const void* value) {
  out << *static_cast<const T*>(value);
}

std::string concatenate(std::initializer_list<printable> parts);

template <class... Parts>
std::string text(const Parts&... parts) {
  return concatenate({{static_cast<const void*>(&parts), print_as<Parts>}...});
}

template <class Range>
std::string joined(const Range& items, const char* separator = ", ") {
  std::string all;
  const char* before = "";
  for (const auto& item : items) {
    all += text(before, item);
    before = separator;
  }
  return all;
}

[[noreturn, gnu::cold]] void throw_error(error_kind kind, std::initializer_list<printable> parts);

template <class... Parts>
[[noreturn]] void fail(error_kind kind, const Parts&... parts) {
  throw_error(kind, {{static_cast<const void*>(&parts), print_as<Parts>}...});
}

}  // namespace detail

}  // namespace gshard
