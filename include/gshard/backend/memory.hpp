#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace gshard {

/// One rank's memory pool.
struct memory_stats {
  std::int64_t bytes_in_use = 0;
  std::int64_t peak_bytes = 0;          ///< The most that was ever in use.
  std::int64_t reserved_bytes = 0;      ///< In use, or cached for reuse.
  std::int64_t system_allocations = 0;  ///< Requests that the cache could not serve. A warm step adds none.
};

namespace detail {

using buffer = std::shared_ptr<std::byte>;

template <class T>
T* as(std::byte* bytes) {
  return reinterpret_cast<T*>(bytes);
}

}  // namespace detail

}  // namespace gshard
