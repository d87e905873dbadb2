#pragma once

#include <optional>
#include <string>

#include "job.hpp"

namespace bench {

/// A collective. If the job, with its check, cannot fit on some rank's machine, every rank gets the reason.
std::optional<std::string> memory_shortfall(const job& work, const context_ptr& ranks, bool with_check);

}  // namespace bench
