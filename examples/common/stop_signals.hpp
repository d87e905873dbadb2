#pragma once

// The signals that end a run after its current step, with a checkpoint.

#include <functional>

#include "common/any_mesh.hpp"

namespace common {

void catch_stop_signals();

/// A collective: whether any rank has had such a signal.
bool is_interrupted(const any_mesh& mesh);

/// Calls `start` for an exit code, and gives that of a signal that stopped training.
int with_gentle_signals(const std::function<int()>& start);

}  // namespace common
