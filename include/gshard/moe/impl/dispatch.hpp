#pragma once

#include <memory>
#include <utility>

#include "gshard/moe/impl/dispatch_plan.hpp"

namespace gshard::detail {

/// Makes a row of each of the tokens' assignments, perhaps times its routing weight, and sends it to its expert.
template <class T>
array to_experts(const char* operation, const array& x, const std::shared_ptr<const dispatch_plan>& plan,
                 bool weighted);

/// Sums each token's rows, which have come back. Replicas of the groups hold addends, which are accumulators.
template <class T>
array to_tokens(const char* operation, const array& rows, const dispatch_plan& plan, bool weighted);

/// The rows of a dispatch that stays on its rank. A block gathers them itself.
struct deferred_dispatch final : deferred {
  variable x;  // with the plan's groups
  std::shared_ptr<const dispatch_plan> plan;
  array (*gather)(const char*, const array&, const std::shared_ptr<const dispatch_plan>&, bool) = nullptr;

 private:
  array make(bool /*is_last_use*/) override {
    const operation_span span(x, "moe::dispatch");
    return gather("moe::dispatch", x, plan, false);
  }
};

}  // namespace gshard::detail
