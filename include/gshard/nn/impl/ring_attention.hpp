#pragma once

// Attention and its gradient for one rank's queries. Where the sequence is split, the blocks of keys and values go
// round a ring, each while the one before is multiplied, and their gradients follow them. Else there is one block.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <optional>
#include <utility>

#include "gshard/nn/impl/fused_attention.hpp"
#include "gshard/nn/impl/sequence_shards.hpp"
#include "gshard/nn/impl/tiled_attention.hpp"

namespace gshard::detail {

/// Takes one block's means and softmax states into those of the blocks before. A team takes a query of one head.
template <class A>
struct merge_blocks_kernel {
  const softmax_state<A>* block_states;
  const A* block_means;
  softmax_state<A>* states;
  A* means;
  index_t depth;

  GSHARD_FUNCTION void operator()(index_t row, const row_team& team) const {
    const softmax_state<A> more = block_states[row];
    if (more.total == 0) return;
    const softmax_state<A> so_far = states[row].total == 0 ? softmax_state<A>{more.peak, 0} : states[row];
    const A peak = maximum_op{}(so_far.peak, more.peak);
    const A earlier = so_far.total * std::exp(shift_op{}(so_far.peak, peak));
    const A later = more.total * std::exp(shift_op{}(more.peak, peak));
    team.barrier();
    if (team.leads()) states[row] = {peak, earlier + later};
    const A factor = 1 / (earlier + later);
    for (index_t i = row * depth + team.rank(); i < (row + 1) * depth; i += team.size())
      means[i] = (earlier * means[i] + later * block_means[i]) * factor;
  }
};

template <class T>
class ring_attention {
 public:
  static constexpr const char* operation = "nn::attention";

  /// k and v have the heads that this rank's queries need, and are split along the sequence as q is. Each head of q,
  /// and of the bias, stands for `folded` of them.
  ring_attention(array q, array k, array v, attention_call options, index_t folded)
      : shards_(q, is_lopsided(q, options)),
        q_(shards_.dealt(std::move(q))),
        k_(shards_.dealt(std::move(k))),
        v_(shards_.dealt(std::move(v))),
        options_(std::move(options)),
        folded_(folded),
        y_(shards_.room_for(
            outline(operation, q_.ranks, q_.type, q_.placed, with_size(q_.shape, 3, v_.shape[3] * folded)), 0,
            q_.type)),
        states_(space(), operation, dtype_of<A>, {row_count(), 2}) {}

  [[nodiscard]] array output() const {
    if (shards_.size() == 1) {
      const auto fused = fused_attention::of(q_, k_, v_, options_, folded_);
      if (!fused || !fused->attend(y_, states_.data)) tiles_for(k_, v_, 0).attend(y_, states_.data);
      return y_;
    }
    const array means = blank_like(operation, y_, dtype_of<A>);
    const array block_means = blank_like(operation, y_, dtype_of<A>);
    const scratch block_states(space(), operation, dtype_of<A>, states_.data.shape);
    each_block([&](int round, const tiled_attention<T>& tiles) {
      if (round == 0) return tiles.attend(means, states_.data);
      tiles.attend(block_means, block_states.data);
      for_teams(space(), row_count(), v_.shape[3],
                merge_blocks_kernel<A>{as<softmax_state<A>>(block_states.data.data), block_means.values<A>(),
                                       as<softmax_state<A>>(states_.data.data), means.values<A>(), v_.shape[3]});
    });
    copy_converting(space(), y_.data(), means.data());
    return shards_.collected(y_);
  }

  void operator()(pullback& back) {
    attention_gradients d{shards_.dealt(back.take()), {}, {}, {}, {}, {}};
    if (!fuses_gradients(back, d)) add_tiled_gradients(back, d);
    back.give(0, std::move(d.q));
    back.give(1, std::move(d.k));
    back.give(2, std::move(d.v));
    back.give(3, std::move(d.bias));
  }

 private:
  using A = accumulator_t<T>;

  /// A window that is no wider than a block gives every rank but the first the same work as it is.
  static bool is_lopsided(const array& q, const attention_call& options) {
    const index_t block = q.shape[1] / q.ranks->mesh().size(q.placed[1].set());
    return options.causal && options.window.value_or(block + 1) > block;
  }

  [[nodiscard]] executor& space() const { return q_.space(); }
  [[nodiscard]] index_t row_count() const { return product(q_.local.shape, 0, 3) * folded_; }
  [[nodiscard]] progression queries() const { return shards_.positions(q_.shape[1], 0); }
  [[nodiscard]] progression keys(int round) const { return shards_.positions(k_.shape[1], round); }

  [[nodiscard]] array zero_addends(array room) const {
    room.placed.partial = q_.placed.split_axes() & ~room.placed.split_axes();
    clear(space(), room.data());
    return room;
  }

  /// Of padding [B, keys], a mask [B, queries, keys] or a bias [H, queries, keys], what one round reads.
  [[nodiscard]] view part_of(const array& table, int round) const {
    if (table.shape.size() == 2) return keys(round).pick(table.data(), 1);
    const index_t folds = table.shape[1] / std::max<index_t>(q_.shape[1], 1);
    const view all =
        view::dense(table.storage.get(), table.type, {table.local.shape[0] * folds, q_.shape[1], table.shape[2]});
    return keys(round).pick(queries().pick(all, 1), 2);
  }

  [[nodiscard]] array room_for_part(const array& table, int round) const {
    const dims shape = part_of(table, round).shape;
    return uninitialized(operation, table.ranks, table.type, layout::replicated(shape.size()), shape);
  }

  [[nodiscard]] tiled_attention<T> tiles_for(const array& k, const array& v, int round) const {
    attention_call own = options_;
    for (array* table : {&own.padding, &own.mask, static_cast<array*>(&own.bias)}) {
      if (!table->ranks || shards_.size() == 1) continue;
      const array part = room_for_part(*table, round);
      copy(space(), part.data(), part_of(*table, round));
      *table = part;
    }
    return {q_, k, v, std::move(own), folded_, queries(), keys(round)};
  }

  void each_block(function_ref<void(int, const tiled_attention<T>&)> visit) const {
    array k = k_;
    array v = v_;
    for (int round = 0; round + 1 < shards_.size(); ++round) {
      arriving next_k = shards_.pass(k, round + 1);
      arriving next_v = shards_.pass(v, round + 1);
      visit(round, tiles_for(k, v, round));
      k = next_k.take();
      v = next_v.take();
    }
    visit(shards_.size() - 1, tiles_for(k, v, shards_.size() - 1));
  }

  void start_key_gradients(const pullback& back, attention_gradients& d, int round) const {
    if (back.wants(1)) d.k = zero_addends(shards_.room_for(k_, round, dtype_of<A>));
    if (back.wants(2)) d.v = zero_addends(shards_.room_for(v_, round, dtype_of<A>));
  }

  [[nodiscard]] bool fuses_gradients(const pullback& back, attention_gradients& d) const {
    const auto fused = shards_.size() == 1 ? fused_attention::of(q_, k_, v_, options_, folded_) : std::nullopt;
    if (!fused) return false;
    if (back.wants(0)) d.q = blank_like(operation, q_, q_.type);
    start_key_gradients(back, d, 0);
    return fused->fill_gradients(y_, states_.data, d);
  }

  void add_tiled_gradients(const pullback& back, attention_gradients& d) {
    d.queries = scratch(space(), operation, dtype_of<A>, {row_count(), 3});
    const index_t depth = v_.shape[3];
    for_teams(space(), row_count(), depth,
              query_gradient_kernel<T>{as<softmax_state<A>>(states_.data.data),
                                       {y_.values<T>(), depth},
                                       {d.y.values<T>(), depth},
                                       as<query_gradient<A>>(d.queries.data.data)});
    y_ = {};
    if (options_.padding.ranks || options_.mask.ranks) {
      const unused_queries<T> unused{{d.y.values<T>(), product(d.y.local.shape, 2)}, q_.local.shape[1]};
      q_ = without_stray_rows<T>(operation, q_, unused);
    }
    if (back.wants(0)) d.q = blank_like(operation, q_, shards_.size() == 1 ? q_.type : dtype_of<A>);
    if (back.wants(3)) d.bias = zero_addends(blank_like(operation, options_.bias, dtype_of<A>));
    if (shards_.size() > 1) return add_ring_gradients(back, d);
    start_key_gradients(back, d, 0);
    tiles_for(k_, v_, 0).add_gradients(d);
  }

  /// A block's gradient gains an addend from each rank, and one more pass takes it home.
  void add_ring_gradients(const pullback& back, attention_gradients& d) const {
    std::array<std::optional<arriving>, 2> sums;
    attention_gradients own = d;
    if (d.q.ranks) own.q = blank_like(operation, d.q, d.q.type);
    if (d.q.ranks) clear(space(), d.q.data());
    each_block([&](int round, const tiled_attention<T>& tiles) {
      if (d.bias.ranks) own.bias = zero_addends(room_for_part(d.bias, round));
      start_key_gradients(back, own, round);
      tiles.add_gradients(own);
      if (d.bias.ranks) copy(space(), part_of(d.bias, round), own.bias.data());
      if (d.q.ranks) add_views(space(), d.q.data(), d.q.data(), own.q.data());
      for (std::size_t i = 0; const array& addend : {own.k, own.v}) {
        std::optional<arriving>& sum = sums[i++];
        if (sum) add_views(space(), addend.data(), addend.data(), sum->take().data());
        if (addend.ranks) sum.emplace(shards_.pass(addend, round + 1));
      }
    });
    if (d.q.ranks) d.q = shards_.collected(rounded(std::move(d.q)));
    if (auto& sum = sums[0]) d.k = shards_.collected(sum->take());
    if (auto& sum = sums[1]) d.v = shards_.collected(sum->take());
  }

  [[nodiscard]] array rounded(array sums) const {
    if (sums.type == q_.type) return sums;
    const array result = blank_like(operation, sums, q_.type);
    copy_converting(space(), result.data(), sums.data());
    return result;
  }

  sequence_shards shards_;
  array q_;
  array k_;
  array v_;
  attention_call options_;
  index_t folded_;
  array y_;
  scratch states_;
};

}  // namespace gshard::detail
