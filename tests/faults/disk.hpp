#pragma once

// Stands between a program and the C library's calls that change files.

#include <cstdint>

namespace faults {

enum class disk_fault : std::uint8_t { none, kills, fills };

/// After so many more calls in this process, it is killed, or its disk is full for good.
void plan_disk_fault(disk_fault fault, std::int64_t calls);

/// Since the plan was made.
std::int64_t disk_calls();

}  // namespace faults
