#pragma once

#include <algorithm>
#include <limits>
#include <optional>

#include "gshard/moe/choose.hpp"
#include "gshard/moe/impl/routing_weights.hpp"
#include "gshard/ops/impl/largest.hpp"
#include "gshard/ops/impl/row_statistic.hpp"

namespace gshard::detail {

/// The sum of a group's two best scores.
template <class F>
struct group_score_kernel {
  struct best_two {
    F first;
    F second;
  };

  /// A NaN reaches the first.
  struct merge_op {
    GSHARD_FUNCTION best_two operator()(const best_two& a, const best_two& b) const {
      return {maximum_op{}(a.first, b.first),
              maximum_op{}(minimum_op{}(a.first, b.first), maximum_op{}(a.second, b.second))};
    }
  };

  index_t size;
  const F* scores;
  F* out;

  GSHARD_FUNCTION void operator()(index_t group, const row_team& team) const {
    constexpr F none = maximum_op::neutral<F>;
    best_two best{none, none};
    for (index_t i = team.rank(); i < size; i += team.size()) best = merge_op{}(best, {scores[group * size + i], none});
    best = team.combined(merge_op{}, best);
    if (team.leads()) out[group] = best.first + (size > 1 ? best.second : 0);
  }
};

template <class F>
struct group_members_kernel {
  index_t size;
  index_t kept_groups;
  index_t experts;
  const F* scores;
  const index_t* kept;
  F* member_scores;
  index_t* members;

  GSHARD_FUNCTION void operator()(index_t item, const row_team& team) const {
    for (index_t i = team.rank(); i < size; i += team.size()) {
      members[item * size + i] = kept[item] * size + i;
      member_scores[item * size + i] = scores[item / kept_groups * experts + kept[item] * size + i];
    }
  }
};

/// Each token's k best experts, among those of its best groups. Scores that underflowed or saturated are equal, so the
/// logits settle ties.
template <class F>
array best_experts(const router_config& how, const array& scores, const array& logits) {
  const char* operation = how.operation;
  if (how.kept_groups == how.groups)
    return largest_per_shard<F>(operation, scores, nullptr, 2, how.k, rows_of<F>(logits)).indices;
  const index_t size = scores.shape[2] / how.groups;
  const auto per_token = [&](dtype type, index_t count) {
    return uninitialized(operation, scores.ranks, type, scores.placed, with_size(scores.shape, 2, count));
  };
  const array totals = per_token(scores.type, how.groups);
  for_teams(scores.space(), totals.local.size(), size,
            group_score_kernel<F>{size, scores.values<F>(), totals.values<F>()});
  const array peaks = per_token(scores.type, how.groups);
  fold<maximum_op>(scores.space(), {peaks.local.size(), size, 1}, logits.values<const F>(), peaks.values<F>());
  const array kept = largest_per_shard<F>(operation, totals, nullptr, 2, how.kept_groups, rows_of<F>(peaks)).indices;
  const array candidates = per_token(scores.type, how.kept_groups * size);
  const array members = per_token(dtype::i64, how.kept_groups * size);
  for_teams(scores.space(), kept.local.size(), size,
            group_members_kernel<F>{size, how.kept_groups, scores.shape[2], scores.values<F>(), kept.values<index_t>(),
                                    candidates.values<F>(), members.values<index_t>()});
  return largest_per_shard<F>(operation, candidates, members.values<index_t>(), 2, how.k, rows_of<F>(logits)).indices;
}

/// Padding comes after even a token that an expert cannot have.
struct unless_padding_op {
  template <class F>
  GSHARD_FUNCTION F operator()(F log_probability, bool padding) const {
    return padding ? maximum_op::neutral<F> : maximum_op{}(log_probability, std::numeric_limits<F>::lowest());
  }
};

struct taken_token_kernel {
  around_dim taken;  // [G, C, E]
  index_t tokens;
  const index_t* best;
  index_t* choices;

  GSHARD_FUNCTION void operator()(index_t at) const {
    const index_t expert = at % taken.inner;
    choices[(at / taken.inner / taken.length * tokens + best[at]) * taken.inner + expert] = expert;
  }
};

/// [G, S, E]: e where expert e takes the token, and else -1. It ranks log-probabilities, which do not underflow.
template <class F>
array best_tokens(const char* operation, const array& logits, const array& padding, index_t capacity) {
  array scores = normalize_exponentials<F>(operation, logits, 2, softmax_output::log_probabilities);
  const array choices = uninitialized_like(operation, scores, dtype::i64);
  fill(choices.space(), choices.data(), index_t{-1});
  if (padding.ranks) {
    scores = map_arrays<unless_padding_op, F, F, bool>(operation, choices.placed, {scores, with_unit_dim(padding, 2)});
  }
  const index_t tokens = scores.shape[1];
  const array best = largest_per_shard<F>(operation, scores, nullptr, 1, std::min(capacity, tokens)).indices;
  choices.space().for_each(best.local.size(), 1,
                           taken_token_kernel{around_dim::of(best.local.shape, 1), tokens, best.values<index_t>(),
                                              choices.values<index_t>()});
  return choices;
}

template <class F>
struct second_choice_kernel {
  const F* weights;
  const float* draws;
  bool* declined;

  GSHARD_FUNCTION void operator()(index_t token) const {
    declined[2 * token] = false;
    declined[2 * token + 1] = 2 * weights[2 * token + 1] <= draws[token];
  }
};

template <class F>
array declined_seconds(const char* operation, const array& weights, random::key key) {
  const array draws =
      uninitialized(operation, weights.ranks, dtype::f32, weights.placed, with_size(weights.shape, 2, 1));
  fill_uniform<float>(draws, key);
  const array declined = uninitialized_like(operation, weights, dtype::boolean);
  draws.space().for_each(draws.local.size(), 2,
                         second_choice_kernel<F>{weights.values<F>(), draws.values<float>(), declined.values<bool>()});
  return declined;
}

inline void check_config(const router_config& how, const dims& logits) {
  const char* operation = how.operation;
  const auto refuse = [&](const auto&... cause) { fail(error_kind::invalid_argument, operation, ": ", cause...); };
  if (how.k < 1) refuse("k is ", how.k, ", but must be at least 1");
  if (logits[2] < how.k) fail(error_kind::shape, operation, ": logits of ", logits, " have under ", how.k, " experts");
  if (how.groups < 1 || logits[2] % how.groups != 0) {
    refuse(logits[2], " experts do not divide into ", how.groups, " groups");
  }
  if (how.kept_groups < 1 || how.kept_groups > how.groups) {
    refuse("kept_groups is ", how.kept_groups, ", but must be from 1 to the ", how.groups, " groups");
  }
  if (const index_t open = logits[2] / how.groups * how.kept_groups; open < how.k) {
    refuse("k is ", how.k, ", but the kept groups have only ", open, " experts");
  }
  if (!(how.weights.scale > 0)) refuse("the scale is ", how.weights.scale, ", but must be positive");
}

template <class F>
router_choices make_choices(const router_config& how, const variable& logits, const array& padding, const array& bias,
                            std::optional<random::key> key) {
  const operation_span span(logits, how.operation);
  const char* operation = how.operation;
  check_config(how, logits.shape);
  router_choices router;
  router.experts = logits.shape[2];
  router.capacity =
      expert_capacity(operation, how.capacity, how.capacity_factor, how.k, logits.shape[1], router.experts);
  router.padding = padding;
  router.declined_use_slots = how.as_in_paper;
  const array wide = converted(operation, logits, dtype_of<F>);
  const array scores = scores_of<F>(operation, wide, how.weights);
  if (how.experts_choose) {
    router.choices = best_tokens<F>(operation, wide, padding, router.capacity);
  } else {
    router.choices = best_experts<F>(
        how, bias.ranks ? map_arrays<add_op, F, F, F>(operation, scores.placed, {scores, bias}) : scores, wide);
  }
  router.weights = routing_weights_of<F>(operation, logits, scores, router.choices, how.weights);
  if (how.draws_second && key) router.declined = declined_seconds<F>(operation, router.weights, *key);
  return router;
}

}  // namespace gshard::detail
