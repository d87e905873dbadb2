#pragma once

#include "job.hpp"

namespace bench {

/// The mesh with `rest` replaced, as a run would replace it.
grid sized(const grid& mesh);

/// Whether each of its ranks would have a process, a core or a GPU to itself.
bool is_real(const grid& mesh);

/// A dry run of some steps, after the inputs are made.
gs::cost_report predict(const job& work, const grid& mesh, const gs::topology& machine, int steps = 3, int rank = 0);

/// Of the first rank, which has the largest shards, and one in the middle, which has the most neighbours: the slower.
gs::cost_report predict_busiest(const job& work, const grid& mesh, const gs::topology& machine);

}  // namespace bench
