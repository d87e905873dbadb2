#pragma once

// How tokens choose their experts, and how experts choose their tokens.

#include <optional>

#include "gshard/moe/capacity.hpp"
#include "gshard/moe/slots.hpp"
#include "gshard/ops/random.hpp"

namespace gshard::detail {

/// How the scores of the chosen experts become their routing weights.
struct weighting {
  bool sigmoid = false;  // of each logit, in place of their softmax
  bool normalize = false;
  double scale = 1;
};

/// What a built-in router does.
struct router_config {
  const char* operation = nullptr;
  index_t k = 1;
  std::optional<index_t> capacity = std::nullopt;
  double capacity_factor = moe::dropless;
  weighting weights = {};
  index_t groups = 1;  // of neighbouring experts, of which a token may use its `kept_groups` best
  index_t kept_groups = 1;
  bool draws_second = false;
  bool as_in_paper = false;
  bool experts_choose = false;
};

/// `padding` and `bias` have no mesh when they are absent.
template <class F>
router_choices make_choices(const router_config& how, const variable& logits, const array& padding, const array& bias,
                            std::optional<random::key> key);

}  // namespace gshard::detail
