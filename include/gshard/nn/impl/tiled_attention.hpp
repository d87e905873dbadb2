#pragma once

// A rank's queries against one block of keys, a tile of scores at a time. The labels are b for the batch, g for the
// key-value heads, r for the query heads that share one, q and k for positions, d for the depth of queries and keys,
// and e for that of values.

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <utility>

#include "gshard/backend/fold.hpp"
#include "gshard/nn/attention.hpp"
#include "gshard/nn/impl/attention_kernels.hpp"
#include "gshard/nn/impl/sequence_shards.hpp"
#include "gshard/nn/impl/stray_rows.hpp"
#include "gshard/ops/impl/contraction.hpp"

namespace gshard::detail {

inline double score_scale(const attention_call& options, index_t depth) {
  return options.scale.value_or(1 / std::sqrt(static_cast<double>(std::max<index_t>(depth, 1))));
}

/// Those of the inputs that need none are empty.
struct attention_gradients {
  array y;
  scratch queries;
  array q, k, v, bias;
};

template <class T>
class tiled_attention {
 public:
  static constexpr const char* operation = "nn::attention";

  /// The padding, mask and bias are those of these queries and keys alone.
  tiled_attention(array q, array k, array v, attention_call options, index_t folded, progression queries,
                  progression keys)
      : q_(std::move(q)),
        k_(std::move(k)),
        v_(std::move(v)),
        options_(std::move(options)),
        heads_{q_.local.offset[2] * folded, q_.local.shape[2] * folded},
        group_size_(q_.shape[2] * folded / std::max<index_t>(k_.shape[2], 1)),
        queries_(queries),
        keys_(keys) {
    if (!options_.padding.ranks && !options_.mask.ranks) return;
    const unseen_keys unseen{options_.padding.values<bool>(), options_.mask.values<bool>(), queries_.count,
                             keys_here(key_count())};
    k_ = without_stray_rows<T>(operation, k_, unseen);
    v_ = without_stray_rows<T>(operation, v_, unseen);
  }

  /// Fills the means of the values, and each query's softmax_state.
  void attend(const array& y, const view& all_states) const {
    auto* const states = as<softmax_state<A>>(all_states.data);
    const index_t depth = v_.shape[3];
    clear(space(), all_states);
    each_block([&](const block& at) {
      const factor means = per_query(at, 'e', depth, dtype_of<A>);
      const bool sees_keys = each_tile(at, [&](interval keys, bool is_first) {
        const factor products = products_of(at, keys);
        const factor weights = in_place_of(at, products);
        for_rows(at, keys.size,
                 running_softmax_kernel<T>{scores_of(at, keys, products), is_first, states, as<T>(weights.data.data),
                                           as<A>(means.data.data), depth});
        multiply(weights, keys_of(v_, at, keys, 'e'), means, !is_first);
      });
      write(y, at, means, sees_keys);
    });
  }

  /// It writes the queries' gradient, and adds to the others.
  void add_gradients(const attention_gradients& d) const {
    each_block([&](const block& at) { add_gradients(at, d); });
  }

 private:
  using A = accumulator_t<T>;

  static constexpr index_t queries_per_tile = 128;

  /// Decoding has so few queries that starting a tile would else take much of its time.
  [[nodiscard]] index_t keys_per_tile() const { return queries_.count <= 4 ? 2048 : 512; }

  /// Some of this rank's queries, whose sequences have equally many keys, and whose groups equally many heads here.
  struct block {
    interval sequences;
    interval heads;
    interval groups;
    interval queries;
    index_t keys;
  };

  [[nodiscard]] executor& space() const { return q_.space(); }
  [[nodiscard]] index_t keys_here(index_t in_all) const { return keys_.within({0, in_all}).size; }
  [[nodiscard]] index_t key_count() const { return options_.key_count.value_or(k_.shape[1]); }

  [[nodiscard]] index_t key_count_of(index_t sequence) const {
    return options_.key_counts.empty() ? key_count()
                                       : options_.key_counts[static_cast<std::size_t>(q_.local.offset[0] + sequence)];
  }

  /// The keys here that the first query here would see if they existed.
  [[nodiscard]] index_t oldest_seen(const block& at) const {
    return keys_.steps_to(queries_.first + at.keys - q_.shape[1] + 1 -
                          std::min(options_.window.value_or(at.keys), at.keys));
  }
  [[nodiscard]] index_t end_of_seen(const block& at) const {
    return options_.causal ? keys_.steps_to(queries_.first + at.keys - q_.shape[1] + 1) : keys_here(at.keys);
  }

  void each_block(function_ref<void(const block&)> visit) const {
    for (index_t first = 0, stop = 0; first < q_.local.shape[0]; first = stop) {
      while (stop < q_.local.shape[0] && key_count_of(stop) == key_count_of(first)) ++stop;
      for (index_t head = 0; head < heads_.size;) {
        const index_t into_group = (heads_.offset + head) % group_size_;
        const index_t left = heads_.size - head;
        const index_t groups = into_group == 0 ? std::max<index_t>(left / group_size_, 1) : 1;
        const index_t count = std::min(left, groups * group_size_ - into_group);
        for (index_t query = 0; query < queries_.count; query += queries_per_tile) {
          visit({{first, stop - first},
                 {head, count},
                 {(heads_.offset + head) / group_size_ - k_.local.offset[2], groups},
                 {query, std::min(queries_per_tile, queries_.count - query)},
                 key_count_of(first)});
        }
        head += count;
      }
    }
  }

  /// Leaves out the keys that the causal mask or the window hides from the whole block. False if that is all.
  [[nodiscard]] bool each_tile(const block& at, function_ref<void(interval, bool)> visit) const {
    const index_t first = std::max<index_t>(oldest_seen(at) + at.queries.offset, 0);
    const index_t stop = std::min(end_of_seen(at) + at.queries.offset + at.queries.size - 1, keys_here(at.keys));
    for (index_t key = first; key < stop; key += keys_per_tile())
      visit({key, std::min(keys_per_tile(), stop - key)}, key == first);
    return first < stop;
  }

  [[nodiscard]] tile_rows rows_of(const block& at) const {
    return {{at.sequences.offset, at.heads.offset, at.queries.offset},
            at.heads.size,
            at.queries.size,
            heads_.size,
            queries_.count};
  }

  template <class Kernel>
  void for_rows(const block& at, index_t width, const Kernel& kernel) const {
    for_teams(space(), at.sequences.size * at.heads.size * at.queries.size, width, kernel);
  }

  [[nodiscard]] factor queries_of(const array& x, const block& at, char label, index_t depth) const {
    view part = view::dense(x.storage.get(), x.type, {q_.local.shape[0], queries_.count, heads_.size, depth})
                    .part(dims{at.sequences.offset, at.queries.offset, at.heads.offset, 0},
                          dims{at.sequences.size, at.queries.size, at.heads.size / at.groups.size, depth});
    part.strides.insert(2, part.shape[2] * depth);
    part.shape.insert(2, at.groups.size);
    return {{'b', 'q', 'g', 'r', label}, part, nullptr};
  }

  static factor keys_of(const array& x, const block& at, interval keys, char label) {
    return {{'b', 'k', 'g', label},
            x.data().part(dims{at.sequences.offset, keys.offset, at.groups.offset, 0},
                          dims{at.sequences.size, keys.size, at.groups.size, x.shape[3]}),
            nullptr};
  }

  /// Room for a row for each of the block's queries.
  [[nodiscard]] factor per_query(const block& at, char label, index_t width, dtype type) const {
    const scratch memory(space(), operation, type,
                         {at.sequences.size, at.groups.size, at.heads.size / at.groups.size, at.queries.size, width});
    return {{'b', 'g', 'r', 'q', label}, memory.data, memory.owner};
  }

  /// Room for a tile of T, which can overwrite one of its accumulators if they are the same.
  [[nodiscard]] factor in_place_of(const block& at, const factor& tile) const {
    return std::same_as<T, A> ? tile : per_query(at, 'k', tile.data.shape[4], dtype_of<T>);
  }

  void multiply(const factor& a, const factor& b, const factor& c, bool accumulate = false) const {
    if (c.data.size() == 0) return;
    label_sizes sizes;
    for (const factor* f : {&a, &b}) {
      for (int d = 0; d < f->names.size(); ++d) sizes.local[f->names[d]] = f->data.shape[d];
    }
    contract(space(), sizes, dtype_of<T>, {a, b}, c, accumulate);
  }

  [[nodiscard]] factor products_of(const block& at, interval keys) const {
    factor products = per_query(at, 'k', keys.size, dtype_of<A>);
    multiply(queries_of(q_, at, 'd', k_.shape[3]), keys_of(k_, at, keys, 'd'), products);
    return products;
  }

  [[nodiscard]] score_tile<A> scores_of(const block& at, interval keys, const factor& products) const {
    return {rows_of(at),
            keys.offset,
            keys.size,
            as<A>(products.data.data),
            static_cast<A>(score_scale(options_, k_.shape[3])),
            oldest_seen(at),
            end_of_seen(at),
            keys_here(key_count()),
            options_.bias.values<A>(),
            options_.padding.values<bool>(),
            options_.mask.values<bool>()};
  }

  /// Rounds a block's sums over its tiles into place.
  void write(const array& x, const block& at, const factor& sums, bool has_tiles) const {
    view to = queries_of(x, at, 'd', sums.data.shape[4]).data;
    to.strides = {to.strides[0], to.strides[2], to.strides[3], to.strides[1], to.strides[4]};
    to.shape = sums.data.shape;
    has_tiles ? copy_converting(space(), to, sums.data) : clear(space(), to);
  }

  void add_to_bias(const block& at, interval keys, const factor& each, const array& dbias) const {
    const view part =
        view::dense(dbias.storage.get(), dbias.type, {heads_.size, queries_.count, keys_here(key_count())})
            .part(dims{at.heads.offset, at.queries.offset, keys.offset},
                  dims{at.heads.size, at.queries.size, keys.size});
    const scratch total = fold_dims<add_op>(space(), operation, each.data, 1);
    add_views(space(), part, part, view::dense(total.data.data, part.type, part.shape));
  }

  void add_gradients(const block& at, const attention_gradients& d) const {
    const factor dy = queries_of(d.y, at, 'e', v_.shape[3]);
    const factor dq = per_query(at, 'd', k_.shape[3], dtype_of<A>);
    const bool sees_keys = each_tile(at, [&](interval keys, bool is_first) {
      const factor products = products_of(at, keys);
      const factor by_weight = per_query(at, 'k', keys.size, dtype_of<A>);
      multiply(dy, keys_of(v_, at, keys, 'e'), by_weight);
      const factor weights = in_place_of(at, products);
      const factor by_product = in_place_of(at, by_weight);
      const factor by_bias = d.bias.ranks ? per_query(at, 'k', keys.size, dtype_of<A>) : factor{};
      for_rows(at, keys.size,
               score_gradient_kernel<T>{scores_of(at, keys, products), as<query_gradient<A>>(d.queries.data.data),
                                        as<A>(by_weight.data.data), as<T>(weights.data.data),
                                        as<T>(by_product.data.data), as<A>(by_bias.data.data)});
      if (d.bias.ranks) add_to_bias(at, keys, by_bias, d.bias);
      if (d.v.ranks) multiply(weights, dy, keys_of(d.v, at, keys, 'e'), true);
      if (d.k.ranks) multiply(by_product, queries_of(q_, at, 'd', k_.shape[3]), keys_of(d.k, at, keys, 'd'), true);
      if (d.q.ranks) multiply(by_product, keys_of(k_, at, keys, 'd'), dq, !is_first);
    });
    if (d.q.ranks) write(d.q, at, dq, sees_keys);
  }

  array q_;
  array k_;
  array v_;
  attention_call options_;
  interval heads_;  // of this rank's queries
  index_t group_size_;
  progression queries_;
  progression keys_;
};

}  // namespace gshard::detail
