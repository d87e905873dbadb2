#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "gshard/perf/impl/cost_model.hpp"

namespace gshard::detail {

/// Moves nothing, and advances a clock by what the model says each collective takes.
class dry_transport final : public transport {
 public:
  dry_transport(cost_model& model, double& clock) : model_(&model), clock_(&clock) {}

  [[nodiscard]] const char* name() const override { return "dry run"; }

  void barrier(const call& /*c*/, const group& members) override { *clock_ += model_->ring_seconds(members, 0); }

  void share(const call& c, const group& members, std::span<std::byte> /*bytes*/) override { barrier(c, members); }

  void all_reduce(const call& /*c*/, const group& members, const view& in, const view& /*out*/,
                  reduce_op /*op*/) override {
    const auto bytes = static_cast<double>(in.bytes());
    *clock_ += 2 * model_->ring_seconds(members, bytes) + model_->memory_seconds(bytes);
  }

  void reduce_scatter(const call& /*c*/, const group& members, parcels sent, const view& /*out*/) override {
    *clock_ += model_->ring_seconds(members, bytes_in(sent)) + model_->memory_seconds(bytes_in(sent));
  }

  void all_gather(const call& /*c*/, const group& members, const view& /*in*/, parcels received) override {
    *clock_ += model_->ring_seconds(members, bytes_in(received)) + own_copy_seconds(members, received);
  }

  void all_to_all(const call& /*c*/, const group& members, parcels sent, parcels received) override {
    *clock_ += std::max(model_->parcel_seconds(members, sent), model_->parcel_seconds(members, received)) +
               own_copy_seconds(members, received);
  }

  void all_to_all_during(const call& c, const group& members, parcels sent, parcels received,
                         function_ref<void()> work) override {
    const double start = *clock_;
    all_to_all(c, members, sent, received);
    const double arrival = *clock_;
    if (model_->machine().overlaps) *clock_ = start;
    work();
    *clock_ = std::max(*clock_, arrival);
  }

  void check() override {}

  error abandon(const error& cause) override { return cause; }

 private:
  static double bytes_in(parcels all) {
    double bytes = 0;
    for (const parcel& p : all) bytes += static_cast<double>(p.data.bytes());
    return bytes;
  }

  [[nodiscard]] double own_copy_seconds(const group& members, parcels received) const {
    return model_->memory_seconds(2 * bytes_in(parcels_of(received, members.self)));
  }

  cost_model* model_;
  double* clock_;
};

}  // namespace gshard::detail
