#pragma once

// Named regions for Kokkos Tools. Without Kokkos there are none.

#include <string>

#include "gshard/backend/platform.hpp"

namespace gshard::detail {

#ifdef GSHARD_USE_KOKKOS
inline bool a_tool_listens() { return Kokkos::Profiling::profileLibraryLoaded(); }
inline void push_region(const std::string& name) { Kokkos::Profiling::pushRegion(name); }
inline void pop_region() { Kokkos::Profiling::popRegion(); }
#else
inline bool a_tool_listens() { return false; }
inline void push_region(const std::string& /*name*/) {}
inline void pop_region() {}
#endif

}  // namespace gshard::detail
