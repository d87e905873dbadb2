#pragma once

// An einsum's all-gather or reduce-scatter as a loop, in which each block travels while another is multiplied.

#include <cstddef>
#include <span>
#include <utility>

#include "gshard/backend/copy.hpp"
#include "gshard/core/impl/reshard.hpp"
#include "gshard/ops/impl/local_product.hpp"

namespace gshard::detail {

/// The blocks of one tensor, which pass from each member of a group to the one before it.
class block_ring {
 public:
  static constexpr const char* operation = "ring_einsum";

  block_ring(const array& tensor, const step& loop)
      : form_(form_of(tensor)), members_(&tensor.ranks->group_along(loop.axes)) {}

  [[nodiscard]] int size() const { return members_->size(); }

  /// Room for the block of the member that is so many places on.
  [[nodiscard]] array block(int places) const {
    array result = form_;
    result.local = form_.box_of(members_->rank(member(places)));
    result.adopted = false;
    allocate(operation, result);
    return result;
  }

  void pass(const array& leaving, const array& arriving, function_ref<void()> work) const {
    pending move = pass_round_ring(operation, *members_, leaving, arriving);
    work();
    move.wait();
  }

 private:
  [[nodiscard]] int member(int places) const { return (members_->self + places) % size(); }

  array form_;
  const group* members_;
};

/// Whether the blocks of the looped operand give addends of the product, and not parts of it.
inline bool adds_blocks(const einsum_call& program, const step& loop) {
  const labels& term = program.terms[static_cast<std::size_t>(loop.operand)];
  for (int d = 0; d < term.size(); ++d) {
    if (loop.from[d] != loop.to[d] && !program.output->contains(term[d])) return true;
  }
  return false;
}

/// Besides its own shard of the operand, a rank holds two blocks at most.
inline void multiply_round_ring(const local_product& local, std::span<array> operands, const step& loop,
                                const array& product) {
  const auto looped = static_cast<std::size_t>(loop.operand);
  const block_ring ring(operands[looped], loop);
  const bool adds = adds_blocks(local.program(), loop);
  if (adds) clear(product.space(), product.data());
  const auto work = [&] {
    const labelled_box limit{local.program().terms[looped], operands[looped].local};
    local.multiply(operands, product, &limit, adds);
  };
  for (int round = 1; round < ring.size(); ++round) {
    array next = ring.block(round);
    ring.pass(operands[looped], next, work);
    operands[looped] = std::move(next);
  }
  work();
}

/// Each block's sum starts just before its owner and goes round, gaining an addend from every rank. It gives
/// accumulators.
inline array sum_round_ring(const local_product& local, std::span<const array> operands, const step& loop) {
  const block_ring ring(local.form(loop.to, accumulator_of(local.type())), loop);
  const auto work_on = [&](const array& block) {
    const labelled_box limit{*local.program().output, block.local};
    local.multiply(operands, block, &limit);
  };
  array sum = ring.block(1);
  work_on(sum);
  for (int round = 2; round <= ring.size(); ++round) {
    const array arrived = ring.block(round);
    array addend = ring.block(round);
    ring.pass(sum, arrived, [&] { work_on(addend); });
    add_views(addend.space(), addend.data(), addend.data(), arrived.data());
    sum = std::move(addend);
  }
  return sum;
}

}  // namespace gshard::detail
