#pragma once

// Attention on one rank, a block of queries at a time. The labels are b for batch, h for heads, q and k for positions,
// d for the depth of queries and keys, and e for that of values.

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <limits>
#include <utility>

#include "gshard/nn/attention.hpp"
#include "gshard/nn/impl/stray_rows.hpp"
#include "gshard/ops/impl/contraction.hpp"
#include "gshard/ops/impl/row_statistic.hpp"
#include "gshard/ops/impl/softmax.hpp"

namespace gshard::detail {

/// Scaled scores [b, h, q, k], with -infinity for keys that are not seen.
template <class A>
struct masked_score_rows {
  stored_rows<A> scores;
  A scale;
  index_t queries;
  index_t rows_per_batch;
  index_t seen_by_first;  // keys, by the block's first query; each later one sees one more
  const bool* padding;
  index_t keys;
  const bool* mask;  // from the block's first query
  index_t all_queries;
  const A* bias;  // from the block's first query too

  GSHARD_FUNCTION pack<A> operator()(index_t row, index_t column, index_t count) const {
    constexpr A unseen = -std::numeric_limits<A>::infinity();
    const auto seen = static_cast<int>(pack_count(std::max<index_t>(seen_by_first + row % queries - column, 0)));
    pack<A> values = apply_to_packs([by = scale](A score) { return score * by; }, scores(row, column, count));
    if (bias != nullptr) {
      const index_t head = row % rows_per_batch / queries;
      values =
          apply_to_packs(add_op{}, values, load(bias + (head * all_queries + row % queries) * keys + column, count));
    }
    for (int i = 0; i < static_cast<int>(lanes); ++i)
      values[static_cast<std::size_t>(i)] = choose(i < seen, values[static_cast<std::size_t>(i)], unseen);
    const auto hide = [](A v, bool hidden) { return hidden ? unseen : v; };
    if (padding != nullptr)
      values = apply_to_packs(hide, values, load(padding + row / rows_per_batch * keys + column, count));
    if (mask == nullptr) return values;
    return apply_to_packs(hide, values,
                          load(mask + (row / rows_per_batch * all_queries + row % queries) * keys + column, count));
  }
};

template <class A>
struct weight_rows {
  stored_rows<A> exponentials;
  const A* totals;

  GSHARD_FUNCTION pack<A> operator()(index_t row, index_t column, index_t count) const {
    const A factor = totals[row] == 0 ? 0 : 1 / totals[row];
    return apply_to_packs([factor](A e) { return e * factor; }, exponentials(row, column, count));
  }
};

template <class T>
struct score_gradient_rows {
  using A = accumulator_t<T>;

  stored_rows<T> weights;
  stored_rows<A> incoming;
  const A* overlaps;
  A scale;

  GSHARD_FUNCTION pack<A> operator()(index_t row, index_t column, index_t count) const {
    const A overlap = overlaps[row];
    return apply_to_packs([overlap, by = scale](A p, A d) { return by * p * (d - overlap); },
                          weights(row, column, count), incoming(row, column, count));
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

template <class T>
class blocked_attention {
 public:
  static constexpr const char* operation = "nn::attention";

  blocked_attention(array q, const array& k, const array& v, attention_call options)
      : q_(std::move(q)), k_(beside_queries(k)), v_(beside_queries(v)), options_(std::move(options)) {
    if (!may_have_padding()) return;
    const unseen_keys unseen{options_.padding.values<bool>(), options_.mask.values<bool>(), q_.shape[1], key_count()};
    k_ = without_stray_rows<T>(operation, k_, unseen);
    v_ = without_stray_rows<T>(operation, v_, unseen);
  }

  [[nodiscard]] array output() const {
    array y = uninitialized(operation, q_.ranks, q_.type, q_.placed, with_size(q_.shape, 3, v_.shape[3]));
    if (is_empty()) clear(y.space(), y.data());
    each_block([&](const block& at) { multiply(weights(at), keys_of(v_, at, 'e'), queries_of(y, at, 'e')); });
    return y;
  }

  void operator()(pullback& back) {
    const array dy = back.take();
    if (may_have_padding()) {
      const unused_queries<T> unused{{dy.values<T>(), product(dy.local.shape, 2)}, q_.shape[1]};
      q_ = without_stray_rows<T>(operation, q_, unused);
    }
    const array dq = is_empty() ? zeros_like(operation, q_) : uninitialized_like(operation, q_, q_.type);
    const array dk = key_gradient_like(k_);
    const array dv = key_gradient_like(v_);
    const array dbias = back.wants(3)
                            ? zero_filled(operation, q_.ranks, dtype_of<A>,
                                          {options_.bias.placed.splits, q_.placed[0].set()}, options_.bias.shape)
                            : array{};
    each_block([&](const block& at) {
      const factor p = weights(at);
      multiply(p, queries_of(dy, at, 'e'), keys_of(dv, at, 'e'), !at.is_last);
      const factor dp = square(at, dtype_of<A>);
      multiply(queries_of(dy, at, 'e'), keys_of(v_, at, 'e'), dp);
      const scratch overlaps =
          per_row<add_op>(at, multiplied_rows<stored_rows<T>, stored_rows<A>>{rows<T>(p), rows<A>(dp)});
      const auto score_gradient = [&](A by) {
        return score_gradient_rows<T>{rows<T>(p), rows<A>(dp), as<A>(overlaps.data.data), by};
      };
      if (dbias.ranks) sum_over_batch(at, score_gradient(1), dbias);
      write(p, score_gradient(scale()), T{});
      multiply(p, keys_of(k_, at, 'd'), queries_of(dq, at, 'd'));
      multiply(p, queries_of(q_, at, 'd'), keys_of(dk, at, 'd'), !at.is_last);
    });
    back.give(0, dq);
    back.give(1, dk);
    back.give(2, dv);
    back.give(3, dbias);
  }

 private:
  using A = accumulator_t<T>;

  static constexpr index_t queries_per_block = 128;

  struct block {
    interval queries;
    index_t keys;  // that any of them sees
    bool is_last;
  };

  [[nodiscard]] bool may_have_padding() const { return options_.padding.ranks || options_.mask.ranks; }
  [[nodiscard]] bool shares_head(const array& keys) const { return keys.shape[2] != q_.shape[2]; }
  [[nodiscard]] index_t key_count() const { return options_.key_count.value_or(k_.shape[1]); }
  [[nodiscard]] bool is_empty() const { return key_count() == 0 || product(q_.local.shape, 0, 3) == 0; }
  [[nodiscard]] A scale() const {
    return static_cast<A>(
        options_.scale.value_or(1 / std::sqrt(static_cast<double>(std::max<index_t>(q_.shape[3], 1)))));
  }

  [[nodiscard]] array beside_queries(const array& keys) const {
    return reshard(operation, keys, shares_head(keys) ? q_.placed.with_whole_dim(2) : q_.placed);
  }

  /// The last block overwrites all the keys that exist.
  [[nodiscard]] array key_gradient_like(const array& keys) const {
    const layout placed{keys.placed.splits, q_.placed.split_axes() & ~keys.placed.split_axes()};
    return (is_empty() || key_count() < keys.shape[1] ? zero_filled : uninitialized)(operation, keys.ranks, dtype_of<A>,
                                                                                     placed, keys.shape);
  }

  /// From the last to the first.
  void each_block(function_ref<void(const block&)> visit) const {
    const index_t queries = q_.shape[1];
    for (index_t stop = queries; stop > 0 && !is_empty(); stop -= queries_per_block) {
      const index_t count = std::min(stop, queries_per_block);
      visit({{stop - count, count}, key_count() - (options_.causal ? queries - stop : 0), stop == queries});
    }
  }

  static factor queries_of(const array& x, const block& at, char depth) {
    return {{'b', 'q', 'h', depth}, x.data().slice(1, at.queries.offset, at.queries.size), nullptr};
  }

  [[nodiscard]] factor keys_of(const array& x, const block& at, char depth) const {
    factor result{{'b', 'k', 'h', depth}, x.data().slice(1, 0, at.keys), nullptr};
    if (shares_head(x)) {
      result.names.erase(2);
      result.data.shape.erase(2);
      result.data.strides.erase(2);
    }
    return result;
  }

  [[nodiscard]] factor square(const block& at, dtype type) const {
    const scratch memory(q_.space(), operation, type, {q_.local.shape[0], q_.local.shape[2], at.queries.size, at.keys});
    return {{'b', 'h', 'q', 'k'}, memory.data, memory.owner};
  }

  template <class U>
  static stored_rows<U> rows(const factor& f) {
    return {as<U>(f.data.data), f.data.shape[3]};
  }

  template <class Source, class U>
  void write(const factor& to, const Source& source, U /*type*/) const {
    write_rows(q_.space(), product(to.data.shape, 0, 3), to.data.shape[3], source, as<U>(to.data.data));
  }

  template <class Op, class Source>
  [[nodiscard]] scratch per_row(const block& at, const Source& source) const {
    scratch result(q_.space(), operation, dtype_of<A>, {q_.local.shape[0] * q_.local.shape[2] * at.queries.size});
    fold_source<Op>(q_.space(), {result.data.size(), at.keys, 1}, true, source, as<A>(result.data.data));
    return result;
  }

  void sum_over_batch(const block& at, const score_gradient_rows<T>& source, const array& dbias) const {
    const factor each = square(at, dtype_of<A>);
    write(each, source, A{});
    const scratch total = sum_dims(q_.space(), operation, each.data, 1);
    copy(q_.space(), dbias.data().slice(1, at.queries.offset, at.queries.size).slice(2, 0, at.keys), total.data);
  }

  void multiply(const factor& a, const factor& b, const factor& c, bool accumulate = false) const {
    if (c.data.size() == 0) return;
    label_sizes sizes;
    for (const factor* f : {&a, &b}) {
      for (int d = 0; d < f->names.size(); ++d) sizes.local[f->names[d]] = f->data.shape[d];
    }
    contract(q_.space(), sizes, dtype_of<T>, {a, b}, c, accumulate);
  }

  [[nodiscard]] factor weights(const block& at) const {
    const factor scores = square(at, dtype_of<A>);
    multiply(queries_of(q_, at, 'd'), keys_of(k_, at, 'd'), scores);
    const stored_rows<A> values = rows<A>(scores);
    write(scores,
          masked_score_rows<A>{
              values, scale(), at.queries.size, q_.local.shape[2] * at.queries.size,
              options_.causal ? at.keys - at.queries.size + 1 : at.keys, options_.padding.values<bool>(), key_count(),
              options_.mask.ranks ? options_.mask.values<bool>() + at.queries.offset * key_count() : nullptr,
              q_.shape[1], options_.bias.ranks ? options_.bias.values<A>() + at.queries.offset * key_count() : nullptr},
          A{});
    const scratch peaks = per_row<maximum_op>(at, values);
    write(scores, exponential_rows<A>{values, as<A>(peaks.data.data)}, A{});
    const scratch totals = per_row<add_op>(at, values);
    factor result = std::same_as<T, A> ? scores : square(at, dtype_of<T>);
    write(result, weight_rows<A>{values, as<A>(totals.data.data)}, T{});
    return result;
  }

  array q_;
  array k_;
  array v_;
  attention_call options_;
};

inline void check_attention_shapes(const array& q, const array& k, const array& v, const attention_call& options) {
  constexpr const char* operation = "nn::attention";
  check_same_mesh(operation, q, k);
  check_same_mesh(operation, q, v);
  const bool heads_fit = k.shape[2] == q.shape[2] || (k.shape[2] == 1 && k.placed[2].empty());
  if (k.shape[0] != q.shape[0] || !heads_fit || k.shape[3] != q.shape[3] ||
      with_size(v.shape, 3, k.shape[3]) != k.shape) {
    fail(error_kind::shape, operation, ": queries of ", q.shape, " do not fit keys of ", k.shape, " and values of ",
         v.shape, "; each is [B, T, H, D], and keys and values may have one whole head");
  }
  const index_t keys = options.key_count.value_or(k.shape[1]);
  if (keys < 0 || keys > k.shape[1])
    fail(error_kind::shape, operation, ": key_count is ", keys, ", but the keys are ", k.shape);
  if (options.causal && q.shape[1] > keys) {
    fail(error_kind::shape, operation, ": a causal mask needs a key for each of the ", q.shape[1],
         " queries, but there are ", keys);
  }
  const auto check_input = [&](const char* name, const array& given, const dims& shape) {
    if (!given.ranks) return;
    check_same_mesh(operation, q, given);
    if (given.shape == shape) return;
    fail(error_kind::shape, operation, ": the keys are ", with_size(k.shape, 1, keys), ", but the ", name, " is ",
         given.shape, " and not ", shape);
  };
  check_input("padding", options.padding, {k.shape[0], keys});
  check_input("mask", options.mask, {k.shape[0], q.shape[1], keys});
  check_input("bias", options.bias, {q.shape[2], q.shape[1], keys});
}

template <class T>
variable run_attention(const variable& q, const variable& k, const variable& v, const attention_call& options) {
  const operation_span span(q, "nn::attention");
  check_attention_shapes(q, k, v, options);
  const blocked_attention<T> attention(q, k, v, options);
  const value_id bias = options.bias.ranks ? source_of(options.bias) : value_id{};
  return recorded(attention.output(), {source_of(q), source_of(k), source_of(v), bias}, attention);
}

}  // namespace gshard::detail
