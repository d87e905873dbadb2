#pragma once

#include <memory>
#include <optional>

#include "gshard/moe/dispatch.hpp"
#include "gshard/nn/dropout.hpp"

namespace gshard {
namespace detail {

struct row_number_op {
  double experts;
  double expert;

  GSHARD_FUNCTION double operator()(double token) const { return token * experts + expert; }
};

/// Where a row lies depends on the mesh, so its token's number travels to it, and names its draws with the expert's.
template <class = void>
void fill_token_mask(const array& kept, random::key key, float threshold) {
  constexpr const char* operation = "moe::dropout";
  const auto trip = std::static_pointer_cast<const itinerary>(kept.origin);
  const array& slots = trip->table->slots;
  const array tokens = uninitialized(operation, kept.ranks, dtype::f64, slots.placed, with_size(slots.shape, 2, 1));
  generate<double>(tokens, row_major_strides(tokens.shape), position_as<double>{});
  const array numbers = to_experts<double>(operation, tokens, trip, false);
  for (index_t i = 0; i < trip->experts.size; ++i) {
    const interval rows = trip->rows_of({i, 1});
    const view own = numbers.data().slice(0, rows.offset, rows.size);
    const row_number_op op{static_cast<double>(trip->table->router.experts),
                           static_cast<double>(trip->experts.offset + i)};
    map<double, double>(kept.space(), op, own, own);
  }
  fill_rows_at_least(kept, numbers.values<const double>(), key, threshold);
}
GSHARD_DETAIL_COMPILED(fill_token_mask<>)

}  // namespace detail

namespace moe {

/// nn::dropout inside experts. The mask is the one that a tensor [G, S, E, features] would get, on every mesh. It costs
/// an all-to-all of one number for each row.
template <dispatched X>
[[nodiscard]] X dropout(X rows, double rate, std::optional<random::key> key) {
  using namespace detail;
  constexpr auto rule = uniform_rule<domain::floating, linearity::none, X>;
  GSHARD_DETAIL_CHECK_ELEMENTWISE("moe::dropout", rule);
  return access::make<X>(drop_variable<floating_or_float<X>>("moe::dropout", access::take("moe::dropout", rows), rate,
                                                             key, fill_token_mask<>));
}

}  // namespace moe
}  // namespace gshard
