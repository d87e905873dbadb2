#pragma once

// Sums the weights' gradients over ranks while the backward pass goes on. Every choice follows from global shapes, so
// that all ranks make it alike.

#include <algorithm>
#include <cstddef>
#include <list>
#include <map>
#include <utility>
#include <vector>

#include "gshard/backend/copy.hpp"
#include "gshard/core/impl/reshard.hpp"
#include "gshard/core/reductions.hpp"
#include "gshard/core/tape.hpp"
#include "gshard/sharding/reshard_planner.hpp"

namespace gshard::detail {

class gradient_reductions {
 public:
  static constexpr const char* operation = "the backward pass";

  /// Each gradient ends as an addend of its value again, in that value's layout.
  explicit gradient_reductions(tape& record) : tape_(&record) {}

  void start(index_t value, array gradient) {
    const array& form = (*tape_)[value].form;
    // Axes of size 1 would hide that a sum is a plain all-reduce.
    const axis_set unit = form.ranks->unit_axes();
    if (gradient.placed.without(unit).splits == form.placed.without(unit).splits)
      gradient.placed = {form.placed.splits, gradient.placed.partial & ~unit};
    std::vector<step> steps;
    plan_reshard(gradient.placed, form.placed, the_result, steps);
    const index_t bytes = shard_bytes(gradient, accumulator_of(gradient.type));
    const bool is_plain_sum = steps.size() == 1 && steps[0].kind == collective::all_reduce && !steps[0].local;
    if (is_plain_sum && bytes < form.ranks->overlap.piece_bytes && form.ranks->spans_ranks(steps[0].axes))
      return add_to_bucket(value, std::move(gradient), bytes);
    const bool is_in_place = is_plain_sum && !is_narrow(gradient.type);
    launch({{value}, false, is_in_place ? 0 : bytes, start_steps(operation, std::move(gradient), steps, form.type)});
  }

  void finish() {
    for (auto& entry : buckets_) flush(entry.second);
    for (reduction& each : flying_) {
      if (each.sum.work.has_later_stages()) each.sum.work.advance();
    }
    for (; !flying_.empty(); flying_.pop_front()) land(flying_.front());
  }

 private:
  /// Small gradients that share one all-reduce.
  struct bucket {
    std::vector<index_t> values;
    std::vector<array> gradients;
    index_t bytes = 0;
  };

  struct reduction {
    std::vector<index_t> values;
    bool is_bucket;
    index_t extra_bytes;  // that it holds besides its result
    arriving sum;
  };

  void add_to_bucket(index_t value, array gradient, index_t bytes) {
    const index_t enough = gradient.ranks->overlap.piece_bytes;
    bucket& open = buckets_[{gradient.placed.partial & ~gradient.ranks->unit_axes(), accumulator_of(gradient.type)}];
    open.values.push_back(value);
    open.gradients.push_back(std::move(gradient));
    open.bytes += bytes;
    if (open.bytes >= enough) flush(open);
  }

  static view stretch_of(const array& flat, index_t& offset, const array& part) {
    const index_t start = std::exchange(offset, offset + part.local.size());
    return view::dense(flat.storage.get() + start * bytes_of(flat.type), flat.type, part.local.shape);
  }

  void flush(bucket& open) {
    if (open.values.empty()) return;
    bucket full = std::exchange(open, {});
    const context_ptr ranks = full.gradients.front().ranks;
    call c{"all_reduce",
           operation,
           full.gradients.front().placed.partial,
           accumulator_of(full.gradients.front().type),
           {0}};
    c.overlaps = true;
    index_t length = 0;
    for (const array& gradient : full.gradients) {
      length += gradient.local.size();
      c.shape[0] += product(gradient.shape);
      c.arguments = (hasher(c.arguments) << gradient.placed << product(gradient.shape)).value();
    }
    arriving sum(uninitialized(operation, ranks, c.type, layout::replicated(1), {length}));
    for (index_t offset = 0; const array& gradient : std::exchange(full.gradients, {}))
      copy_converting(ranks->space(), stretch_of(*sum.value, offset, gradient), gradient.data());
    sum.work = all_reduce_views(*ranks, c, sum.value->data(), sum.value->data(), reduce_op::sum);
    launch({std::move(full.values), true, 0, std::move(sum)});
  }

  /// A gradient that is scattered, or widened, takes more memory until it lands, so only a few of those may be flying.
  void launch(reduction started) {
    constexpr index_t most_held = 4;  // of the largest
    largest_ = std::max(largest_, started.extra_bytes);
    const bool waits = !started.sum.value->ranks->overlap.is_on();
    flying_.push_back(std::move(started));
    index_t held = 0;
    std::size_t age = 0;
    for (auto each = flying_.end(); each != flying_.begin(); ++age) {
      held += (--each)->extra_bytes;
      if (waits || (each->extra_bytes > 0 && held > most_held * largest_)) {
        land(*each);
        each = flying_.erase(each);
      } else if (age > 0 && age % 2 == 0 && each->sum.work.has_later_stages()) {
        each->sum.work.advance();
      }
    }
  }

  void land(reduction& ended) {
    array sum = ended.sum.take();
    if (!ended.is_bucket) {
      tape::value& value = (*tape_)[ended.values.front()];
      return value.addends.push_back(converted(operation, std::move(sum), value.form.type));
    }
    for (index_t offset = 0; const index_t index : ended.values) {
      tape::value& value = (*tape_)[index];
      const array& gradient = value.addends.emplace_back(uninitialized_like(operation, value.form, value.form.type));
      copy_converting(sum.space(), gradient.data(), stretch_of(sum, offset, gradient));
    }
  }

  tape* tape_;
  std::map<std::pair<axis_set, dtype>, bucket> buckets_;
  std::list<reduction> flying_;
  index_t largest_ = 0;
};

}  // namespace gshard::detail
