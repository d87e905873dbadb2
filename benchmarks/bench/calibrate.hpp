#pragma once

#include "job.hpp"

namespace bench {

/// Measures one device's rates while all `ranks` are busy, and the links between them. Under a launcher it is a
/// collective, and every process gets the same figures.
gs::topology calibrate(int ranks);

}  // namespace bench
