#pragma once

#include "job.hpp"

namespace bench {

/// A collective. Throws on every rank if the job, and its check if there is one, cannot fit on some rank's machine.
void require_memory(const job& work, const context_ptr& ranks, bool with_check);

}  // namespace bench
