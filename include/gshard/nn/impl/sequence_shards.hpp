#pragma once

// Which positions of a split sequence each rank attends with. Under a causal mask the last of several blocks would do
// the most work, so positions are then dealt out in turn, as in striped attention (arXiv 2311.09431).

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "gshard/backend/copy.hpp"
#include "gshard/core/impl/reshard.hpp"
#include "gshard/core/tape.hpp"

namespace gshard::detail {

/// Positions first, first + stride, and so on.
struct progression {
  index_t first = 0;
  index_t stride = 1;
  index_t count = 0;

  /// How many of its positions would be before this one, if it had no ends.
  [[nodiscard]] index_t steps_to(index_t position) const {
    return position > first ? ceil_div(position - first, stride) : -((first - position) / stride);
  }

  /// Its own that are in a range, by number.
  [[nodiscard]] interval within(interval range) const {
    const auto before = [&](index_t position) { return std::clamp<index_t>(steps_to(position), 0, count); };
    return {before(range.offset), before(range.offset + range.size) - before(range.offset)};
  }

  /// Those that a view has along a dimension, where its first element is at `origin`.
  [[nodiscard]] view pick(const view& all, int dim, index_t origin = 0) const {
    const interval own = within({origin, all.shape[dim]});
    view some = all.slice(dim, first + own.offset * stride - origin, own.size);
    some.strides[dim] *= stride;
    return some;
  }
};

/// Room for an array like x, whose local box need not be the one that its layout gives.
inline array blank_like(const char* operation, const array& x, dtype type) {
  array result = form_of(x);
  result.type = type;
  result.adopted = false;
  allocate(operation, result);
  return result;
}

/// For arrays [B, T, ...]. While one is dealt, its local box counts its positions from 0.
class sequence_shards {
 public:
  static constexpr const char* operation = "nn::attention";

  sequence_shards(const array& x, bool deals)
      : ranks_(x.ranks),
        split_(x.placed[1]),
        members_(&ranks_->group_along(split_.set())),
        deals_(deals && size() > 1) {}

  [[nodiscard]] int size() const { return members_->size(); }

  /// Of the member that is so many places on.
  [[nodiscard]] progression positions(index_t length, int places) const {
    const int member = (members_->self + places) % size();
    if (deals_) return {member, size(), ceil_div(std::max<index_t>(length - member, 0), size())};
    const interval block = block_of_member(length, member);
    return {block.offset, 1, block.size};
  }

  [[nodiscard]] array room_for(const array& x, int places, dtype type) const {
    array form = form_of(x);
    const progression theirs = positions(x.shape[1], places);
    form.local.set(1, {deals_ ? 0 : theirs.first, theirs.count});
    return blank_like(operation, form, type);
  }

  [[nodiscard]] array dealt(array x) const {
    if (!deals_) return x;
    const array stripe = room_for(x, 0, x.type);
    move(x, stripe, true);
    return stripe;
  }

  [[nodiscard]] array collected(array stripe) const {
    if (!deals_) return stripe;
    const array x = uninitialized_like(operation, stripe, stripe.type);
    move(x, stripe, false);
    return x;
  }

  /// Starts to pass a block to the member before, and gives the one that replaces it, which is so many places on.
  [[nodiscard]] arriving pass(const array& leaving, int places) const {
    arriving next(room_for(leaving, places, leaving.type));
    next.work = pass_round_ring(operation, *members_, leaving, *next.value);
    return next;
  }

 private:
  [[nodiscard]] interval block_of_member(index_t length, int member) const {
    return ranks_->mesh().interval_of(members_->rank(member), split_, length);
  }

  void move(const array& x, const array& stripe, bool to_stripes) const {
    const index_t length = x.shape[1];
    std::vector<parcel> of_block;
    std::vector<parcel> of_stripe;
    for (int member = 0; member < size(); ++member) {
      const view theirs = positions(length, member + size() - members_->self).pick(x.data(), 1, x.local.offset[1]);
      const interval mine = positions(length, 0).within(block_of_member(length, member));
      const view from_them = stripe.data().slice(1, mine.offset, mine.size);
      if (theirs.size() > 0) of_block.push_back({member, theirs});
      if (from_them.size() > 0) of_stripe.push_back({member, from_them});
    }
    call c = call_for(collective::all_to_all, operation, members_->axes, x, x.placed);
    c.arguments += to_stripes ? 1 : 0;
    ranks_->all_to_all(collective::all_to_all, c, to_stripes ? of_block : of_stripe, to_stripes ? of_stripe : of_block);
  }

  context_ptr ranks_;
  axis_list split_;
  const group* members_;
  bool deals_;
};

}  // namespace gshard::detail
