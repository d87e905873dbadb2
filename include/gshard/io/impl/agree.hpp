#pragma once

#include "gshard/core/context.hpp"

namespace gshard::detail {

/// A collective: runs work that makes no collective calls, and if it throws on any rank, throws the first such rank's
/// message on all. The mesh stays usable. With no mesh it is the same on one rank.
void succeed_together(const char* operation, const context_ptr& ranks, function_ref<void()> work,
                      error_kind kind = error_kind::file);

}  // namespace gshard::detail
