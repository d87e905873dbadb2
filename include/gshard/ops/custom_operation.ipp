#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "gshard/backend/copy.hpp"
#include "gshard/ops/custom_operation.hpp"

namespace gshard {

GSHARD_DETAIL_INLINE std::int64_t operation_sizes::operator[](char label) const {
  using namespace detail;
  if (label != '.' && (!is_label(label) || (known_ & only_label(label)) == 0))
    fail(error_kind::invalid_argument, operation_, ": there is no size for '", label,
         "'; check the signature's letters");
  const index_t size = sizes_[label == '.' ? ellipsis : label];
  if (size < 0) fail(error_kind::invalid_argument, operation_, ": the rows of tokens have no global size");
  return size;
}

namespace detail {

GSHARD_DETAIL_INLINE operation_sizes sizes_of_terms(const char* operation, std::span<const labels> terms,
                                                    const by_label<index_t>& sizes) {
  label_set known = 0;
  for (const labels& term : terms) {
    for (const char label : term) known |= only_label(label);
  }
  by_label<index_t> all = sizes;
  all[ellipsis] = 1;
  for (const char label : ellipsis_labels) all[ellipsis] *= (known & only_label(label)) != 0 ? sizes[label] : 1;
  return access::make<operation_sizes>(operation, all, known);
}

GSHARD_DETAIL_INLINE operation_sizes local_sizes(const kernel_call& call) {
  by_label<index_t> sizes;
  fixed_vector<labels, 2 * most_operands> terms;
  const auto read = [&](const term_list& side, std::span<const array> arrays) {
    for (int i = 0; const array& x : arrays) {
      terms.push_back(side[i++]);
      for (int d = 0; d < x.shape.size(); ++d) sizes[terms.back()[d]] = x.local.shape[d];
    }
  };
  read(call.plan->signature.inputs, call.inputs);
  read(call.plan->signature.outputs, call.incoming.empty() ? call.results : call.incoming);
  return sizes_of_terms(call.operation, terms, sizes);
}

GSHARD_DETAIL_INLINE box folded_box(const array& x, const labels& term) {
  box folded;
  for (int d = 0; const char label : term) {
    const int count = label == ellipsis ? ellipsis_length(term, x.shape.size()) : 1;
    folded.push_back(label == ellipsis ? interval{0, product(x.local.shape, d, d + count)} : x.local[d]);
    d += count;
  }
  return folded;
}

/// Hides an executor's work from its trace, for a scope.
class unheard_scope {
 public:
  explicit unheard_scope(executor& space) : space_(&space), sink_(std::exchange(space.sink, nullptr)) {}
  unheard_scope(const unheard_scope&) = delete;
  unheard_scope& operator=(const unheard_scope&) = delete;
  ~unheard_scope() { space_->sink = std::move(sink_); }

 private:
  executor* space_;
  std::shared_ptr<trace_sink> sink_;
};

GSHARD_DETAIL_INLINE void run_users_kernel(const kernel_call& call, operation_cost cost, bool needs_zeros,
                                           function_ref<void(const execution_space&)> kernel) {
  executor& space = call.inputs.front().space();
  const bool is_gradient = !call.incoming.empty();
  if (!std::isfinite(cost.flops + cost.bytes.value_or(0)) || std::min(cost.flops, cost.bytes.value_or(0)) < 0)
    fail(error_kind::invalid_argument, call.operation, ": its cost is negative or not finite");
  for (array& result : call.results) {
    if (is_gradient && !is_floating(result.type)) continue;
    allocate(call.operation, result);
    if (needs_zeros) clear(space, result.data());
  }
  double touched = 0;
  for (const std::span<const array> arrays : {std::span<const array>(call.results), call.inputs, call.incoming}) {
    for (const array& x : arrays) touched += x.storage ? static_cast<double>(x.data().bytes()) : 0;
  }
  const double passes = is_gradient ? 2 : 1;
  space.count({cost.bytes ? passes * *cost.bytes : touched, passes * cost.flops, call.inputs.front().type});
  if (space.is_dry()) return;
  const unheard_scope counted(space);
  kernel(execution_space(space));
}

}  // namespace detail
}  // namespace gshard
