#pragma once

#include <exception>
#include <string>

#include "gshard/core/mesh.hpp"
#include "gshard/io/impl/agree.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE void succeed_together(const char* operation, const context_ptr& ranks, function_ref<void()> work,
                                           error_kind kind) {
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
    message = text_of_rank(operation, ranks, static_cast<int>(first), message);
  }
  if (!message.empty()) throw error(kind, message);
}

}  // namespace gshard::detail
