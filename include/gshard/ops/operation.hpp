#pragma once

// What every operation with a signature goes through, be it gshard's or a user's: the checks of its operands' types,
// and the one routine that runs its kernels.

#include <array>
#include <functional>
#include <span>
#include <vector>

#include "gshard/ops/elementwise_rule.hpp"
#include "gshard/sharding/signature.hpp"

namespace gshard::detail {

/// What a kernel works on. It makes no collective calls.
struct kernel_call {
  const char* operation;
  const operation_plan* plan;
  /// The outputs, or in the backward pass the inputs' gradients. They come with no storage. The kernel gives each one
  /// some, perhaps of another type, and leaves out a gradient that there is none of.
  std::span<array> results;
  std::span<const array> inputs;    // split as the plan says
  std::span<const array> incoming;  // the outputs' gradients

  /// Gives a result storage, which is not initialised.
  [[nodiscard]] const array& allocated(std::size_t i = 0) const {
    allocate(operation, results[i]);
    return results[i];
  }
};

struct operation_kernels {
  std::function<void(const kernel_call&)> forward;
  std::function<void(const kernel_call&)> gradient = nullptr;
  input_set reads = 0;  // the inputs whose values the gradient needs
  /// Of a label that no input has, from the sizes of the others, in which the rows of tokens are -1. By default it
  /// is 1.
  std::function<index_t(char, const operation_plan&, const by_label<index_t>&)> size_of = nullptr;
};

/// Checks the operands' sizes, runs the kernel on this rank's shards, and records its gradient. The outputs have the
/// first operand's type unless the kernel says otherwise.
std::vector<variable> run_operation(const char* operation, const operation_signature& signature,
                                    std::span<const variable> operands, const operation_kernels& kernels);

/// The same with one input and one output.
variable run_operation(const char* operation, const operation_signature& signature, const variable& x,
                       const operation_kernels& kernels);

/// A gradient rule that throws, and names the remedy.
gradient_rule missing_gradient(const char* operation, const char* remedy);

template <class... Xs>
constexpr input_set ragged_inputs() {
  input_set found = 0;
  int position = 0;
  ((found |= tensor<Xs> ? 0 : only(position), ++position), ...);
  return found;
}

/// Tokens of a single feature stand for one value per row, where their term asks for that.
template <class... Xs>
constexpr std::array<layout, sizeof...(Xs)> layouts_for(std::span<const labels> terms) {
  const input_set narrow = one_value_per_row(terms, ragged_inputs<Xs...>());
  std::array<layout, sizeof...(Xs)> layouts{layout_of<Xs>...};
  int i = 0;  // in the loop's head, nvcc would not take it for a constant
  for (layout& placed : layouts) {
    if (has(narrow, i++) && placed[1].empty()) placed = placed.without_dim(1);
  }
  return layouts;
}

/// Takes the features from those operands, and throws unless there is just one.
void drop_single_features(const char* operation, std::span<variable> operands, input_set narrow);

struct operation_rule : operation_plan {
  elementwise_fault fault = elementwise_fault::none;
  bool mixes_rows = false;

  [[nodiscard]] constexpr bool valid() const {
    return fault == elementwise_fault::none && misfit == signature_fault::none && !mixes_rows;
  }
};

/// It has at most one fault.
template <class... Xs>
constexpr operation_rule rule_for(const operation_signature& signature) {
  using first = leader<Xs...>;
  operation_rule rule{plan_operation(signature, layouts_for<Xs...>(signature.inputs))};
  if (rule.where.clash != conflict::none) {
    const bool is_shared = rule.where.clash == conflict::partial_not_alone;
    rule.fault = is_shared ? elementwise_fault::shared_partial_axis : elementwise_fault::conflict;
  }
  if (rule.misfit == signature_fault::nonlinear) rule.fault = elementwise_fault::nonlinear;
  if (!((tensor<Xs> || operand_kind<first>::template accepts<Xs>) && ...)) rule.fault = elementwise_fault::kinds;
  if (!same_mesh<first, Xs...>) rule.fault = elementwise_fault::meshes;
  if (rule.fault != elementwise_fault::none) rule.misfit = signature_fault::none;
  const operation_signature& terms = rule.signature;
  rule.mixes_rows = rule.valid() && !keeps_rows_apart(terms.inputs, terms.outputs, ragged_inputs<Xs...>(), terms.whole);
  return rule;
}

}  // namespace gshard::detail

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a literal and a name
#define GSHARD_DETAIL_CHECK_OPERATION(label, rule)                                                                   \
  GSHARD_DETAIL_CHECK_ELEMENTWISE(label, rule);                                                                      \
  static_assert(rule.misfit != detail::signature_fault::count,                                                       \
                label ": the signature and the call differ in their number of operands; give one term per operand"); \
  static_assert(rule.misfit != detail::signature_fault::ndim,                                                        \
                label ": an operand has the wrong number of dimensions; reshape it");                                \
  static_assert(rule.misfit != detail::signature_fault::split_whole,                                                 \
                label ": a dimension that the operation needs whole is split; all_gather or shard the operand");     \
  detail::check_rows<!rule.mixes_rows>()
// NOLINTEND(bugprone-macro-parentheses)
