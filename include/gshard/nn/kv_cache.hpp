#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "gshard/ops/from_host.hpp"
#include "gshard/ops/pad.hpp"
#include "gshard/ops/update_slice.hpp"

namespace gshard::nn {

/// Keys and values [B, T, H, D] that grow along T. Its room doubles when it is full, and else it is written in place.
template <tensor Heads>
class kv_cache {
 public:
  /// The positions in the longest sequence, which is attention's `key_count`.
  [[nodiscard]] std::int64_t length() const { return lengths_.empty() ? 0 : std::ranges::max(lengths_); }
  /// Those in each sequence, which are attention's `key_counts`. There are none before the first `append`.
  [[nodiscard]] const std::vector<std::int64_t>& lengths() const { return lengths_; }

  /// Past a sequence's length, both have zeros or what `truncate` cut off.
  [[nodiscard]] const Heads& keys() const { return keys_; }
  [[nodiscard]] const Heads& values() const { return values_; }

  /// The next `append` makes room for so many positions, so that later ones copy nothing up to there.
  void reserve(std::int64_t positions) { reserved_ = positions; }

  /// Puts them after each sequence's last position. Unless room was reserved, the first call copies nothing.
  void append(Heads keys, Heads values) {
    const std::int64_t added = keys.shape()[1];
    if (values.shape()[1] != added) {
      detail::fail(error_kind::shape, "nn::kv_cache: the keys are ", keys.shape(), ", but the values are ",
                   values.shape());
    }
    if (length() > 0) {
      detail::check_alike_but_along("nn::kv_cache", detail::access::get("nn::kv_cache", keys_),
                                    detail::access::get("nn::kv_cache", keys), 1);
      detail::check_alike_but_along("nn::kv_cache", detail::access::get("nn::kv_cache", values_),
                                    detail::access::get("nn::kv_cache", values), 1);
    }
    lengths_.resize(static_cast<std::size_t>(keys.shape()[0]));
    keys_ = extended(std::move(keys_), std::move(keys));
    values_ = extended(std::move(values_), std::move(values));
    for (std::int64_t& each : lengths_) each += added;
  }

  /// Forgets the positions from `length` on, with no copy.
  void truncate(std::int64_t length) { truncate(std::vector<std::int64_t>(lengths_.size(), length)); }

  /// The same with a length for each sequence.
  void truncate(const std::vector<std::int64_t>& lengths) {
    if (!lengths_.empty() && lengths.size() != lengths_.size()) {
      detail::fail(error_kind::shape, "nn::kv_cache: it has ", lengths_.size(), " sequences, but was given ",
                   lengths.size(), " lengths");
    }
    if (std::ranges::any_of(lengths, [](std::int64_t each) { return each < 0; }))
      detail::fail(error_kind::invalid_argument, "nn::kv_cache: it cannot be cut to a negative length");
    for (std::size_t b = 0; b < lengths_.size(); ++b) lengths_[b] = std::min(lengths_[b], lengths[b]);
  }

 private:
  [[nodiscard]] Heads extended(Heads held, Heads more) const {
    const std::int64_t added = more.shape()[1];
    if (length() == 0) return added >= reserved_ ? std::move(more) : pad<1>(more, 0, reserved_ - added);
    const std::int64_t room = held.shape()[1];
    const std::int64_t needed = std::max(length() + added, reserved_);
    if (needed > room) held = pad<1>(held, 0, (needed == reserved_ ? needed : std::max(needed, 2 * room)) - room);
    if (std::ranges::min(lengths_) == length()) return update_slice<1>(std::move(held), more, length());
    constexpr detail::layout whole_positions = detail::layout_of<Heads>.with_whole_dim(1);
    return update_slice<1>(std::move(held), shard<detail::spec_for<mesh_of<Heads>, whole_positions>>(more),
                           from_global<spec<whole>>(more.mesh(), {lengths_.size()}, lengths_));
  }

  Heads keys_;
  Heads values_;
  std::vector<std::int64_t> lengths_;
  std::int64_t reserved_ = 0;
};

}  // namespace gshard::nn
