#pragma once

#include <cstdint>
#include <string>

#include "gshard/base/element.hpp"

namespace gshard::detail {

/// One kernel or one call of the GEMM library.
struct work_done {
  double bytes = 0;  // read and written
  double flops = 0;
  dtype type = dtype::f32;
};

/// A collective that overlaps is a span where it starts, and a wait where its result is needed.
enum class span_kind : std::uint8_t { operation, gradient, collective, wait };

enum class step_event : std::uint8_t {
  marked,          // by mesh.begin_step()
  differentiated,  // value_and_grad was entered
  accumulated,     // an optimizer wants more gradients before it updates
  updated,
};

/// Hears what one rank does, for a trace or a dry run. Only that rank's thread calls it.
class trace_sink {
 public:
  trace_sink() = default;
  trace_sink(const trace_sink&) = delete;
  trace_sink& operator=(const trace_sink&) = delete;
  virtual ~trace_sink() = default;

  /// In seconds. A dry run's clock is modelled.
  [[nodiscard]] virtual double now() const = 0;

  /// Spans nest. Names are literals.
  virtual void open(const char* name, span_kind kind) = 0;
  virtual void close() noexcept = 0;

  virtual void add_work(const work_done& work) = 0;
  /// Describes the collective that is open.
  virtual void add_transfer(std::int64_t bytes, std::string axes, std::string tensor) = 0;
  virtual void add_step_event(step_event event) = 0;
};

/// A span for a scope, if there is a sink.
class trace_span {
 public:
  trace_span(trace_sink* sink, const char* name, span_kind kind) : sink_(sink) {
    if (sink_ != nullptr) sink_->open(name, kind);
  }
  trace_span(const trace_span&) = delete;
  trace_span& operator=(const trace_span&) = delete;
  ~trace_span() {
    if (sink_ != nullptr) sink_->close();
  }

 private:
  trace_sink* sink_;
};

}  // namespace gshard::detail
