#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gshard/backend/executor.hpp"
#include "gshard/backend/regions.hpp"

namespace gshard::detail {

struct trace_event {
  const char* name = "";
  span_kind kind = span_kind::operation;
  double start = 0;
  double seconds = 0;
  double nested_seconds = 0;  // in the spans directly inside it
  double flops = 0;
  double bytes = 0;  // that a collective received, or that an operation's kernels read and wrote
  std::string axes;
  std::string tensor;
};

/// All the events of one name. Their time is their own: an operation's leaves out its collectives'.
struct trace_total {
  double calls = 0;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
};

inline std::string title_of(std::string_view name, span_kind kind) {
  return std::string(name) + (kind == span_kind::gradient ? " gradient" : "");
}

/// Keeps one rank's events and their totals.
class recorder : public trace_sink {
 public:
  static constexpr std::size_t most_events = 1'000'000;

  recorder(executor& space, bool keeps_events, bool names_regions)
      : space_(&space), keeps_events_(keeps_events), names_regions_(names_regions) {}

  [[nodiscard]] double now() const override {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

  void open(const char* name, span_kind kind) override {
    if (keeps_events_) space_->fence();
    open_.push_back({name, kind, now(), 0, 0, 0, 0, {}, {}});
    if (names_regions_) push_region("gshard::" + title_of(name, kind));
  }

  void close() noexcept override {
    if (names_regions_) pop_region();
    trace_event event = std::move(open_.back());
    open_.pop_back();
    try {
      if (keeps_events_) space_->fence();  // or a GPU's time would go to whichever operation waits next
      event.seconds = now() - event.start;
      add(std::move(event));
    } catch (...) {  // NOLINT(bugprone-empty-catch): a device's fault is thrown again by the next fence
    }
  }

  void add_work(const work_done& work) override {
    if (open_.empty()) return add({"other", span_kind::operation, now(), 0, 0, work.flops, work.bytes, {}, {}});
    if (open_.back().kind >= span_kind::collective) return;  // a transport's own copies
    open_.back().flops += work.flops;
    open_.back().bytes += work.bytes;
  }

  void add_transfer(std::int64_t bytes, std::string axes, std::string tensor) override {
    open_.back().bytes = static_cast<double>(bytes);
    open_.back().axes = std::move(axes);
    open_.back().tensor = std::move(tensor);
  }

  void add_step_event(step_event event) override {
    const bool starts_step =
        event == step_event::marked || (event == step_event::differentiated && !is_marked_ && !accumulates_);
    const bool forgets_guesses = event == step_event::marked && !std::exchange(is_marked_, true);
    accumulates_ = event == step_event::accumulated;
    if (starts_step) start_step(forgets_guesses);
    if (event == step_event::updated && !is_marked_) end_step();
  }

  [[nodiscard]] const std::vector<trace_event>& events() const { return events_; }
  [[nodiscard]] const std::vector<double>& step_starts() const { return step_starts_; }
  [[nodiscard]] const auto& totals() const { return totals_; }

 protected:
  virtual void start_step(bool is_first) {
    if (is_first) step_starts_.clear();
    if (has_room()) step_starts_.push_back(now());
  }
  virtual void end_step() {}

 private:
  [[nodiscard]] bool has_room() const { return keeps_events_ && events_.size() < most_events; }

  void add(trace_event event) {
    if (!open_.empty()) open_.back().nested_seconds += event.seconds;
    const bool is_wait = event.kind == span_kind::wait;
    trace_total& total = totals_[{event.name, is_wait ? span_kind::collective : event.kind}];
    total.calls += is_wait ? 0 : 1;
    total.seconds += event.seconds - event.nested_seconds;
    total.flops += event.flops;
    total.bytes += event.bytes;
    if (has_room()) events_.push_back(std::move(event));
  }

  executor* space_;
  bool keeps_events_;
  bool names_regions_;
  bool is_marked_ = false;
  bool accumulates_ = false;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::vector<trace_event> open_;
  std::vector<trace_event> events_;
  std::vector<double> step_starts_;
  std::map<std::pair<std::string_view, span_kind>, trace_total> totals_;
};

}  // namespace gshard::detail
