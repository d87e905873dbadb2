#pragma once

// Sends rows out to their experts, or back, a chunk at a time, so that one chunk travels while another is multiplied.

#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "gshard/backend/copy.hpp"
#include "gshard/moe/impl/dispatch_plan.hpp"

namespace gshard::detail {

inline std::vector<parcel> parcels_for(std::span<const row_stretch> stretches, const view& rows, index_t chunk = 0) {
  std::vector<parcel> found;
  for (const row_stretch& stretch : stretches) {
    const view data = rows.slice(0, stretch.rows.offset, stretch.rows.size);
    if (data.size() > 0 && (chunk == every_chunk || stretch.chunk == chunk)) found.push_back({stretch.member, data});
  }
  return found;
}

/// Rows that arrive in chunks. Copies share them.
class row_exchange {
 public:
  /// Rows that are all here.
  explicit row_exchange(array rows = {}) : rows_(std::move(rows)) {}

  /// Every member sends the same chunks in the same order. Only that chunk of `from` need be ready.
  void send(const char* operation, const array& from, const dispatch_plan& plan, bool outward, index_t chunk) {
    const bool is_first = !rows_.ranks;
    if (is_first) make_room(operation, from, plan, outward);
    const array& slots = plan.table->slots;
    const call c{"all_to_all",
                 operation,
                 plan.across,
                 from.type,
                 {slots.shape[0], slots.shape[1], from.shape[1]},
                 (hasher(outward ? 1 : 0) << from.placed << plan.serial << chunk).value(),
                 chunk != every_chunk};
    pending& move = chunks_->emplace_back(from.ranks->all_to_all(
        collective::all_to_all, c, parcels_for(outward ? plan.outgoing : plan.incoming, from.data(), chunk),
        parcels_for(outward ? plan.incoming : plan.outgoing, rows_.data(), chunk), is_first));
    move.keep(from.storage);
  }

  /// Only the chunks that have been awaited may be touched.
  [[nodiscard]] const array& rows() const { return rows_; }

  void await(std::size_t chunk) const {
    if (chunks_ && chunk < chunks_->size()) (*chunks_)[chunk].wait();
  }

  [[nodiscard]] array take() {
    for (std::size_t chunk = 0; chunks_ && chunk < chunks_->size(); ++chunk) await(chunk);
    return std::move(rows_);
  }

 private:
  void make_room(const char* operation, const array& from, const dispatch_plan& plan, bool outward) {
    const index_t count = outward ? plan.incoming_rows : plan.outgoing_rows;
    rows_ = uninitialized(operation, from.ranks, from.type, from.placed, with_size(from.shape, 0, count));
    if (outward) rows_.ragged = plan.ragged;
    // Padded rows may span experts of other replicas, from which nothing comes back.
    if (!outward && plan.padded && from.ranks->spans_ranks(plan.replicas)) clear(from.space(), rows_.data());
    chunks_ = std::make_shared<std::vector<pending>>();
  }

  array rows_;
  std::shared_ptr<std::vector<pending>> chunks_;  // after the rows, so that they end first
};

/// Starts all the chunks of the outgoing rows.
inline row_exchange start_to_experts(const char* operation, array rows, const dispatch_plan& plan) {
  if (!rows.ranks->spans_ranks(plan.across)) {
    rows.ragged = plan.ragged;
    return row_exchange(std::move(rows));
  }
  row_exchange out;
  if (!plan.overlaps()) out.send(operation, rows, plan, true, every_chunk);
  for (index_t chunk = 0; plan.overlaps() && chunk < std::ssize(plan.chunks); ++chunk)
    out.send(operation, rows, plan, true, chunk);
  return out;
}

/// Sends the rows out to their experts, or back from them, all at once.
inline array exchange_rows(const char* operation, array rows, const dispatch_plan& plan, bool outward) {
  if (!rows.ranks->spans_ranks(plan.across)) return rows;
  row_exchange all;
  all.send(operation, rows, plan, outward, every_chunk);
  return all.take();
}

}  // namespace gshard::detail
