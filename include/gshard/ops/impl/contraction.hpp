#pragma once

// One rank's share of an einsum: a product of labelled views, taken two at a time.

#include <vector>

#include "gshard/backend/executor.hpp"
#include "gshard/ops/impl/contraction_order.hpp"
#include "gshard/ops/impl/factor.hpp"

namespace gshard::detail {

struct label_sizes {
  by_label<index_t> global;
  by_label<index_t> local;
};

/// The factor's view with these labels as its dimensions. It stretches along those that it lacks.
view arranged(const factor& f, const labels& order, const by_label<index_t>& sizes);

/// The labels of the factors at `first` and `second` that the output or another factor still needs, batch labels first.
fixed_vector<char, 2 * max_dims> surviving_labels(const std::vector<factor>& factors, std::size_t first,
                                                  std::size_t second, const labels& output);

pair_order order_of(const std::vector<factor>& factors, const labels& output, const by_label<index_t>& sizes);

/// Writes the product of factors that have this type, or a narrow one whose accumulator it is. The result has the type
/// or its accumulator, and only the latter if the product is to be added to it.
void contract(executor& space, const label_sizes& sizes, dtype type, std::vector<factor> factors, const factor& result,
              bool accumulate);

}  // namespace gshard::detail
