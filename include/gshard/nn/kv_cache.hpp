#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "gshard/ops/pad.hpp"
#include "gshard/ops/update_slice.hpp"

namespace gshard::nn {

/// Keys and values [B, T, H, D] that grow along T. Its room doubles when it is full, and else it is written in place.
template <tensor Heads>
class kv_cache {
 public:
  /// The positions so far, which is attention's `key_count`.
  [[nodiscard]] std::int64_t length() const { return length_; }

  /// Both have zeros past `length()`.
  [[nodiscard]] const Heads& keys() const { return keys_; }
  [[nodiscard]] const Heads& values() const { return values_; }

  /// The first call copies nothing.
  void append(Heads keys, Heads values) {
    const std::int64_t added = keys.shape()[1];
    if (values.shape()[1] != added) {
      detail::fail(error_kind::shape, "nn::kv_cache: the keys are ", keys.shape(), ", but the values are ",
                   values.shape());
    }
    if (length_ > 0) {
      detail::check_alike_but_along("nn::kv_cache", detail::access::get("nn::kv_cache", keys_),
                                    detail::access::get("nn::kv_cache", keys), 1);
      detail::check_alike_but_along("nn::kv_cache", detail::access::get("nn::kv_cache", values_),
                                    detail::access::get("nn::kv_cache", values), 1);
    }
    keys_ = extended(std::move(keys_), std::move(keys));
    values_ = extended(std::move(values_), std::move(values));
    length_ += added;
  }

 private:
  [[nodiscard]] Heads extended(Heads held, Heads more) const {
    if (length_ == 0) return more;
    const std::int64_t room = held.shape()[1];
    const std::int64_t needed = length_ + more.shape()[1];
    if (needed > room) held = pad<1>(held, 0, std::max(needed, 2 * room) - room);
    return update_slice<1>(std::move(held), more, length_);
  }

  Heads keys_;
  Heads values_;
  std::int64_t length_ = 0;
};

}  // namespace gshard::nn
