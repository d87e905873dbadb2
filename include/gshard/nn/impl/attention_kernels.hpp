#pragma once

// What attention does with one tile of scores [b, h, q, k]. A team takes a row of the tile.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>

#include "gshard/ops/impl/softmax.hpp"

namespace gshard::detail {

/// Places a tile's rows among a rank's sequences, heads and queries.
struct tile_rows {
  struct place {
    index_t sequence;
    index_t head;
    index_t query;
  };

  place first;
  index_t heads;
  index_t queries;
  index_t all_heads;
  index_t all_queries;

  [[nodiscard]] GSHARD_FUNCTION place at(index_t row) const {
    return {first.sequence + row / queries / heads, first.head + row / queries % heads, first.query + row % queries};
  }

  /// Its row in an array [B, queries, H].
  [[nodiscard]] GSHARD_FUNCTION index_t index_of(const place& p) const {
    return (p.sequence * all_queries + p.query) * all_heads + p.head;
  }
};

/// One query's scaled scores, with -infinity for the keys that it does not see and past the end of the tile.
template <class A>
struct score_row {
  const A* products;
  A scale;
  index_t first_seen;
  index_t end_of_seen;
  const A* bias;
  const bool* padding;
  const bool* mask;

  GSHARD_FUNCTION pack<A> operator()(index_t column, index_t count) const {
    constexpr A unseen = -std::numeric_limits<A>::infinity();
    if (column >= end_of_seen || column + count <= first_seen) return uniform_pack(unseen);
    pack<A> values = apply_to_packs([by = scale](A score) { return score * by; }, load(products + column, count));
    if (bias != nullptr) values = apply_to_packs(add_op{}, values, load(bias + column, count));
    const auto hide = [](A v, bool hidden) { return hidden ? unseen : v; };
    if (padding != nullptr) values = apply_to_packs(hide, values, load(padding + column, count));
    if (mask != nullptr) values = apply_to_packs(hide, values, load(mask + column, count));
    if (column >= first_seen && column + pack_length <= end_of_seen) return values;
    const auto from = static_cast<int>(first_seen - column);
    const auto to = static_cast<int>(end_of_seen - column);
    for (int i = 0; i < static_cast<int>(lanes); ++i)
      values[static_cast<std::size_t>(i)] = choose(i >= from && i < to, values[static_cast<std::size_t>(i)], unseen);
    return values;
  }
};

template <class A>
struct score_tile {
  tile_rows rows;
  index_t first_key;
  index_t width;
  A* products;
  A scale;
  index_t oldest_seen;  // the keys that query 0 sees, which move on by one with each query
  index_t end_of_seen;
  index_t all_keys;
  const A* bias;        // [H, queries, keys], or null like the next two
  const bool* padding;  // [B, keys]
  const bool* mask;     // [B, queries, keys]

  [[nodiscard]] GSHARD_FUNCTION score_row<A> row(index_t number, const tile_rows::place& p) const {
    const auto column_of = [&](index_t key) {
      return std::min(std::max<index_t>(key + p.query - first_key, 0), width);
    };
    const auto row_in = [&](const auto* table, index_t index) {
      return table == nullptr ? table : table + index * all_keys + first_key;
    };
    return {products + number * width,
            scale,
            column_of(oldest_seen),
            column_of(end_of_seen),
            row_in(bias, p.head * rows.all_queries + p.query),
            row_in(padding, p.sequence),
            row_in(mask, p.sequence * rows.all_queries + p.query)};
  }
};

/// A query's largest score so far, and its sum of exp(score - peak).
template <class A>
struct softmax_state {
  A peak;
  A total;
};

/// Takes a tile into the running softmax. It writes the weights of its keys among all so far, and scales the mean of
/// the earlier values down to their share.
template <class T>
struct running_softmax_kernel {
  using A = accumulator_t<T>;

  score_tile<A> scores;
  bool is_first;
  softmax_state<A>* states;
  T* weights;  // may be the tile's products
  A* means;
  index_t depth;

  GSHARD_FUNCTION void operator()(index_t row, const row_team& team) const {
    const tile_rows::place p = scores.rows.at(row);
    const score_row<A> score = scores.row(row, p);
    const index_t width = scores.width;
    softmax_state<A>& state = states[scores.rows.index_of(p)];
    const softmax_state<A> so_far = is_first ? softmax_state<A>{-std::numeric_limits<A>::infinity(), 0} : state;
    pack<A> peaks = uniform_pack(so_far.peak);
    for (index_t at = team.first(); at < width; at += team.step())
      peaks = apply_to_packs(maximum_op{}, peaks, score(at, pack_count(width - at)));
    const A peak = team.combined(maximum_op{}, fold_lanes(maximum_op{}, peaks));
    A* const exponentials = scores.products + row * width;
    pack<A> totals{};
    for (index_t at = team.first(); at < width; at += team.step()) {
      const pack<A> e = shifted_exp_op{}(score(at, pack_count(width - at)), uniform_pack(peak));
      totals = apply_to_packs(add_op{}, totals, e);
      store(e, exponentials + at, pack_count(width - at));
    }
    const A earlier = is_first ? 0 : so_far.total * std::exp(shift_op{}(so_far.peak, peak));
    const A total = earlier + team.combined(add_op{}, fold_lanes(add_op{}, totals));
    if (team.leads()) state = {peak, total};
    const A factor = total == 0 ? 0 : 1 / total;
    for (index_t at = team.first(); at < width; at += team.step()) {
      const index_t count = pack_count(width - at);
      store(apply_to_packs([factor](A e) { return e * factor; }, load(exponentials + at, count)),
            weights + row * width + at, count);
    }
    for (index_t i = team.rank(); !is_first && i < depth; i += team.size()) means[row * depth + i] *= earlier * factor;
  }
};

/// What the gradient needs of a query. One that sees no key, or whose output has no gradient, has a factor of 0.
template <class A>
struct query_gradient {
  A peak;
  A factor;
  A overlap;  // of its output and that output's gradient
};

template <class T>
struct query_gradient_kernel {
  using A = accumulator_t<T>;

  const softmax_state<A>* states;
  stored_rows<T> y;
  stored_rows<T> dy;
  query_gradient<A>* out;

  GSHARD_FUNCTION void operator()(index_t row, const row_team& team) const {
    const A overlap =
        fold_row<add_op, A>(team, multiplied_rows<stored_rows<T>, stored_rows<T>>{y, dy}, row, 0, y.width);
    int nonzero = 0;
    for (index_t at = team.rank(); nonzero == 0 && at < y.width; at += team.size())
      nonzero = widened(dy.data[row * y.width + at]) != 0 ? 1 : 0;
    const bool is_used = team.combined(add_op{}, nonzero) > 0 && states[row].total != 0;
    if (team.leads()) out[row] = {states[row].peak, is_used ? 1 / states[row].total : 0, overlap};
  }
};

/// Makes a tile's weights again, and the gradient of its products.
template <class T>
struct score_gradient_kernel {
  using A = accumulator_t<T>;

  score_tile<A> scores;
  const query_gradient<A>* queries;
  const A* by_weight;
  T* weights;     // may be the tile's products
  T* by_product;  // may be `by_weight`
  A* by_bias;     // or null

  GSHARD_FUNCTION void operator()(index_t row, const row_team& team) const {
    const tile_rows::place p = scores.rows.at(row);
    const score_row<A> score = scores.row(row, p);
    const query_gradient<A> query = queries[scores.rows.index_of(p)];
    for (index_t at = team.first(); at < scores.width; at += team.step()) {
      const index_t count = pack_count(scores.width - at);
      const index_t index = row * scores.width + at;
      pack<A> weight{};
      pack<A> by_score{};
      if (query.factor != 0) {
        weight = apply_to_packs([by = query.factor](A e) { return e * by; },
                                shifted_exp_op{}(score(at, count), uniform_pack(query.peak)));
        by_score = apply_to_packs([overlap = query.overlap](A w, A d) { return w * (d - overlap); }, weight,
                                  load(by_weight + index, count));
      }
      store(weight, weights + index, count);
      store(apply_to_packs([by = scores.scale](A d) { return d * by; }, by_score), by_product + index, count);
      if (by_bias != nullptr) store(by_score, by_bias + index, count);
    }
  }
};

/// Keys that the padding or the mask hides from every query.
struct unseen_keys {
  const bool* padding;
  const bool* mask;
  index_t queries;
  index_t keys;

  GSHARD_FUNCTION bool operator()(index_t b, index_t key) const {
    if (key >= keys) return false;  // it is never read
    if (padding != nullptr && padding[b * keys + key]) return true;
    bool hidden = mask != nullptr;
    for (index_t query = queries - 1; hidden && query >= 0; --query) hidden = mask[(b * queries + query) * keys + key];
    return hidden;
  }
};

/// Queries whose output has no gradient, as those of padding have none.
template <class T>
struct unused_queries {
  stored_rows<T> dy;
  index_t queries;

  GSHARD_FUNCTION bool operator()(index_t b, index_t query) const {
    bool is_zero = true;
    for (index_t i = 0; is_zero && i < dy.width; ++i)
      is_zero = widened(dy.data[(b * queries + query) * dy.width + i]) == 0;
    return is_zero;
  }
};

}  // namespace gshard::detail
