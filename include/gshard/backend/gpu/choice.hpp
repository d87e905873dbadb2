#pragma once

// Which GPU a rank takes. It follows Kokkos's own variables.

#include <cstdlib>
#include <numeric>
#include <vector>

#include "gshard/base/impl/environment.hpp"

namespace gshard::detail {

/// The runtime's numbers of the GPUs that Kokkos may use, given KOKKOS_VISIBLE_DEVICES, which may be null.
inline std::vector<int> listed_devices(const char* list, int count) {
  std::vector<int> devices;
  for (const char* at = list; at != nullptr && *at != '\0';) {
    char* end = nullptr;
    const long device = std::strtol(at, &end, 10);
    if (end == at || device < 0 || device >= count || (*end != ',' && *end != '\0')) {
      fail(error_kind::invalid_argument, "KOKKOS_VISIBLE_DEVICES is '", list, "', but must list GPUs from 0 to ",
           count - 1);
    }
    devices.push_back(static_cast<int>(device));
    at = *end == ',' ? end + 1 : end;
  }
  if (!devices.empty()) return devices;
  devices.resize(static_cast<std::size_t>(count));
  std::iota(devices.begin(), devices.end(), 0);
  return devices;
}

/// Whether the user has told Kokkos which GPU a process takes.
inline bool kokkos_is_told_a_device() {
  return environment("KOKKOS_DEVICE_ID") != nullptr || environment("KOKKOS_MAP_DEVICE_ID_BY") != nullptr ||
         environment("CTEST_KOKKOS_DEVICE_TYPE") != nullptr;
}

}  // namespace gshard::detail
