#pragma once

#include <algorithm>
#include <vector>

#include "gshard/backend/copy.hpp"
#include "gshard/comm/transport.hpp"

namespace gshard::detail {

/// Parcels as a message-passing library wants them: one stretch of one buffer per member, in order. Parcels that
/// already lie that way are used where they are.
class staging {
 public:
  /// The parcels of member `skipped` are left out, and gaps between members are allowed only if there is one.
  staging(executor& space, const call& c, int members, parcels all, int skipped = -1)
      : space_(&space),
        type_(c.type),
        counts_(static_cast<std::size_t>(members)),
        offsets_(static_cast<std::size_t>(members)) {
    bool in_place = true;
    for (const parcel& p : all) {
      if (p.member == skipped) continue;
      if (parcels_.empty()) base_ = p.data.data;
      const bool may_jump = skipped >= 0 && count(p.member) == 0 && p.data.data >= end_;
      in_place = in_place && p.data.is_dense() && (parcels_.empty() || p.data.data == end_ || may_jump);
      end_ = p.data.data + p.data.bytes();
      counts_[static_cast<std::size_t>(p.member)] += p.data.size();
      parcels_.push_back(p);
    }
    if (!in_place || parcels_.empty()) lay_out(c);
    const std::vector<view> places = stretches();
    for (std::size_t i = parcels_.size(); i-- > 0;) {
      offsets_[static_cast<std::size_t>(parcels_[i].member)] = (places[i].data - base_) / bytes_of(type_);
    }
  }

  [[nodiscard]] std::byte* data() const { return base_; }
  [[nodiscard]] index_t count(int member) const { return counts_[static_cast<std::size_t>(member)]; }
  [[nodiscard]] view stretch(int member) const {
    return view::dense(base_ + offsets_[static_cast<std::size_t>(member)] * bytes_of(type_), type_, {count(member)});
  }

  [[nodiscard]] std::span<const index_t> counts() const { return counts_; }

  void pack() const {
    if (!owner_) return;
    const std::vector<view> places = stretches();
    for (std::size_t i = 0; i < places.size(); ++i) copy(*space_, places[i], parcels_[i].data);
  }

  void unpack() const {
    if (!owner_) return;
    const std::vector<view> places = stretches();
    for (std::size_t i = 0; i < places.size(); ++i) copy(*space_, parcels_[i].data, places[i]);
  }

 private:
  void lay_out(const call& c) {
    index_t bytes = 0;
    for (const parcel& p : parcels_) bytes += p.data.bytes();
    owner_ = space_->allocate(c.operation, bytes);
    base_ = owner_.get();
    end_ = base_ + bytes;
  }

  /// Where each parcel lies in the buffer.
  [[nodiscard]] std::vector<view> stretches() const {
    std::vector<view> places;
    std::byte* next = base_;
    for (const parcel& p : parcels_) {
      places.push_back(owner_ ? view::dense(next, type_, p.data.shape) : p.data);
      next += p.data.bytes();
    }
    return places;
  }

  executor* space_;
  dtype type_;
  std::vector<parcel> parcels_;
  std::vector<index_t> counts_;
  std::vector<index_t> offsets_;
  buffer owner_;
  std::byte* base_ = nullptr;
  std::byte* end_ = nullptr;
};

/// What a rank sends to itself in an all-to-all, which staging leaves out.
inline void copy_own_parcels(executor& space, const group& members, parcels sent, parcels received) {
  const parcels from = parcels_of(sent, members.self);
  const parcels to = parcels_of(received, members.self);
  for (std::size_t i = 0; i < from.size(); ++i) copy(space, to[i].data, from[i].data);
}

}  // namespace gshard::detail
