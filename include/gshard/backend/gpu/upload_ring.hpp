#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <memory>
#include <optional>

#include "gshard/backend/gpu/runtime.hpp"
#include "gshard/base/function_ref.hpp"
#include "gshard/base/shape.hpp"

namespace gshard::detail {

/// Copies to a GPU through pinned memory, since a copy from any other may block until the stream drains. One half of
/// that memory is filled while the other is read.
class upload_ring {
 public:
  /// If the host has got a whole half ahead of the stream, it waits for the event that ends that half.
  void copy(std::byte* to, const void* from, index_t bytes, gpu::stream queue,
            function_ref<void(const gpu::event&)> wait) {
    if (!pinned_) pinned_.reset(gpu::allocate_pinned(2 * largest_queued_upload));
    if (used_ + bytes > largest_queued_upload) {
      ends_[half_].emplace(queue);
      if (const auto& end = ends_[1 - half_]) wait(*end);
      half_ = 1 - half_;
      used_ = 0;
    }
    std::byte* const place = pinned_.get() + half_ * largest_queued_upload + used_;
    std::memcpy(place, from, static_cast<std::size_t>(bytes));
    gpu::copy(to, place, static_cast<std::size_t>(bytes), queue);
    constexpr index_t alignment = 256;
    used_ += ceil_div(bytes, alignment) * alignment;
  }

 private:
  std::unique_ptr<std::byte, void (*)(std::byte*)> pinned_{nullptr, gpu::deallocate_pinned};
  std::array<std::optional<gpu::event>, 2> ends_;
  std::size_t half_ = 0;
  index_t used_ = 0;
};

}  // namespace gshard::detail
