#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gshard/backend/view.hpp"
#include "gshard/base/function_ref.hpp"
#include "gshard/sharding/grid.hpp"

namespace gshard {

enum class reduce_op : std::uint8_t { sum, min, max };

namespace detail {

using seconds = std::chrono::duration<double>;

/// The ranks that differ from this one only along `axes`.
struct group {
  axis_set axes = 0;
  std::vector<int> ranks;
  int self = 0;  // this rank's place in `ranks`

  [[nodiscard]] int size() const { return static_cast<int>(ranks.size()); }
  [[nodiscard]] int rank(int member) const { return ranks[static_cast<std::size_t>(member)]; }
};

class hasher {
 public:
  explicit hasher(std::uint64_t seed = 0) : state_(seed) {}

  template <std::integral Word>
  hasher& operator<<(Word word) {
    state_ = (state_ + static_cast<std::uint64_t>(word) + 1) * 0x9E3779B97F4A7C15U;
    state_ ^= state_ >> 29U;
    return *this;
  }
  hasher& operator<<(const layout& placed) {
    for (const axis_list split : placed.splits) *this << split.code;
    return *this << placed.partial;
  }
  [[nodiscard]] std::uint64_t value() const { return state_; }

 private:
  std::uint64_t state_;
};

/// What every member of a group must agree on when it enters a collective.
struct call {
  const char* name = "";       // the collective
  const char* operation = "";  // what the user called
  axis_set axes = 0;
  dtype type = dtype::f32;
  dims shape;                   // of the whole tensor
  std::uint64_t arguments = 0;  // a hash of whatever else must match
  bool overlaps = false;        // the rank computes before it waits

  [[nodiscard]] std::uint64_t signature() const {
    hasher hash(arguments);
    for (const char c : std::string_view(name)) hash << c;
    for (const index_t size : shape) hash << size;
    return (hash << axes << static_cast<int>(type) << overlaps).value();
  }
};

/// A synchronisation of the whole mesh that carries no data.
call meeting(const char* name, const grid& mesh);

std::string describe(const call& c, const grid& mesh);

/// Data for, or from, one member of a group.
struct parcel {
  int member = 0;
  view data;
};

/// Sorted by member. The n-th parcel that one rank sends to another has the shape of the n-th that the other expects
/// from it, and none is empty.
using parcels = std::span<const parcel>;

/// A collective that has started. Dropping it gives no results, but makes it safe to free the pool's memory that it
/// uses.
class flight {
 public:
  flight() = default;
  flight(const flight&) = delete;
  flight& operator=(const flight&) = delete;
  virtual ~flight() = default;

  /// From here on, work queued on the rank's executor may read the results and reuse the inputs.
  virtual void finish() = 0;
};

/// Null if the collective has finished already.
using flight_ptr = std::unique_ptr<flight>;

/// The members of a group make the same calls in the same order, and ranks that share several groups interleave those
/// alike. No other rank takes part. Until a call has finished, its inputs may only be read, and its results not
/// touched. Once one has thrown, all later ones throw the same error.
class transport {
 public:
  transport() = default;
  transport(const transport&) = delete;
  transport& operator=(const transport&) = delete;
  virtual ~transport() = default;

  [[nodiscard]] virtual const char* name() const = 0;

  /// Whether a flight that overlaps goes on while the rank makes no call of this transport.
  [[nodiscard]] virtual bool moves_unattended() const { return true; }

  [[nodiscard]] virtual flight_ptr barrier(const call& c, const group& members) = 0;

  /// Gives every member the first one's bytes, which are in host memory.
  virtual void share(const call& c, const group& members, std::span<std::byte> bytes) = 0;

  /// Dense views of accumulators, which may be the same one. Every member gets the same bits.
  [[nodiscard]] virtual flight_ptr all_reduce(const call& c, const group& members, const view& in, const view& out,
                                              reduce_op op) = 0;

  /// Sums what the members send to this rank, one parcel each or none, into a dense view.
  [[nodiscard]] virtual flight_ptr reduce_scatter(const call& c, const group& members, parcels sent,
                                                  const view& out) = 0;

  /// Each member's dense view arrives in one parcel, unless it is empty.
  [[nodiscard]] virtual flight_ptr all_gather(const call& c, const group& members, const view& in,
                                              parcels received) = 0;

  [[nodiscard]] virtual flight_ptr all_to_all(const call& c, const group& members, parcels sent, parcels received) = 0;

  /// Throws if this rank already knows that the mesh is poisoned.
  virtual void check() = 0;

  /// The same, for a rank that is waiting for something else. It also lets the transport get on with its own work.
  virtual void progress() { check(); }

  /// Only a dry run has a clock that this moves.
  virtual void idle(double /*seconds*/) {}

  /// A collective that ends a run in which nothing went wrong.
  virtual void close() {}

  /// Poisons the mesh because this rank cannot go on, and returns the error that all ranks will report.
  virtual error abandon(const error& cause) = 0;
};

parcels parcels_of(parcels all, int member);

}  // namespace detail

}  // namespace gshard
