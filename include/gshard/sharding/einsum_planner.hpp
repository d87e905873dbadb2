#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "gshard/sharding/equation.hpp"
#include "gshard/sharding/propagate.hpp"
#include "gshard/sharding/reshard_planner.hpp"

namespace gshard::detail {

/// Places an einsum whose operands may move, given the result's layout.
class einsum_placer {
 public:
  constexpr einsum_placer(std::span<const labels> terms, std::span<const layout> operands, const labels& output,
                          const layout& wanted)
      : terms_(terms), operands_(operands), output_(output), wanted_(wanted) {}

  constexpr placement run() {
    choose_homes();
    order_axes();
    for (const layout& operand : operands_) where_.partial |= operand.partial & ~where_.split_axes();
    slice_early();
    return where_;
  }

 private:
  template <class Visit>
  constexpr void each_split(Visit visit) const {
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      for (int d = 0; d < terms_[i].size(); ++d) visit(terms_[i][d], operands_[i][d]);
    }
  }

  [[nodiscard]] constexpr axis_list wanted_split(char label) const {
    return output_.contains(label) ? wanted_[output_.find(label)] : axis_list{};
  }

  constexpr char& home(int axis) { return homes_[static_cast<std::size_t>(axis)]; }

  // An axis stays on the label that the result splits with it, if an operand does too; else where it is leftmost.
  constexpr void choose_homes() {
    each_split([&](char label, axis_list split) {
      for (int i = 0; i < split.size(); ++i) {
        if (home(split[i]) == '\0' || has(wanted_split(label).set(), split[i])) home(split[i]) = label;
      }
    });
  }

  // A label's axes start as the result's do, as far as an operand agrees; the rest follow from left to right.
  constexpr void order_axes() {
    each_split([&](char label, axis_list split) {
      const axis_list agreed = split.shared_prefix(wanted_split(label));
      if (agreed.size() > where_.splits[label].size()) where_.splits[label] = agreed;
    });
    each_split([&](char label, axis_list split) {
      for (int i = 0; i < split.size(); ++i) {
        axis_list& chosen = where_.splits[label];
        if (home(split[i]) == label && !has(chosen.set(), split[i])) chosen.push_back(split[i]);
      }
    });
  }

  // An axis that only the result uses divides the work too, unless that would change an operand's collective.
  constexpr void slice_early() {
    axis_set used = 0;
    for (const layout& operand : operands_) used |= operand.used_axes();
    for (const char label : output_) {
      axis_list& chosen = where_.splits[label];
      const axis_list target = wanted_split(label);
      bool only_slices = target.starts_with(chosen);
      each_split([&](char other, axis_list split) { only_slices &= other != label || chosen.starts_with(split); });
      while (only_slices && chosen != target && !has(used, target[chosen.size()])) {
        chosen.push_back(target[chosen.size()]);
      }
    }
  }

  std::span<const labels> terms_;
  std::span<const layout> operands_;
  labels output_;
  layout wanted_;
  std::array<char, max_axes> homes_{};
  placement where_;
};

/// The layout that an operand needs. Of a repeated label's dimensions, the most split one takes the label's split,
/// and the diagonal is read from a local slice of the others.
constexpr layout operand_target(const labels& term, const layout& operand, const placement& where, axis_set partial) {
  layout target = layout::replicated(term.size());
  target.partial = partial;
  for (int d = 0; d < term.size(); ++d) {
    const axis_list split = where.splits[term[d]];
    int best = term.find(term[d]);
    for (int other = best; other < term.size(); ++other) {
      const bool closer = operand[other].shared_prefix(split).size() > operand[best].shared_prefix(split).size();
      if (term[other] == term[d] && closer) best = other;
    }
    if (best == d) target[d] = split;
  }
  return target;
}

enum class operand_fault : std::uint8_t { none, count, operand_dims, output_dims };

/// A planned einsum. The containers are fixed_vectors at compile time and std::vectors at run time.
template <class Terms, class Steps>
struct einsum_program {
  equation_fault syntax = equation_fault::none;
  operand_fault mismatch = operand_fault::none;
  Terms terms;
  labels output;
  placement where;
  layout result;
  Steps steps;  // the operands' from left to right, then the result's

  [[nodiscard]] constexpr bool valid() const {
    return syntax == equation_fault::none && mismatch == operand_fault::none && where.clash == conflict::none;
  }
};

/// The result's ellipsis is as long as the longest of the operands'.
constexpr equation_fault expand_ellipses(std::span<labels> terms, std::span<const layout> operands, labels& output) {
  int longest = 0;
  for (std::size_t i = 0; i < terms.size() && i < operands.size(); ++i) {
    const int length = ellipsis_length(terms[i], operands[i].ndim());
    longest = std::max(longest, length);
    expand_ellipsis(terms[i], length);
  }
  return expand_ellipsis(output, longest) ? equation_fault::none : equation_fault::too_many_dims;
}

constexpr operand_fault check_operands(std::span<const labels> terms, std::span<const layout> operands,
                                       const labels& output, const std::optional<layout>& wanted) {
  if (terms.size() != operands.size()) return operand_fault::count;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    if (terms[i].size() != operands[i].ndim()) return operand_fault::operand_dims;
  }
  return wanted && wanted->ndim() != output.size() ? operand_fault::output_dims : operand_fault::none;
}

/// With no `wanted` layout nothing may move, and the result's layout is inferred.
template <class Terms, class Steps>
constexpr einsum_program<Terms, Steps> plan_einsum(std::string_view equation, std::span<const layout> operands,
                                                   const std::optional<layout>& wanted) {
  einsum_program<Terms, Steps> program;
  program.syntax = parse_equation(equation, program.terms, program.output);
  if (program.valid()) program.syntax = expand_ellipses(program.terms, operands, program.output);
  const std::span<const labels> terms = program.terms;
  if (program.valid()) program.mismatch = check_operands(terms, operands, program.output, wanted);
  if (program.valid()) {
    program.where = wanted ? einsum_placer(terms, operands, program.output, *wanted).run() : propagate(terms, operands);
  }
  program.result = wanted.value_or(program.where.result(program.output));
  if (!program.valid() || !wanted) return program;

  axis_set unclaimed = program.where.partial;  // of two operands partial over one axis, the right one is reduced
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const layout target = operand_target(terms[i], operands[i], program.where, operands[i].partial & unclaimed);
    unclaimed &= ~target.partial;
    plan_reshard(operands[i], target, static_cast<int>(i), program.steps);
  }
  plan_reshard(program.where.result(program.output), program.result, the_result, program.steps);
  return program;
}

/// Turns one collective into a loop of permutes: the gather of the rightmost operand that ends with one, or else a
/// reduce-scatter that is the result's first. False if there is neither.
template <class Terms, class Steps>
constexpr bool make_ring(einsum_program<Terms, Steps>& program) {
  const auto steps = std::span<step>(program.steps);
  // A gather is always an operand's last step.
  for (std::size_t i = steps.size(); i-- > 0;) {
    step& move = steps[i];
    if (move.operand == the_result || move.local || move.kind != collective::all_gather) continue;
    move.kind = collective::collective_permute;
    return true;
  }
  for (step& move : steps) {
    if (move.operand != the_result || move.local) continue;
    if (move.kind != collective::reduce_scatter) break;
    move.kind = collective::collective_permute;
    // What would be sliced off the product is not worked out at all.
    for (int d = 0; d < program.output.size(); ++d) program.where.splits[program.output[d]] = move.from[d];
    return true;
  }
  return false;
}

}  // namespace gshard::detail
