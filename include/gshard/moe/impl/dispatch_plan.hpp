#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "gshard/moe/dispatch_plan.hpp"
#include "gshard/moe/slots.hpp"
#include "gshard/ops/read.hpp"
#include "gshard/sharding/spec.hpp"

namespace gshard::detail {

/// Consecutive rows, all for one expert, that go to or come from one member of the group.
struct row_stretch {
  int member = 0;
  interval rows;
  index_t chunk = 0;
};

inline constexpr index_t every_chunk = -1;

/// Some of a rank's experts, counted from its first, and their incoming rows. Of a single expert it may have only some.
struct expert_rows {
  interval experts;
  interval rows;
};

/// Outgoing rows are ordered by expert, group and slot, member by member unless they are padded; incoming ones by
/// expert, chunk, member, group and slot.
struct dispatch_plan {
  ragged_rows ragged;  // of the rows at the experts
  index_t serial = 0;  // among the dispatches along `across`, by which ranks know that they mean the same
  std::shared_ptr<const slot_table> route;
  std::shared_ptr<const slot_table> table;  // the route, with its groups gathered along `gathered`
  axis_list expert_split;
  axis_set gathered = 0;  // split both groups and experts, but each rank is sent every token once instead
  axis_set across = 0;    // split both the table's groups and the experts, so rows travel along them
  axis_set replicas = 0;  // split only the experts, so each rank picks its tokens out of its own replica
  interval experts;       // this rank's
  bool padded = false;    // every slot has a row, used or not
  /// If the counts stay on the device: int64 `offsets()`, and then the number of rows in use. Every assignment has a
  /// row, in case it needs one, and the last expert takes those that are spare.
  array device_offsets;
  mutable std::vector<index_t> host_offsets;
  array places;  // int64 [G, S, K]: the outgoing row, or -1 if this rank does not send it
  index_t outgoing_rows = 0;
  index_t incoming_rows = 0;
  std::vector<row_stretch> outgoing;
  std::vector<row_stretch> incoming;
  std::vector<expert_rows> chunks;  // of the incoming rows, in order; every rank has equally many

  [[nodiscard]] bool overlaps() const { return chunks.size() > 1; }
  [[nodiscard]] bool has_unused_rows() const { return padded || table->router.declined_use_slots; }

  [[nodiscard]] bool counts_on_device() const { return device_offsets.ranks != nullptr; }

  /// Of each local expert's incoming rows, and then their total. If they are on the device, the first call waits.
  [[nodiscard]] const std::vector<index_t>& offsets() const {
    if (host_offsets.empty()) host_offsets = download<index_t>(device_offsets, experts.size + 1);
    return host_offsets;
  }

  /// The incoming rows of some of this rank's experts, counted from its first.
  [[nodiscard]] interval rows_of(interval some) const {
    const index_t first = offsets()[static_cast<std::size_t>(some.offset)];
    return {first, offsets()[static_cast<std::size_t>(some.offset + some.size)] - first};
  }
};

/// Whether a token has more experts than there are ranks, so that sending it to each rank once moves fewer rows.
bool cheaper_to_gather(const slot_table& table, int members);

array gathered_groups(const char* operation, const array& x, axis_set axes);

/// The rows' type and width decide how many chunks there are, and whether their counts can stay on the device.
std::shared_ptr<const dispatch_plan> plan_dispatch(const std::shared_ptr<const slot_table>& route,
                                                   axis_list expert_split, dtype type, index_t row_width);

}  // namespace gshard::detail
