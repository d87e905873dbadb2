#pragma once

// Where a rank's tokens are with its experts, rows need never exist all at once. A wave gathers its own from the
// tokens, and adds its results to theirs.

#include <cstddef>
#include <cstring>
#include <mutex>
#include <utility>
#include <vector>

#include "gshard/backend/map.hpp"
#include "gshard/moe/impl/dispatch_plan.hpp"

namespace gshard::detail {

/// Whether rows are gathered and summed by the waves. A GPU does better with one kernel for all of them.
inline bool keeps_rows_in_waves(const dispatch_plan& plan) {
  const array& slots = plan.table->slots;
  return slots.space().tiles_for_cache() && !slots.ranks->spans_ranks(plan.across) && !plan.has_unused_rows();
}

struct token_of_row_kernel {
  const index_t* places;
  index_t k;
  index_t* tokens;

  GSHARD_FUNCTION void operator()(index_t assignment) const {
    if (places[assignment] >= 0) tokens[places[assignment]] = assignment / k;
  }
};

/// For each outgoing row, its token among this rank's.
inline array tokens_of_rows(const char* operation, const dispatch_plan& plan) {
  const array tokens =
      uninitialized(operation, plan.places.ranks, dtype::i64, layout::replicated(1), {plan.outgoing_rows});
  tokens.space().for_each(
      plan.places.local.size(), 1,
      token_of_row_kernel{plan.places.values<index_t>(), plan.table->k(), tokens.values<index_t>()});
  return tokens;
}

struct gather_rows_kernel {
  const index_t* tokens;
  const std::byte* from;
  std::byte* to;
  index_t bytes;

  GSHARD_FUNCTION void operator()(index_t row) const {
    memcpy(to + row * bytes, from + tokens[row] * bytes, static_cast<std::size_t>(bytes));
  }
};

/// Fills some rows from x [G, S, M], which may have more groups than the plan.
inline void gather_rows(const dispatch_plan& plan, const array& tokens, const array& x, const array& rows) {
  box mine = x.local;
  mine.set(0, plan.table->slots.local[0]);
  const index_t width = rows.local.shape[1];
  x.space().for_each(rows.local.shape[0], width,
                     gather_rows_kernel{tokens.values<index_t>() + rows.local.offset[0], x.data(mine).data,
                                        rows.storage.get(), width * bytes_of(x.type)},
                     2 * rows.data().bytes());
}

/// A work item is a run of columns, so that two rows of one token are never added at once.
template <class A>
struct add_rows_kernel {
  row_runs runs;
  index_t count;
  index_t width;
  const index_t* tokens;
  const A* weights;  // null for 1
  const A* rows;
  A* totals;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const row_runs::run run = runs.at(item);
    for (index_t row = 0; row < count; ++row) {
      const auto add = [weight = weights == nullptr ? 1 : weights[row]](A sum, A value) {
        return sum + weight * value;
      };
      A* const total = totals + tokens[row] * width;
      for (index_t at = run.start; at < run.start + run.length; at += pack_length) {
        const index_t length = pack_count(run.start + run.length - at);
        store(apply_to_packs(add, load(total + at, length), load(rows + row * width + at, length)), total + at, length);
      }
    }
  }
};

/// The sum of each token's rows, in accumulators. Waves are added in their order, whichever ends first, so the result
/// does not depend on the workers.
class token_sums {
 public:
  token_sums(array zeros, array tokens, array weights, std::size_t waves)
      : totals_(std::move(zeros)), tokens_(std::move(tokens)), weights_(std::move(weights)), waiting_(waves) {}

  void add(std::size_t wave, array rows) {
    const std::scoped_lock lock(mutex_);
    waiting_[wave] = std::move(rows);
    for (; next_ < waiting_.size() && waiting_[next_].ranks; ++next_) add_now(std::exchange(waiting_[next_], {}));
  }

  [[nodiscard]] array take() { return std::move(totals_); }

 private:
  void add_now(const array& rows) const {
    executor& space = rows.space();
    const interval own = rows.local[0];
    const index_t width = rows.local.shape[1];
    const row_runs runs(1, width, ceil_div(width + 1, space.workers() * pack_length) * pack_length);
    with_floating_accumulator(rows.type, [&]<class A>(A /*type*/) {
      space.for_each(runs.size(), own.size * runs.cost(),
                     add_rows_kernel<A>{runs, own.size, width, tokens_.values<index_t>() + own.offset,
                                        weights_.ranks ? weights_.values<A>() + own.offset : nullptr, rows.values<A>(),
                                        totals_.values<A>()});
    });
  }

  array totals_;
  array tokens_;
  array weights_;
  std::vector<array> waiting_;
  std::size_t next_ = 0;
  std::mutex mutex_;
};

}  // namespace gshard::detail
