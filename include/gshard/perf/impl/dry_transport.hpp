#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <span>

#include "gshard/perf/impl/cost_model.hpp"

namespace gshard::detail {

/// Moves nothing, and advances a clock by what the model says each collective takes. Those that overlap have the links
/// in turn, and one that does not shares the links with them.
class dry_transport final : public transport {
 public:
  dry_transport(cost_model& model, double& clock) : model_(&model), clock_(&clock) {}

  [[nodiscard]] const char* name() const override { return "dry run"; }

  flight_ptr barrier(const call& c, const group& members) override {
    return start(c, model_->ring_seconds(members, 0), 0);
  }

  void share(const call& /*c*/, const group& members, std::span<std::byte> /*bytes*/) override {
    *clock_ += model_->ring_seconds(members, 0);
  }

  flight_ptr all_reduce(const call& c, const group& members, const view& in, const view& /*out*/,
                        reduce_op /*op*/) override {
    const auto bytes = static_cast<double>(in.bytes());
    return start(c, 2 * model_->ring_seconds(members, bytes), bytes);
  }

  flight_ptr reduce_scatter(const call& c, const group& members, parcels sent, const view& /*out*/) override {
    return start(c, model_->ring_seconds(members, bytes_in(sent)), bytes_in(sent));
  }

  flight_ptr all_gather(const call& c, const group& members, const view& /*in*/, parcels received) override {
    return start(c, model_->ring_seconds(members, bytes_in(received)),
                 2 * bytes_in(parcels_of(received, members.self)));
  }

  flight_ptr all_to_all(const call& c, const group& members, parcels sent, parcels received) override {
    return start(c, {model_->parcel_seconds(members, sent), model_->parcel_seconds(members, received)},
                 2 * bytes_in(parcels_of(received, members.self)));
  }

  void check() override {}
  void idle(double time) override { *clock_ += time; }

  error abandon(const error& cause) override { return cause; }

 private:
  static double bytes_in(parcels all) {
    double bytes = 0;
    for (const parcel& p : all) bytes += static_cast<double>(p.data.bytes());
    return bytes;
  }

  class dry_flight final : public flight {
   public:
    dry_flight(double& clock, double arrival) : clock_(&clock), arrival_(arrival) {}

    void finish() override { *clock_ = std::max(*clock_, arrival_); }

   private:
    double* clock_;
    double arrival_;
  };

  /// It takes so long to send, and to receive. The rank itself copies or sums `local_bytes`.
  flight_ptr start(const call& c, const std::array<double, 2>& on_links, double local_bytes) {
    *clock_ += model_->memory_seconds(local_bytes);
    double longest = 0;
    for (std::size_t way = 0; way < on_links.size(); ++way) {
      if (on_links[way] == 0) continue;
      const double backlog = std::max(links_free_[way] - *clock_, 0.0);
      links_free_[way] = *clock_ + backlog + on_links[way];
      longest = std::max(longest, on_links[way] + (c.overlaps ? backlog : std::min(backlog, on_links[way])));
    }
    return std::make_unique<dry_flight>(*clock_, *clock_ + longest);
  }

  flight_ptr start(const call& c, double each_way, double local_bytes) {
    return start(c, {each_way, each_way}, local_bytes);
  }

  cost_model* model_;
  double* clock_;
  std::array<double, 2> links_free_{};
};

}  // namespace gshard::detail
