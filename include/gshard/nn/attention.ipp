#pragma once

#include <algorithm>
#include <utility>

#include "gshard/nn/attention.hpp"
#include "gshard/nn/impl/ring_attention.hpp"
#include "gshard/ops/reshape.hpp"

namespace gshard::detail {

inline void check_key_counts(const array& q, const array& k, const attention_call& options) {
  constexpr const char* operation = "nn::attention";
  const index_t keys = options.key_count.value_or(k.shape[1]);
  if (keys < 0 || keys > k.shape[1])
    fail(error_kind::shape, operation, ": key_count is ", keys, ", but the keys are ", k.shape);
  if (!options.key_counts.empty() && std::ssize(options.key_counts) != k.shape[0])
    fail(error_kind::shape, operation, ": there are ", options.key_counts.size(), " key_counts for keys of ", k.shape);
  index_t fewest = keys;
  for (const index_t count : options.key_counts) {
    if (count < 0 || count > keys)
      fail(error_kind::shape, operation, ": one of key_counts is ", count, ", but there are ", keys, " keys");
    fewest = std::min(fewest, count);
  }
  if (options.causal && q.shape[1] > fewest) {
    fail(error_kind::shape, operation, ": a causal mask needs a key for each of the ", q.shape[1],
         " queries, but there are ", fewest);
  }
  if (const index_t window = options.window.value_or(1); window < 1)
    fail(error_kind::invalid_argument, operation, ": the window is ", window, ", but must be at least 1");
}

inline void check_attention_shapes(const array& q, const array& k, const array& v, const attention_call& options) {
  constexpr const char* operation = "nn::attention";
  check_same_mesh(operation, q, k);
  check_same_mesh(operation, q, v);
  const bool heads_fit = k.shape[2] == q.shape[2] || (k.shape[2] > 0 && q.shape[2] % k.shape[2] == 0);
  if (k.shape[0] != q.shape[0] || !heads_fit || k.shape[3] != q.shape[3] ||
      with_size(v.shape, 3, k.shape[3]) != k.shape) {
    fail(error_kind::shape, operation, ": queries of ", q.shape, " do not fit keys of ", k.shape, " and values of ",
         v.shape, "; each is [B, T, H, D], and the keys' and values' H must divide the queries'");
  }
  check_key_counts(q, k, options);
  const index_t keys = options.key_count.value_or(k.shape[1]);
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
variable attend(const variable& q, const variable& k, const variable& v, const attention_call& options,
                const layout& of_keys, index_t folded) {
  constexpr const char* operation = "nn::attention";
  const ring_attention<T> attention(q, reshard(operation, k, of_keys), reshard(operation, v, of_keys), options, folded);
  const value_id bias = options.bias.ranks ? source_of(options.bias) : value_id{};
  return recorded(attention.output(), {source_of(q), source_of(k), source_of(v), bias}, attention);
}

template <class T>
variable run_attention(const variable& q, const variable& k, const variable& v, const attention_call& options) {
  const operation_span span(q, "nn::attention");
  check_attention_shapes(q, k, v, options);
  const index_t groups = k.shape[2];
  if (groups == q.shape[2]) return attend<T>(q, k, v, options, q.placed, 1);
  if (!k.ranks->spans_ranks(k.placed[2].set())) {
    layout with_every_head = q.placed;
    with_every_head[2] = k.placed[2];
    return attend<T>(q, k, v, options, with_every_head, 1);
  }
  // The queries go to their keys, which in decoding are far larger. Nothing moves if the shards are whole groups.
  const index_t folded = q.shape[2] / groups;
  attention_call by_group = options;
  if (const variable& bias = options.bias; bias.ranks)
    by_group.bias = reshape_variable(bias, bias.placed, {groups, folded * bias.shape[1], bias.shape[2]});
  const variable queries = reshape_variable(q, q.placed, {q.shape[0], q.shape[1], groups, folded * q.shape[3]});
  return reshape_variable(attend<T>(queries, k, v, by_group, q.placed, folded), q.placed,
                          with_size(q.shape, 3, v.shape[3]));
}

}  // namespace gshard::detail
