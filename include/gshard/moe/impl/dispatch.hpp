#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "gshard/moe/impl/row_exchange.hpp"

namespace gshard::detail {

/// What the rows that go to the experts are made of.
enum class row_content : std::uint8_t {
  tokens,      // an unused slot gets a stand-in
  unweighted,  // an unused slot gets zeros
  weighted,    // the same, and each row is multiplied by its routing weight
};

/// Makes a row of each of the tokens' assignments, and starts to send it to its expert.
template <class T>
row_exchange to_experts(const char* operation, const array& x, const std::shared_ptr<const dispatch_plan>& plan,
                        row_content content);

/// Sums each token's rows, which have come back. Replicas of the groups hold addends, which are accumulators.
template <class T>
array to_tokens(const char* operation, const array& rows, const dispatch_plan& plan, bool weighted);

/// The rows of a dispatch that stays on its rank. A block gathers them itself.
struct deferred_dispatch final : deferred {
  variable x;  // with the plan's groups
  std::shared_ptr<const dispatch_plan> plan;
  row_exchange (*gather)(const char*, const array&, const std::shared_ptr<const dispatch_plan>&, row_content) = nullptr;

 private:
  array make(bool /*is_last_use*/) override {
    const operation_span span(x, "moe::dispatch");
    return gather("moe::dispatch", x, plan, row_content::tokens).take();
  }
};

/// The rows of a dispatch that are on their way. A block takes each chunk as it comes.
struct travelling_dispatch final : deferred {
  row_exchange rows;
  value_id input;  // of the dispatch

 private:
  array make(bool is_last_use) override {
    const operation_span span(rows.rows(), "moe::dispatch");
    return (is_last_use ? std::move(rows) : row_exchange(rows)).take();
  }
};

}  // namespace gshard::detail
