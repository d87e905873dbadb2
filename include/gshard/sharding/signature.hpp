#pragma once

// How an operation whose kernel is local says which of its dimensions may be split, and the plan that follows.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "gshard/sharding/propagate.hpp"

namespace gshard::detail {

/// Of inputs, and of outputs.
inline constexpr int most_operands = 8;

/// Bit i stands for input i.
using input_set = std::uint32_t;

using term_list = fixed_vector<labels, most_operands>;

/// An output that lacks a label is a sum over it, so splitting that label makes it partial.
struct operation_signature {
  term_list inputs;
  term_list outputs;
  label_set whole = 0;       // the kernel needs all of these at once
  input_set linear = 0;      // may be partial
  input_set stretching = 0;  // may have a whole dimension of size 1, which stands for any size

  [[nodiscard]] constexpr bool is_input_label(char label) const {
    return std::ranges::any_of(inputs, [&](const labels& term) { return term.contains(label); });
  }

  /// Whether an output has a label whose size no input gives.
  [[nodiscard]] constexpr bool has_new_labels() const {
    return std::ranges::any_of(outputs, [&](const labels& term) {
      return std::ranges::any_of(term, [&](char label) { return is_label(label) && !is_input_label(label); });
    });
  }
};

/// Labels in square brackets must be whole, and so must one that a term repeats. False if it is malformed.
constexpr bool parse_signature(std::string_view source, operation_signature& signature) {
  const std::size_t arrow = source.find("->");
  if (arrow == std::string_view::npos) return false;
  const auto parse_side = [&](std::string_view side, term_list& terms) {
    if (std::ranges::count(side, ',') >= most_operands) return false;
    if (parse_terms(side, terms, &signature.whole) != equation_fault::none) return false;
    for (const labels& term : terms) {
      for (int d = 0; d < term.size(); ++d) signature.whole |= term.find(term[d]) == d ? 0 : only_label(term[d]);
    }
    return true;
  };
  return parse_side(source.substr(0, arrow), signature.inputs) &&
         parse_side(source.substr(arrow + 2), signature.outputs);
}

enum class signature_fault : std::uint8_t { none, count, ndim, split_whole, nonlinear };

struct operation_plan {
  operation_signature signature;  // with no ellipsis
  int ellipsis_dims = 0;
  signature_fault misfit = signature_fault::none;
  placement where;  // empty after a fault, but for its conflict

  [[nodiscard]] constexpr layout output(int i) const { return where.result(signature.outputs[i]); }
};

/// Every ellipsis has the same dimensions, so that a kernel can take them as one.
constexpr signature_fault expand_signature(operation_plan& plan, std::span<const layout> operands) {
  operation_signature& signature = plan.signature;
  const bool one_each = signature.inputs.size() == std::ssize(operands);
  for (int i = 0; one_each && i < signature.inputs.size(); ++i) {
    const int length = ellipsis_length(signature.inputs[i], operands[static_cast<std::size_t>(i)].ndim());
    plan.ellipsis_dims = std::max(plan.ellipsis_dims, length);
  }
  for (int d = 0; d < plan.ellipsis_dims && (signature.whole & only_label(ellipsis)) != 0; ++d)
    signature.whole |= only_label(ellipsis_labels[static_cast<std::size_t>(d)]);
  bool fits = true;
  for (labels& term : signature.outputs) fits = expand_ellipsis(term, plan.ellipsis_dims) && fits;
  if (!one_each) return signature_fault::count;
  std::size_t position = 0;
  for (labels& term : signature.inputs)
    fits = expand_ellipsis(term, plan.ellipsis_dims) && term.size() == operands[position++].ndim() && fits;
  return fits ? signature_fault::none : signature_fault::ndim;
}

/// No operand moves, but one that is split less than another is sliced.
constexpr operation_plan plan_operation(const operation_signature& signature, std::span<const layout> operands) {
  operation_plan plan{signature, 0, {}, {}};
  plan.misfit = expand_signature(plan, operands);
  for (int i = 0; plan.misfit == signature_fault::none && i < signature.inputs.size(); ++i) {
    const layout& operand = operands[static_cast<std::size_t>(i)];
    for (int d = 0; d < operand.ndim(); ++d) {
      const bool must_be_whole = (plan.signature.whole & only_label(plan.signature.inputs[i][d])) != 0;
      if (must_be_whole && !operand[d].empty()) plan.misfit = signature_fault::split_whole;
    }
    if (operand.partial != 0 && !has(signature.linear, i)) plan.misfit = signature_fault::nonlinear;
  }
  if (plan.misfit == signature_fault::none) plan.where = propagate(plan.signature.inputs, operands);
  return plan;
}

/// Whether the first label of the inputs in `ragged` is one that no other dimension has, and leads every output.
constexpr bool keeps_rows_apart(std::span<const labels> inputs, std::span<const labels> outputs, input_set ragged,
                                label_set whole = 0) {
  if (ragged == 0) return true;
  const char rows = inputs[static_cast<std::size_t>(std::countr_zero(ragged))][0];
  const auto leads = [&](const labels& term) { return term[0] == rows && std::ranges::count(term, rows) == 1; };
  int i = 0;
  for (const labels& term : inputs) {
    if (has(ragged, i++) ? !leads(term) : term.contains(rows)) return false;
  }
  return (whole & only_label(rows)) == 0 && std::ranges::all_of(outputs, leads);
}

/// Those of the inputs in `ragged` whose term has only the rows. A bare ellipsis covers the features too, unless
/// another such input names them after its own.
constexpr input_set one_value_per_row(std::span<const labels> inputs, input_set ragged) {
  input_set named = 0;
  input_set bare = 0;
  bool names_features = false;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const labels& term = inputs[static_cast<std::size_t>(i)];
    if (has(ragged, i) && term.size() == 1) (term[0] == ellipsis ? bare : named) |= only(i);
    names_features = names_features || (has(ragged, i) && term.size() == 2 && term[0] == ellipsis);
  }
  return named | (names_features ? bare : 0);
}

/// The signature of an operation on one tensor that is linear in it. `output` is in terms of `dim_labels`.
constexpr operation_signature linear_signature(int ndim, const labels& output, label_set whole = 0) {
  return {{dim_labels(ndim)}, {output}, whole, 1, 0};
}

}  // namespace gshard::detail
