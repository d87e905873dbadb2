// MPI's schedules, run in one thread with the least help that MPI may give: a message moves only once both its ends
// have started, and ends start and finish in a random order.

#include <gshard/comm/mpi/schedule.hpp>
#include <numeric>
#include <random>

#include "support/meshes.hpp"

namespace test {
namespace {

using gs::detail::memory_parts;
using gs::detail::memory_span;
using gs::detail::message;
using gs::detail::schedule;
using gs::detail::schedule_planner;
using words = std::vector<std::int64_t>;

memory_span bytes_in(words& all) { return std::as_writable_bytes(std::span(all)); }

class simulated_group {
 public:
  simulated_group(int size, std::int64_t message_bytes,
                  const std::function<schedule(const schedule_planner&, std::size_t)>& plan)
      : ranks_(static_cast<std::size_t>(size)) {
    gs::detail::group members{1, std::vector<int>(ranks_.size()), 0};
    std::iota(members.ranks.begin(), members.ranks.end(), 0);
    for (rank& each : ranks_) {
      const auto reserve = [&](std::int64_t bytes) {
        each.room.assign(static_cast<std::size_t>(bytes / 8), -1);
        return bytes_in(each.room).data();
      };
      each.plan = plan({members, message_bytes, reserve}, static_cast<std::size_t>(members.self));
      each.has_left.resize(each.plan.sends.size());
      each.has_arrived.resize(each.plan.receives.size());
      ++members.self;
    }
  }

  /// False if it stops short.
  bool run(std::mt19937& random) {
    for (bool has_moved = true; has_moved;) {
      has_moved = false;
      for (rank& each : ranks_) {
        if (random() % 3 == 0 && !each.has_ended())
          has_moved = ++idle_turns_ < 100'000;
        else
          has_moved |= step(each, random() % 2 == 0);
      }
      for (rank& each : ranks_) has_moved = has_moved || step(each, true) || step(each, false);
    }
    return std::ranges::all_of(ranks_, &rank::has_ended);
  }

  [[nodiscard]] std::size_t bytes_received(std::size_t member) const {
    std::size_t total = 0;
    for (const message& arrival : ranks_[member].plan.receives) total += arrival.data.size();
    return total;
  }

 private:
  struct rank {
    schedule plan;
    words room;
    std::vector<bool> has_left, has_arrived;
    std::size_t sent = 0;
    std::size_t received = 0;

    [[nodiscard]] bool has_ended() const { return sent == plan.sends.size() && received == plan.receives.size(); }

    /// The oldest message with that peer that has started and has not moved.
    [[nodiscard]] std::optional<std::size_t> open(const std::vector<message>& all, const std::vector<bool>& moved,
                                                  int peer) const {
      for (std::size_t i = 0; i < all.size() && sent >= all[i].after_sends && received >= all[i].after_receives; ++i) {
        if (!moved[i] && all[i].rank == peer) return i;
      }
      return std::nullopt;
    }
  };

  static bool end_next(rank& self) {
    if (self.sent < self.has_left.size() && self.has_left[self.sent]) return ++self.sent > 0;
    if (self.received == self.has_arrived.size() || !self.has_arrived[self.received]) return false;
    const message& arrival = self.plan.receives[self.received++];
    for (std::size_t i = 0; arrival.total != nullptr && i < arrival.data.size() / 8; ++i) {
      reinterpret_cast<std::int64_t*>(arrival.total)[i] = reinterpret_cast<const std::int64_t*>(arrival.left)[i] +
                                                          reinterpret_cast<const std::int64_t*>(arrival.right)[i];
    }
    return true;
  }

  bool step(rank& self, bool ends) {
    if (ends) return end_next(self);
    bool has_moved = false;
    for (int from = 0; rank & sender : ranks_) {
      const auto leaving = sender.open(sender.plan.sends, sender.has_left, static_cast<int>(&self - ranks_.data()));
      const auto arriving = self.open(self.plan.receives, self.has_arrived, from++);
      if (!leaving || !arriving) continue;
      REQUIRE(sender.plan.sends[*leaving].data.size() == self.plan.receives[*arriving].data.size());
      std::ranges::copy(sender.plan.sends[*leaving].data, self.plan.receives[*arriving].data.begin());
      sender.has_left[*leaving] = self.has_arrived[*arriving] = has_moved = true;
    }
    return has_moved;
  }

  std::vector<rank> ranks_;
  int idle_turns_ = 0;
};

/// Each member's part of some random words, and their sum.
struct addends_case {
  std::vector<words> given;
  words sum;
  words cuts{0};  // uneven, and some parts empty

  addends_case(int size, std::size_t length, std::mt19937& random)
      : given(static_cast<std::size_t>(size), words(length)), sum(length) {
    for (words& own : given) {
      for (std::size_t i = 0; i < length; ++i) sum[i] += own[i] = static_cast<std::int64_t>(random() % 1000);
      cuts.push_back(static_cast<std::int64_t>(random() % (length + 1)));
    }
    std::ranges::sort(cuts);
    cuts.back() = std::ssize(sum);
  }

  [[nodiscard]] memory_parts parts_of(words& all) const {
    memory_parts parts;
    for (std::size_t i = 1; i < cuts.size(); ++i)
      parts.push_back(std::as_writable_bytes(std::span(all.begin() + cuts[i - 1], all.begin() + cuts[i])));
    return parts;
  }
  [[nodiscard]] words share_of(std::size_t member) const {
    return {sum.begin() + cuts[member], sum.begin() + cuts[member + 1]};
  }
};

void check_schedules(int size, std::size_t length, std::int64_t message_bytes, std::mt19937& random) {
  INFO(size, " ranks, ", length, " words, messages of ", message_bytes);
  addends_case c(size, length, random);
  std::vector<words> out(c.given.size());
  CHECK(simulated_group(size, message_bytes, [&](const schedule_planner& plan, std::size_t self) {
          out[self].resize(c.share_of(self).size());
          return plan.reduce_scatter(c.parts_of(c.given[self]), bytes_in(out[self]));
        }).run(random));
  for (std::size_t member = 0; member < out.size(); ++member) CHECK(out[member] == c.share_of(member));

  CHECK(simulated_group(size, message_bytes, [&](const schedule_planner& plan, std::size_t self) {
          out[self].assign(length, -1);
          std::ranges::copy(c.share_of(self), out[self].begin() + c.cuts[self]);
          return plan.all_gather(c.parts_of(out[self]));
        }).run(random));
  for (const words& gathered : out) CHECK(gathered == c.sum);

  // Only some may have a buffer to sum in place.
  CHECK(simulated_group(size, message_bytes, [&](const schedule_planner& plan, std::size_t self) {
          out[self] = self % 2 == 0 ? c.given[self] : words(length, -1);
          return plan.all_reduce(bytes_in(self % 2 == 0 ? out[self] : c.given[self]), bytes_in(out[self]), 8);
        }).run(random));
  for (const words& total : out) CHECK(total == c.sum);
}

TEST_CASE("schedules end, and give the sums, in whatever order their messages move") {
  if (!can_run_threads()) return;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): so that a failure comes again
  for (int size = 1; size <= 7; ++size) {
    for (const std::size_t length : {0U, 1U, 5U, 37U, 150U}) {
      for (const std::int64_t message_bytes : {16, 128, 1 << 18}) check_schedules(size, length, message_bytes, random);
    }
  }
}

TEST_CASE("a large all-reduce brings each rank no more than it must") {
  for (const int size : {2, 3, 4, 6}) {
    words data(120);
    const simulated_group ranks(size, 64, [&](const schedule_planner& plan, std::size_t /*self*/) {
      return plan.all_reduce(bytes_in(data), bytes_in(data), 8);
    });
    for (std::size_t member = 0; std::cmp_less(member, size); ++member)
      CHECK(ranks.bytes_received(member) == 2 * 960 * (size - 1) / size);
  }
}

}  // namespace
}  // namespace test
