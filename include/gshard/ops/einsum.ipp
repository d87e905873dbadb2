#pragma once

// Runs a planned einsum: moves the operands, multiplies this rank's parts, and moves the result. Its
// gradients are einsums too, whose work is divided in the same way.

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "gshard/ops/einsum.hpp"
#include "gshard/ops/impl/ring.hpp"
#include "gshard/ops/impl/stretched_einsum.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE const step* einsum_call::ring() const {
  const auto found = std::ranges::find_if(steps, &step::is_ring);
  return found == steps.end() ? nullptr : &*found;
}

GSHARD_DETAIL_INLINE std::span<const step> einsum_call::steps_of(int operand) const {
  const auto first = std::ranges::find(steps, operand, &step::operand);
  return {first, std::find_if(first, steps.end(), [&](const step& move) { return move.operand != operand; })};
}

/// An operand after its collectives. A view does the last slice, and the product's loop does a ring.
inline array moved_operand(const einsum_call& program, std::size_t position, const array& x) {
  if (x.packed) return reshard("einsum", x, program.where->result(program.terms[position]).summed());
  std::span<const step> steps = program.steps_of(static_cast<int>(position));
  if (!steps.empty() && (steps.back().local || steps.back().is_ring())) steps = steps.first(steps.size() - 1);
  return run_steps("einsum", x, steps, x.type);
}

GSHARD_DETAIL_INLINE array run_einsum(const einsum_call& program, std::span<const array> operands) {
  const local_product local(program, operands);
  const context& ranks = *operands.front().ranks;
  const auto moved_operands = [&] {
    std::vector<array> moved;
    moved.reserve(operands.size());
    for (std::size_t i = 0; i < operands.size(); ++i) moved.push_back(moved_operand(program, i, operands[i]));
    return moved;
  };
  const std::span<const step> result_steps = program.steps_of(the_result);
  const step* loop = program.ring();
  if (loop != nullptr && !ranks.spans_ranks(loop->axes)) loop = nullptr;
  if (loop != nullptr && loop->operand == the_result) {
    array sum = sum_round_ring(local, moved_operands(), *loop);
    return run_steps("einsum", std::move(sum),
                     result_steps.subspan(static_cast<std::size_t>(loop + 1 - result_steps.data())), local.type());
  }

  const bool is_summed_later =
      (loop != nullptr && adds_blocks(program, *loop)) || std::ranges::any_of(result_steps, [&](const step& move) {
        return move.reduces() && ranks.spans_ranks(move.axes);
      });
  array product =
      local.form(program.where->result(*program.output), is_summed_later ? accumulator_of(local.type()) : local.type());
  allocate("einsum", product);
  const auto is_packed = [](const array& x) { return static_cast<bool>(x.packed); };
  if (program.steps.size() == result_steps.size() && std::ranges::none_of(operands, is_packed)) {
    local.multiply(operands, product);
  } else if (std::vector<array> moved = moved_operands(); loop != nullptr) {
    multiply_round_ring(local, moved, *loop, product);
  } else {
    local.multiply(moved, product);
  }
  return run_steps("einsum", std::move(product), result_steps, local.type());
}

/// Repeats a product along the labels that only this operand had, and puts it on the diagonal of those it repeats.
inline array spread_to_term(const array& product, const labels& names, const labels& term, const array& operand,
                            const placement& where) {
  array result = zero_filled("einsum", product.ranks, product.type,
                             operand_target(term, operand.placed, where, product.placed.partial), operand.shape);
  const factor to = local_factor(result, term, where);
  by_label<index_t> sizes;
  for (int d = 0; d < to.names.size(); ++d) sizes[to.names[d]] = to.data.shape[d];
  copy(result.space(), to.data, arranged({names, product.data(), nullptr}, to.names, sizes));
  return result;
}

/// The loop of a gradient's einsum, whose operands are the result's gradient and then the others. What was summed round
/// the ring is passed round it, and the other way about.
inline std::optional<step> gradient_ring(const step& loop, int wanted, const layout& product) {
  if (loop.operand != wanted) {
    step passed = loop;
    if (loop.operand < wanted) ++passed.operand;
    if (loop.operand == the_result) std::swap(passed.from, passed.to);
    return passed;
  }
  const axis_set axes = loop.axes & product.partial;
  if (axes == 0 || product.ndim() != loop.from.ndim()) return std::nullopt;
  return step{false, loop.kind, axes, product, {loop.from.splits, product.partial & ~axes}, the_result};
}

/// The gradient of one operand. The others move again, so a weight that was gathered is not kept whole.
inline array einsum_gradient(const einsum_call& program, std::span<const array> operands, std::size_t wanted,
                             const array& dy) {
  std::vector<labels> terms{*program.output};
  std::vector<array> factors{dy};
  placement where;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (i == wanted) continue;
    terms.push_back(program.terms[i]);
    where.partial |= factors.emplace_back(moved_operand(program, i, operands[i])).placed.partial;
  }
  const labels& term = program.terms[wanted];
  labels shared;
  for (const labels& other : terms) {
    for (const char label : other) where.splits[label] = program.where->splits[label];
  }
  for (const char label : term) {
    const bool elsewhere = std::ranges::any_of(terms, [&](const labels& other) { return other.contains(label); });
    if (elsewhere && !shared.contains(label)) shared.push_back(label);
  }
  einsum_call backward(terms, shared, where);
  const std::optional<step> loop = program.ring() == nullptr
                                       ? std::nullopt
                                       : gradient_ring(*program.ring(), static_cast<int>(wanted), where.result(shared));
  if (loop) backward.steps = {&*loop, 1};
  const array product = run_einsum(backward, factors);
  return shared == term ? product : spread_to_term(product, shared, term, operands[wanted], *program.where);
}

GSHARD_DETAIL_INLINE variable record_einsum(array result, const einsum_call& program, std::span<const array> operands,
                                            std::span<const value_id> sources) {
  std::vector<array> kept;
  kept.reserve(operands.size());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const bool is_read = any_traced(sources.first(i)) || any_traced(sources.subspan(i + 1));
    kept.push_back(is_read ? operands[i] : form_of(operands[i]));
  }
  // The gradient is asked for as the product lay, before the result's collectives but after its ring.
  const step* loop = program.ring();
  const layout placed =
      loop != nullptr && loop->operand == the_result ? loop->to : program.where->result(*program.output);
  array product = outline("einsum", result.ranks, result.type, placed, result.shape);
  product.ragged = result.ragged;
  const variable entry = recorded(product, sources, [program, kept = std::move(kept)](pullback& back) {
    const array dy = back.take();
    for (std::size_t i = 0; i < kept.size(); ++i) {
      if (!back.wants(i)) continue;
      array gradient = einsum_gradient(program, kept, i, dy);
      if (!kept[i].ragged) gradient.placed.partial |= dy.ragged.axes;
      back.give(i, std::move(gradient));
    }
  });
  return {std::move(result), entry.id};
}

/// A packed operand cannot be sliced or walked by strides, so it must be the whole right side of one matrix product.
inline void check_packed_operand(const einsum_call& program, std::span<const variable> operands, std::size_t which) {
  const labels& term = program.terms[which];
  const auto is_summed = [&](char label) {
    return program.terms[1 - which].contains(label) && !program.output->contains(label);
  };
  const auto is_kept = [&](char label) {
    return !program.terms[1 - which].contains(label) && program.output->contains(label);
  };
  if (operands.size() == 2 && term.size() == 2 && !operands[1 - which].packed && program.ring() == nullptr &&
      stretched_dims(program.terms, operands, 0) == 0 && stretched_dims(program.terms, operands, 1) == 0 &&
      ((is_summed(term[0]) && is_kept(term[1])) || (is_kept(term[0]) && is_summed(term[1]))))
    return;
  fail(error_kind::invalid_argument, "einsum: operand ", which,
       " is packed, so it must be a matrix that has one label summed with one other operand, and the other in the "
       "result, with no ring and nothing stretched; use unpacked() for its values");
}

GSHARD_DETAIL_INLINE variable einsum_variable(const einsum_call& program, std::span<const variable> operands) {
  ragged_rows rows;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    match_rows("einsum", rows, operands[i]);
    if (operands[i].packed) check_packed_operand(program, operands, i);
  }
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (stretched_dims(program.terms, operands, i) == 0) continue;
    std::vector<variable> narrower;
    const einsum_call rest = without_stretched_dims(program, operands, narrower);
    return einsum_variable(rest, narrower);
  }
  const std::vector<array> values(operands.begin(), operands.end());
  array result = run_einsum(program, values);
  result.ragged = rows;
  if (result.ranks->recording == nullptr) return result;
  std::vector<value_id> sources(operands.size());
  std::ranges::transform(operands, sources.begin(), source_of);
  if (!any_traced(sources)) return result;
  return record_einsum(std::move(result), program, values, sources);
}

}  // namespace gshard::detail
