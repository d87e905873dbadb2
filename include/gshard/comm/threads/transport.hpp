#pragma once

#include <array>
#include <map>
#include <memory>
#include <span>
#include <utility>

#include "gshard/backend/map.hpp"
#include "gshard/base/impl/with_type.hpp"
#include "gshard/comm/threads/rendezvous.hpp"
#include "gshard/comm/transport.hpp"

namespace gshard::detail {

inline void reduce_pair(executor& space, reduce_op op, const view& out, const view& a, const view& b) {
  if (op == reduce_op::sum) return add_views(space, out, a, b);
  map_routine routine = nullptr;
  with_accumulator(out.type, [&]<class A>(A /*type*/) {
    routine = op == reduce_op::min ? routine_of<minimum_op, A, A, A> : routine_of<maximum_op, A, A, A>;
  });
  run_map(space, routine, nullptr, std::array{a, b, out});
}

/// Ranks in one process, which read each other's memory directly: nothing is packed or staged. Their own cores do
/// the copying, so nothing would be gained by overlap, and every call finishes at once.
class thread_transport final : public transport {
 public:
  thread_transport(std::shared_ptr<rendezvous> place, int rank, executor& space)
      : place_(std::move(place)), rank_(rank), space_(&space) {}

  [[nodiscard]] const char* name() const override { return "threads"; }

  flight_ptr barrier(const call& c, const group& members) override {
    place_->meet(c, members, seats_of(members), {}, [] {});
    return nullptr;
  }

  void share(const call& c, const group& members, std::span<std::byte> bytes) override {
    const view mine = view::dense(bytes.data(), dtype::u8, {std::ssize(bytes)});
    place_->meet(c, members, seats_of(members), {&mine, nullptr, {}}, [&] {
      if (members.self > 0) std::copy_n(offer_of(members, members.rank(0)).in->data, bytes.size(), bytes.begin());
    });
  }

  // Each member reduces one block and writes it to everyone. No two touch the same block, so one meeting is enough.
  flight_ptr all_reduce(const call& c, const group& members, const view& in, const view& out, reduce_op op) override {
    return meet(c, members, {&in, &out, {}}, [&] {
      constexpr index_t fits_in_cache = on_gpu ? index_t{1} << 59 : 32768;  // a GPU pays for each launch instead
      const interval mine = block_of({0, in.size()}, members.size(), members.self);
      for (index_t at = 0; at < mine.size; at += fits_in_cache) {
        const auto piece = [&](const view* whole) {
          const dims length{std::min(fits_in_cache, mine.size - at)};
          return view::dense(whole->data + (mine.offset + at) * bytes_of(in.type), in.type, length);
        };
        // The first member's addend is read first, so the total may take its memory.
        const view total = piece(offer_of(members, members.rank(0)).out);
        reduce(members, op, total, [&](const offer& theirs) { return piece(theirs.in); });
        for (const int peer : std::span(members.ranks).subspan(1))
          copy(*space_, piece(offer_of(members, peer).out), total);
      }
    });
  }

  flight_ptr reduce_scatter(const call& c, const group& members, parcels sent, const view& out) override {
    return meet(c, members, {nullptr, nullptr, sent}, [&] {
      if (out.size() == 0) return;
      reduce(members, reduce_op::sum, out,
             [&](const offer& theirs) { return parcels_of(theirs.sent, members.self).front().data; });
    });
  }

  flight_ptr all_gather(const call& c, const group& members, const view& in, parcels received) override {
    return meet(c, members, {&in, nullptr, {}}, [&] {
      for (const parcel& to : received) copy(*space_, to.data, *offer_of(members, members.rank(to.member)).in);
    });
  }

  flight_ptr all_to_all(const call& c, const group& members, parcels sent, parcels received) override {
    return meet(c, members, {nullptr, nullptr, sent}, [&] {
      for (std::size_t next = 0; next < received.size();) {
        const offer& theirs = offer_of(members, members.rank(received[next].member));
        const parcels mine = parcels_of(theirs.sent, members.self);
        for (const parcel& from : mine) copy(*space_, received[next++].data, from.data);
      }
    });
  }

  void check() override { place_->check(); }

  error abandon(const error& cause) override { return place_->poison(thrown_error(rank_, cause)); }

 private:
  rendezvous::table seats_of(const group& members) {
    rendezvous::table& known = tables_[members.axes];
    if (known.seats.empty()) known = place_->table_for(members.axes);
    return known;
  }

  const offer& offer_of(const group& members, int rank) { return seats_of(members)[rank].offered; }

  // Each rank has a stream of its own, so its data must be finished before others look, and its reading of theirs
  // before it lets them go.
  flight_ptr meet(const call& c, const group& members, const offer& mine, function_ref<void()> work) {
    space_->fence();
    place_->meet(c, members, seats_of(members), mine, [&] {
      work();
      space_->fence();
    });
    return nullptr;
  }

  // In the members' order, so that an element's sum does not depend on where it lies in a buffer.
  void reduce(const group& members, reduce_op op, const view& out, function_ref<view(const offer&)> addend) {
    view total = addend(offer_of(members, members.rank(0)));
    for (const int peer : std::span(members.ranks).subspan(1)) {
      reduce_pair(*space_, op, out, total, addend(offer_of(members, peer)));
      total = out;
    }
  }

  std::shared_ptr<rendezvous> place_;
  int rank_;
  executor* space_;
  std::map<axis_set, rendezvous::table> tables_;
};

}  // namespace gshard::detail
