#pragma once

namespace gshard::detail {

/// Starts Kokkos unless the program has, and in that case ends it at exit. oneTBB needs no start.
void start_backend(int place_on_node);

/// The cores that this process may run on.
int available_cores();

}  // namespace gshard::detail
