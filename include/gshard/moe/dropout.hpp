#pragma once

#include <memory>
#include <optional>

#include "gshard/moe/dispatch.hpp"
#include "gshard/nn/dropout.hpp"

namespace gshard {

namespace detail {

/// Where a row lies depends on the mesh, so its token's number travels to it, and names its draws with the expert's.
void fill_token_mask(const std::shared_ptr<const dispatch_plan>& plan, const array& kept, random::key key,
                     float threshold);

}  // namespace detail

namespace moe {

/// nn::dropout inside experts. The mask is the one that a tensor [G, S, E, features] would get, on every mesh. It costs
/// an all-to-all of one number for each row.
template <dispatched X>
[[nodiscard]] X dropout(X rows, double rate, std::optional<random::key> key) {
  using namespace detail;
  constexpr auto rule = uniform_rule<domain::floating, linearity::none, X>;
  GSHARD_DETAIL_CHECK_ELEMENTWISE("moe::dropout", rule);
  const auto draw = [&](const array& kept, random::key own, float threshold) {
    fill_token_mask(access::plan_of(rows), kept, own, threshold);
  };
  return access::make<X>(drop_variable<accumulator_t<floating_or_float<X>>>(
                             "moe::dropout", access::take("moe::dropout", rows), rate, key, draw),
                         access::plan_of(rows));
}

}  // namespace moe

namespace nn {

using moe::dropout;

}  // namespace nn

}  // namespace gshard
