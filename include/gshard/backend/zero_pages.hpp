#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <span>
#include <vector>

#include "gshard/base/shape.hpp"

namespace gshard::detail {

/// Read-only zeros that take addresses but no memory. They are what a dry run's tensors hold.
class zero_pages {
 public:
  zero_pages() = default;
  zero_pages(const zero_pages&) = delete;
  zero_pages& operator=(const zero_pages&) = delete;
  ~zero_pages() {
    for (const std::span<std::byte> region : regions_) munmap(region.data(), region.size());
  }

  /// They last as long as this does.
  std::byte* at_least(index_t bytes) {
    if (regions_.empty() || std::ssize(regions_.back()) < bytes) {
      const auto size = 2 * static_cast<std::size_t>(bytes) + 1;
      void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      if (start == MAP_FAILED)
        fail(error_kind::out_of_memory, "local: a dry run cannot map ", bytes, " bytes of zeros");
      regions_.emplace_back(static_cast<std::byte*>(start), size);
    }
    return regions_.back().data();
  }

 private:
  std::vector<std::span<std::byte>> regions_;
};

}  // namespace gshard::detail
