#pragma once

#include <algorithm>
#include <exception>
#include <string>
#include <vector>

#include "gshard/ops/read.hpp"

namespace gshard::detail {

/// A collective: runs work that makes no collective calls, and if it throws on any rank, throws the first such rank's
/// message on all. The mesh stays usable. With no mesh it is the same on one rank.
template <class = void>
void succeed_together(const char* operation, const context_ptr& ranks, function_ref<void()> work) {
  std::string message;
  try {
    work();
  } catch (const std::exception& fault) {
    message = text(operation, ": ", fault.what());
  }
  if (ranks && ranks->mesh().size() > 1 && !ranks->space().is_dry()) {
    const index_t nobody = ranks->mesh().size();
    const auto first =
        all_reduce_host<index_t>(*ranks, operation, message.empty() ? nobody : ranks->rank(), reduce_op::min);
    if (first == nobody) return;
    constexpr index_t longest = 2048;
    std::vector<index_t> characters(longest);
    if (first == ranks->rank())
      std::copy_n(message.begin(), std::min(std::ssize(message), longest - 1), characters.begin());
    array addend = outline(operation, ranks, dtype::i64, {{axis_list{}}, ranks->mesh().all_axes()}, {longest});
    addend.storage = ranks->space().upload<index_t>(operation, characters);
    characters = host_copy<index_t>(operation, std::move(addend));
    message.clear();
    for (std::size_t i = 0; characters[i] != 0; ++i) message += static_cast<char>(characters[i]);
  }
  if (!message.empty()) throw error(error_kind::file, message);
}
GSHARD_COMPILED(succeed_together<>)

}  // namespace gshard::detail
