#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "gshard/backend/engine.hpp"
#include "gshard/backend/memory.hpp"
#include "gshard/base/error.hpp"
#include "gshard/base/shape.hpp"

namespace gshard::detail {

/// Caches freed blocks by size. Each buffer keeps its pool alive, and any thread may drop one.
class pool : public std::enable_shared_from_this<pool> {
 public:
  /// A dry pool keeps the same accounts, but its addresses lead nowhere.
  explicit pool(bool dry) : dry_(dry) {}
  pool(const pool&) = delete;
  pool& operator=(const pool&) = delete;
  ~pool() { release_cached(); }

  /// A block that `lasts` is not rounded up to a size that others are likely to ask for.
  buffer allocate(const engine& source, const char* operation, index_t bytes, bool lasts = false) {
    const block taken =
        take(source, operation,
             lasts ? std::max<index_t>(ceil_div(bytes, cache_line), 1) * cache_line : size_class(bytes), lasts);
    return {taken.data, [owner = shared_from_this(), size = taken.size](std::byte* data) { owner->give(data, size); }};
  }

  /// While the result lasts, freed blocks are neither reused nor released, because a transfer may still touch them.
  std::shared_ptr<void> hold_freed_blocks() {
    const std::scoped_lock lock(mutex_);
    ++holds_;
    return {this, [owner = shared_from_this()](void* /*self*/) { owner->end_hold(); }};
  }

  void trim() {
    const std::scoped_lock lock(mutex_);
    release_cached();
  }

  [[nodiscard]] memory_stats stats() const {
    const std::scoped_lock lock(mutex_);
    return stats_;
  }

 private:
  struct block {
    std::byte* data;
    index_t size;
  };

  static constexpr index_t cache_line = 64;

  // Eight classes per power of two waste at most an eighth, and let sizes that depend on the data share blocks.
  static index_t size_class(index_t bytes) {
    const auto step = std::max(cache_line, static_cast<index_t>(std::bit_floor(static_cast<std::uint64_t>(bytes)) / 8));
    return std::max<index_t>(ceil_div(bytes, step), 1) * step;
  }

  block take(const engine& source, const char* operation, index_t size, bool lasts) {
    const std::scoped_lock lock(mutex_);
    block found{nullptr, size};
    for (auto bin = cached_.lower_bound(size); bin != cached_.end() && bin->first / 2 < size; ++bin) {
      if (lasts && bin->first > size) break;
      if (bin->second.empty()) continue;
      found = {bin->second.back(), bin->first};
      bin->second.pop_back();
      break;
    }
    if (found.data == nullptr) found.data = reserve(source, operation, size);
    stats_.bytes_in_use += found.size;
    stats_.peak_bytes = std::max(stats_.peak_bytes, stats_.bytes_in_use);
    return found;
  }

  std::byte* reserve(const engine& source, const char* operation, index_t size) {
    // Shapes that keep growing would otherwise leave a trail of blocks that nothing asks for again.
    constexpr index_t too_little_to_matter = index_t{64} << 20;
    if (stats_.reserved_bytes > 4 * stats_.peak_bytes + too_little_to_matter) release_cached();
    std::byte* data = dry_ ? unused_address() : source.reserve(size);
    if (data == nullptr) {
      release_cached();
      data = source.reserve(size);
    }
    if (data == nullptr) {
      fail(error_kind::out_of_memory, operation, ": cannot allocate ", size, " bytes, with ", stats_.bytes_in_use,
           " in use on this rank");
    }
    stats_.reserved_bytes += size;
    ++stats_.system_allocations;
    return data;
  }

  // Blocks may overlap, but no two start at one place.
  [[nodiscard]] std::byte* unused_address() const {
    const index_t address = (index_t{1} << 60) + stats_.system_allocations * cache_line;
    return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  void give(std::byte* data, index_t size) {
    const std::scoped_lock lock(mutex_);
    holds_ == 0 ? cached_[size].push_back(data) : held_.push_back({data, size});
    stats_.bytes_in_use -= size;
  }

  void end_hold() {
    const std::scoped_lock lock(mutex_);
    if (--holds_ > 0) return;
    for (const block& freed : std::exchange(held_, {})) cached_[freed.size].push_back(freed.data);
  }

  void release_cached() {
    for (const auto& [size, blocks] : cached_) {
      stats_.reserved_bytes -= size * std::ssize(blocks);
      if (dry_) continue;
      for (std::byte* data : blocks) engine::release(data, size);
    }
    cached_.clear();
  }

  mutable std::mutex mutex_;
  std::map<index_t, std::vector<std::byte*>> cached_;
  memory_stats stats_;
  bool dry_;
  int holds_ = 0;
  std::vector<block> held_;
};

}  // namespace gshard::detail
