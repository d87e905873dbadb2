#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "gshard/backend/memory.hpp"
#include "gshard/comm/transport.hpp"
#include "gshard/sharding/plan.hpp"

namespace gshard::detail {

class context;

/// A collective that may still be in flight, and the stages that follow it. An empty one has ended. Its owner keeps the
/// results' memory for longer than it. Dropping it gives no result and starts no stage.
class pending {
 public:
  pending() = default;
  pending(context& ranks, collective kind, flight_ptr work);

  /// Holds on to memory that the present stage reads.
  void keep(const buffer& memory);

  /// Starts `next` after the stages so far, which is at once if there are none.
  void then(std::function<pending()> next);

  [[nodiscard]] bool has_later_stages() const { return stage_ && !stage_->later.empty(); }

  /// Waits for the present stage, and starts the next. All ranks must do so at the same point if there is one.
  void advance();

  void wait();

 private:
  struct stage {
    context* ranks;
    collective kind;
    std::vector<buffer> kept;
    std::vector<std::function<pending()>> later;
    flight_ptr work;  // last, so that it ends first
  };

  std::unique_ptr<stage> stage_;
};

}  // namespace gshard::detail
