#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <utility>

namespace mock {

/// A GPU stream whose work runs in order, and as late as it may: only when something waits for it. Code that omits a
/// wait therefore sees stale data every time. One thread uses it, but any may ask `has_reached`.
class stream {
 public:
  /// Returns false if it is still waiting for a peer, and is then called again.
  using operation = std::function<bool()>;

  void push(operation next) { queued_.push_back(std::move(next)); }

  /// The place after all the work that has been queued so far.
  [[nodiscard]] std::uint64_t end() const { return finished_ + queued_.size(); }
  [[nodiscard]] bool has_reached(std::uint64_t place) const { return finished_ >= place; }
  [[nodiscard]] bool is_idle() const { return queued_.empty(); }

  /// Runs the work before that place, and returns false if some of it is still waiting for a peer.
  bool run_to(std::uint64_t place) {
    for (; !has_reached(place); ++finished_) {
      if (!queued_.front()()) return false;
      queued_.pop_front();
    }
    return true;
  }

  /// Work that is queued here from now on starts after what `other` has so far.
  void order_after(stream& other) {
    push([&other, place = other.end()] { return other.run_to(place); });
    may_overtake_kernels = false;
  }

  /// Whether another stream has had a kernel that this one is not ordered after. Kernels on the CPU run at once, so
  /// a transfer that could overtake one would still get the right data. NCCL's calls refuse such a stream instead.
  bool may_overtake_kernels = false;

 private:
  std::deque<operation> queued_;
  std::atomic<std::uint64_t> finished_ = 0;
};

}  // namespace mock
