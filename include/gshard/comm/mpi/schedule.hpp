#pragma once

// Each collective as one rank's messages. MPI's own non-blocking collectives may pass whole buffers through one rank,
// and cannot be cancelled.

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "gshard/comm/transport.hpp"

namespace gshard::detail {

using memory_span = std::span<std::byte>;

/// One for each member of a group.
using memory_parts = std::vector<memory_span>;

struct message {
  int rank = 0;
  memory_span data;
  // How many of the schedule's sends and receives must have ended before it starts.
  std::size_t after_sends = 0;
  std::size_t after_receives = 0;
  // If there is a total, a receive ends by reducing left and right into it. One of the two is its own data.
  const std::byte* left = nullptr;
  const std::byte* right = nullptr;
  std::byte* total = nullptr;
};

/// Sends start and end in their order, and so do receives.
struct schedule {
  std::vector<message> sends;
  std::vector<message> receives;
};

/// Every member takes the same way, since that follows from sizes that all of them know.
class schedule_planner {
 public:
  /// `reserve` is called at most once, for memory that lasts as long as the schedule runs.
  schedule_planner(const group& members, index_t message_bytes, function_ref<std::byte*(index_t)> reserve)
      : members_(&members), message_bytes_(static_cast<std::size_t>(message_bytes)), reserve_(reserve) {}

  /// With no data it is a barrier.
  [[nodiscard]] schedule all_reduce(memory_span in, memory_span out, index_t element_bytes) const {
    if (is_small(in.size()) || size() == 1) return doubling(in, out);
    return ring(blocks_of(in, element_bytes), blocks_of(out, element_bytes), 0, 2 * size() - 2);
  }

  [[nodiscard]] schedule reduce_scatter(const memory_parts& addends, memory_span out) const {
    if (size() == 1) std::ranges::copy(addends[self()], out.begin());
    if (is_small(longest(addends))) return direct_sum(addends, out);
    return ring(addends, memory_parts(size(), out), 0, size() - 1);
  }

  /// This rank's own part is in place already.
  [[nodiscard]] schedule all_gather(const memory_parts& parts) const {
    if (is_small(longest(parts))) return all_to_all(memory_parts(size(), parts[self()]), parts);
    return ring(parts, parts, size() - 1, 2 * size() - 2);
  }

  /// In each turn every rank sends to a different one. A rank's parts for itself are left alone.
  [[nodiscard]] schedule all_to_all(const memory_parts& sent, const memory_parts& received) const {
    schedule plan;
    for (std::size_t at = 0, end = std::max(longest(sent), longest(received)); at < end; at += message_bytes_) {
      for (std::size_t turn = 1; turn < size(); ++turn) {
        const std::size_t to = behind(size() - turn);
        const std::size_t from = behind(turn);
        if (at < sent[to].size()) plan.sends.push_back({rank(to), piece(sent[to], at)});
        if (at < received[from].size()) plan.receives.push_back({rank(from), piece(received[from], at)});
      }
    }
    return plan;
  }

 private:
  /// A ring has so many messages on their way round at once, so that a link is busy while one is summed.
  static constexpr std::size_t most_lanes = 8;

  /// What one of those has come to.
  struct lane {
    std::array<std::byte*, 2> slots{};     // for partial sums, in turns
    std::array<std::size_t, 2> readers{};  // the receives up to the last that landed in each
    std::size_t sends = 0;                 // up to this lane's last
    std::size_t receives = 0;
  };

  [[nodiscard]] std::size_t size() const { return members_->ranks.size(); }
  [[nodiscard]] std::size_t self() const { return static_cast<std::size_t>(members_->self); }
  [[nodiscard]] int rank(std::size_t member) const { return members_->ranks[member]; }
  [[nodiscard]] std::size_t behind(std::size_t places) const { return (self() + size() - places % size()) % size(); }

  /// Below this, the number of hops matters more than the bytes.
  [[nodiscard]] bool is_small(std::size_t bytes) const { return bytes <= message_bytes_ / 16; }

  [[nodiscard]] memory_span piece(memory_span all, std::size_t at) const {
    return at < all.size() ? all.subspan(at, std::min(message_bytes_, all.size() - at)) : memory_span{};
  }

  [[nodiscard]] std::byte* reserve(std::size_t bytes) const { return reserve_(static_cast<index_t>(bytes)); }

  static std::size_t longest(const memory_parts& parts) {
    return std::ranges::max(parts, {}, &memory_span::size).size();
  }

  [[nodiscard]] memory_parts blocks_of(memory_span all, index_t element_bytes) const {
    memory_parts blocks;
    for (int member = 0; member < members_->size(); ++member) {
      const interval block = block_of({0, std::ssize(all) / element_bytes}, members_->size(), member);
      blocks.emplace_back(all.data() + block.offset * element_bytes, block.size * element_bytes);
    }
    return blocks;
  }

  /// Pairs swap their totals, and are twice as far apart each time. Members past a power of two go through another.
  [[nodiscard]] schedule doubling(memory_span in, memory_span out) const {
    const std::size_t paired = std::bit_floor(size());
    memory_span total(paired == 1 ? out.data() : reserve(in.size() * (std::bit_width(paired) + 1U)), in.size());
    if (total.data() != in.data()) std::ranges::copy(in, total.begin());
    if (self() >= paired) return {{{rank(self() - paired), total}}, {{rank(self() - paired), out}}};

    schedule plan;
    const auto add_total_of = [&](std::size_t member, bool is_last) {
      const memory_span theirs(total.data() + total.size(), total.size());
      const bool is_first = self() < member;  // both of a pair must get the same bits, even of NaNs and zeros
      plan.receives.push_back({rank(member), theirs, 0, 0, (is_first ? total : theirs).data(),
                               (is_first ? theirs : total).data(), (is_last ? out : theirs).data()});
      total = theirs;
    };
    const bool has_guest = self() + paired < size();
    if (has_guest) add_total_of(self() + paired, false);
    for (std::size_t distance = 1; distance < paired; distance *= 2) {
      plan.sends.push_back({rank(self() ^ distance), total, 0, plan.receives.size()});
      add_total_of(self() ^ distance, 2 * distance == paired);
    }
    if (has_guest) plan.sends.push_back({rank(self() + paired), out, 0, plan.receives.size()});
    return plan;
  }

  [[nodiscard]] schedule direct_sum(const memory_parts& addends, memory_span out) const {
    std::byte* const room = reserve(size() * out.size());
    memory_parts arrivals;
    for (std::size_t member = 0; member < size(); ++member)
      arrivals.emplace_back(room + member * out.size(), out.size());
    schedule plan = all_to_all(addends, arrivals);
    for (const std::byte* so_far = addends[self()].data(); message & arrival : plan.receives) {
      arrival.left = std::exchange(so_far, out.data());
      arrival.right = arrival.data.data();
      arrival.total = out.data();
    }
    return plan;
  }

  /// In each step a rank passes one block on to the next. In the first n - 1 steps a block gains an addend from each,
  /// and ends at its owner. In the next n - 1 the finished blocks go round.
  [[nodiscard]] schedule ring(const memory_parts& addends, const memory_parts& totals, std::size_t first_step,
                              std::size_t last_step) const {
    const std::size_t end = longest(addends);
    const std::size_t slot_bytes = std::min(end, message_bytes_);
    std::vector<lane> all_lanes(std::min(most_lanes, (end + message_bytes_ - 1) / message_bytes_));
    if (first_step < size() - 1) {
      std::byte* room = reserve(2 * all_lanes.size() * slot_bytes);
      for (lane& each : all_lanes) {
        for (std::byte*& slot : each.slots) slot = std::exchange(room, room + slot_bytes);
      }
    }
    schedule plan;
    for (std::size_t start = 0; start < end; start += all_lanes.size() * message_bytes_) {
      for (std::size_t step = first_step; step < last_step; ++step) {
        for (std::size_t at = start; lane & each : all_lanes) {
          pass_on(plan, each, {addends, totals, step, step == first_step, at});
          at += message_bytes_;
        }
      }
    }
    return plan;
  }

  struct hop {
    const memory_parts& addends;
    const memory_parts& totals;
    std::size_t step;
    bool is_first;
    std::size_t at;
  };

  void pass_on(schedule& plan, lane& own, const hop& now) const {
    const bool sums = now.step < size() - 1;
    const lane before = own;
    const std::size_t leaving = behind(now.step + 1);
    if (memory_span data = piece((sums ? now.addends : now.totals)[leaving], now.at); !data.empty()) {
      if (sums && !now.is_first) data = {own.slots[1], data.size()};
      plan.sends.push_back({rank(behind(size() - 1)), data, 0, now.is_first ? 0 : before.receives});
      own.sends = plan.sends.size();
    }
    const std::size_t arriving = behind(now.step + 2);
    if (const memory_span data = piece((sums ? now.addends : now.totals)[arriving], now.at); !data.empty()) {
      // It lands on what an earlier send or sum has read.
      message& arrival = plan.receives.emplace_back(message{rank(behind(1)), data, before.sends});
      own.receives = plan.receives.size();
      if (sums) {
        arrival.data = {own.slots[0], data.size()};
        arrival.after_receives = std::exchange(own.readers[0], own.receives);
        arrival.left = data.data();
        arrival.right = own.slots[0];
        arrival.total = arriving == self() ? now.totals[arriving].data() + now.at : own.slots[0];
      }
    }
    std::swap(own.slots[0], own.slots[1]);
    std::swap(own.readers[0], own.readers[1]);
  }

  const group* members_;
  std::size_t message_bytes_;
  function_ref<std::byte*(index_t)> reserve_;
};

}  // namespace gshard::detail
