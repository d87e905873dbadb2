#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "gshard/ops/read.hpp"

namespace gshard::detail {

/// The others add zeros to the sender's text, eight bytes to a number.
GSHARD_DETAIL_INLINE std::string text_of_rank(const char* operation, const context_ptr& ranks, int sender,
                                              std::string own) {
  if (ranks->mesh().size() == 1 || ranks->space().is_dry()) return own;
  if (ranks->rank() != sender) own.clear();
  const auto length = all_reduce_host<index_t>(*ranks, operation, std::ssize(own), reduce_op::max);
  array addend =
      outline(operation, ranks, dtype::i64, {{axis_list{}}, ranks->mesh().all_axes()}, {ceil_div(length, 8)});
  own.resize(static_cast<std::size_t>(addend.data().bytes()));
  addend.storage = ranks->space().upload<char>(operation, own);
  const std::vector<index_t> words = host_copy<index_t>(operation, addend);
  return {reinterpret_cast<const char*>(words.data()), static_cast<std::size_t>(length)};
}

}  // namespace gshard::detail
