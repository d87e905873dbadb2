#pragma once

// A dimension of size 1 stretches in an einsum by leaving its operand: the values do not depend on that label.

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "gshard/ops/einsum.hpp"

namespace gshard::detail {

/// The dimensions of one operand that are whole and of size 1, where another operand has another size.
inline dim_set stretched_dims(std::span<const labels> terms, std::span<const variable> operands, std::size_t which) {
  const labels& term = terms[which];
  const array& x = operands[which];
  const auto has_other_size = [&](std::size_t i, char label) {
    for (int d = 0; d < terms[i].size(); ++d) {
      const bool is_unit = operands[i].shape[d] == 1 && (i != which || x.placed[d].empty());
      if (terms[i][d] == label && !is_unit) return true;
    }
    return false;
  };
  dim_set found = 0;
  for (int d = 0; d < term.size(); ++d) {
    if (x.shape[d] != 1 || has_other_size(which, term[d])) continue;
    for (std::size_t i = 0; i < terms.size(); ++i) found |= has_other_size(i, term[d]) ? only(d) : 0;
  }
  return found;
}

/// The same einsum on operands that have lost those dimensions. The work is divided as before, and the result has the
/// same layout.
inline einsum_call without_stretched_dims(const einsum_call& program, std::span<const variable> given,
                                          std::vector<variable>& operands) {
  struct parts {
    std::vector<labels> terms;
    std::vector<step> steps;
  };
  const auto made = std::make_shared<parts>(parts{{program.terms.begin(), program.terms.end()}, {}});
  operands.assign(given.begin(), given.end());
  for (std::size_t i = 0; i < given.size(); ++i) {
    const dim_set dropped = stretched_dims(program.terms, given, i);
    const std::span<const step> planned = program.steps_of(static_cast<int>(i));
    layout target = planned.empty() ? given[i].placed : planned.back().to;
    for (int d = target.ndim() - 1; d >= 0; --d) {
      if (!has(dropped, d)) continue;
      made->terms[i].erase(d);
      target = target.without_dim(d);
      operands[i] = recorded(squeezed(operands[i], d), {source_of(operands[i])},
                             [d](pullback& back) { back.give(0, with_unit_dim(back.take(), d)); });
    }
    if (dropped == 0) made->steps.insert(made->steps.end(), planned.begin(), planned.end());
    if (dropped != 0) plan_reshard(operands[i].placed, target, static_cast<int>(i), made->steps);
  }
  const std::span<const step> last = program.steps_of(the_result);
  made->steps.insert(made->steps.end(), last.begin(), last.end());
  einsum_call result(made->terms, *program.output, *program.where);
  result.steps = made->steps;
  result.owner = made;
  return result;
}

}  // namespace gshard::detail
