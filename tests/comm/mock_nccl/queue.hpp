#pragma once

#include <functional>
#include <gshard/base/error.hpp>
#include <gshard/base/trace_sink.hpp>
#include <string>

#include "stream.hpp"

namespace mock {

/// One rank's two streams, with the members of the GPU engine that the NCCL transport uses.
///
/// Kernels belong on the rank's own stream, but on the CPU they run at once. So this is also the executor's sink, and
/// runs that stream before each kernel. The sink does not hear of copies to and from the host, which wait for the
/// stream on a GPU, so it also runs the stream when an operation or a collective ends. Only a join runs the second one.
class queue final : public gshard::detail::trace_sink {
 public:
  mock::stream* stream() { return &own_; }

  mock::stream* fork() {
    side_.order_after(own_);
    ++forks;
    return &side_;
  }

  std::function<void()> joiner() {
    return [this, place = side_.end()] {
      own_.push([this, place] { return side_.run_to(place); });
      ++joins;
    };
  }

  std::function<bool()> mark(const mock::stream* marked) {
    if (marked == &side_) ++side_marks;
    return [marked, place = marked->end(), ends = !stalls] { return ends && marked->has_reached(place); };
  }

  void fence() {
    for (bool is_idle = false; !is_idle;) {
      is_idle = own_.run_to(own_.end());
      if (on_wait) on_wait();
    }
  }

  void add_work(const gshard::detail::work_done& /*work*/) override {
    catch_up();
    side_.may_overtake_kernels = true;
  }
  void close() noexcept override { catch_up(); }

  [[nodiscard]] double now() const override { return 0; }
  void open(const char* /*name*/, gshard::detail::span_kind /*kind*/) override {}
  void add_transfer(std::int64_t /*bytes*/, std::string /*axes*/, std::string /*tensor*/) override {}
  void add_step_event(gshard::detail::step_event /*event*/) override {}

  std::function<void()> on_wait;
  bool stalls = false;  // to the watchdog, nothing that is queued from now on ever ends
  int forks = 0;
  int joins = 0;
  int side_marks = 0;

 private:
  void catch_up() noexcept {
    try {
      if (!own_.is_idle()) fence();
    } catch (const gshard::error&) {  // NOLINT(bugprone-empty-catch): the transport's next call throws it again
    }
  }

  mock::stream own_;
  mock::stream side_;
};

}  // namespace mock
